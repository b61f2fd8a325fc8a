"""The words of a referring expression, and the part that each can play in a noun phrase.

The closed classes are listed here, because taggers often miss them in telegraphic text.
"""

from itertools import pairwise, takewhile
from typing import Literal, NamedTuple

from nmtree.plus.nouns import CATEGORY_OF, EVERYONE, how_many, may_be_plural, ordinal

# A MODIFIER is an adjective, a number, or any other word that describes. A PLACE says where or
# which: "left", "second", "largest". A HELPER is a relative pronoun, or a form of "be" or "do".
type Kind = Literal[
    "DETERMINER", "NOUN", "MODIFIER", "PLACE", "PREPOSITION", "VERB", "HELPER", "NEGATION",
    "CONJUNCTION", "POSSESSIVE", None,
]  # fmt: skip


class Word(NamedTuple):
    text: str
    tag: str
    start: int  # in the normalised text
    kind: Kind = None


EDGE = Word("", "", -1)  # stands before the first word and after the last


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


DISTANCES = _words("next close closer closest nearer nearest far farther farthest further furthest")
DISTANCES |= _words("adjacent away distant")
ALL = _words("all every each")
_DIRECTIONS = """left right top bottom middle center centre front back rear side sides hand corner
edge end upper lower foreground background leftmost rightmost topmost bottommost uppermost lowermost
frontmost backmost lefthand righthand central up down high higher highest low lowest halfway
midway infront ontop"""
_ORDERS = """first 1st last most least very largest biggest smallest tiniest littlest tallest
shortest widest larger bigger smaller taller shorter just directly immediately slightly somewhere
way extreme"""
_FRAME = "picture pic image photo photograph frame scene camera us me you viewer"
_PREPOSITIONS = """on in at of to from by with near beside besides alongside behind under underneath
beneath below above over between among amongst around inside outside within into onto atop against
inbetween across along toward towards than off past beyond through for"""
DETERMINERS = _words("""a an the this these those some its his their her my your another any
whichever whatever""")
_HELPERS = "who which that whose where is are was were be been being do does thats whos"
_LISTED: dict[Kind, frozenset[str]] = {
    "DETERMINER": DETERMINERS,
    "PLACE": DISTANCES | ALL | _words(f"{_DIRECTIONS} {_ORDERS} {_FRAME}"),
    "PREPOSITION": _words(_PREPOSITIONS),
    "HELPER": _words(_HELPERS),
    "NEGATION": _words("not n't nt no non without neither nor never except excluding"),
    "CONJUNCTION": _words("and but or while yet , ;"),
    "VERB": _words("has have see wears holds located positioned placed situated"),
}
_KIND_OF = {word: kind for kind, words in _LISTED.items() for word in words}
_NOUNS = _words("one ones building ceiling painting icing frosting clothing thing railing awning")
_NOUNS |= _words("topping something anything nothing writing string") | {
    name.split()[-1] for name in CATEGORY_OF
}
COLOURS = _words("red orange yellow green blue purple pink brown black white gray grey tan silver")
BEFORE_A_COLOUR = _words("in wearing wears is are not")  # "in orange" is no fruit
SHADES = _words("light dark bright pale")
_HUES = _words("navy sky lime olive mint neon royal forest army sea lemon mustard cherry jet")
_BY_THEIR_HAIR = _words("blond blonde brunette redhead")
_MATERIALS = _words("plastic metal steel iron wood glass paper cardboard leather canvas wicker")
BEING = _words("is are was were be 's thats whos")
# Nouns that name no kind of object, and those that name a part of a person or an animal.
VAGUE = _words("""one ones thing things object objects item items something anything nothing part
piece pieces half halves slice slices bit portion area section stuff animal food it
them him her he she they someone somebody anyone anybody kind sort type view group bunch pair""")
OF_A_BODY = _words("""shirt tshirt jacket coat sweater hoodie dress suit jersey vest uniform pants
jeans shorts trousers skirt sleeve sleeves clothes hair head face arm arms leg legs body butt
top hand""")
NEVER_PURPLE = {"hot dog"} | _words("""cat dog horse sheep cow elephant bear zebra giraffe banana
orange broccoli carrot pizza sandwich""")

# Places that are things too: "facing the camera", but "holding a camera".
_PICTURES = _words("picture photo photograph frame camera")
THINGS_TOO = _PICTURES | {"hand"}
_BEFORE_A_THING = _words("a an his her their 's holding holds carrying using taking with wearing")
_KINDS_OF_TOP = _words("tank crop halter bikini striped sleeveless colored")
_MODALS = _words("can ca cant cannot")
_AFTER_A_MODAL = _words("see only barely hardly not n't nt be you tell")
_HAVING = _words("with has have having without")
_COMPARING = ALL | _words("first 1st last larger bigger smaller taller shorter higher lower")
_AFTER_A_NOUN = ("NOUN", "HELPER", "NEGATION")
_IN_A_GROUP = ("DETERMINER", "MODIFIER", "NOUN")


def listed_kind(word: str) -> Kind:
    """None for a word of an open class."""
    return "PLACE" if ordinal(word) else _KIND_OF.get(word)


def _kinds(words: list[Word]) -> list[Kind]:
    return [word.kind for word in words]


# Each rule below sees a word, the `earlier` ones from the nearest back, and the `later` ones.
# Both lists end in EDGE.


def _is_a_thing(text: str, earlier: list[Word], after: str) -> bool:
    """Whether a word that mostly says where names a thing here: "a white top", "his hand"."""
    before = earlier[0].text
    if listed_kind(after) == "PLACE" and after not in DISTANCES | _PICTURES:
        return False  # "man in white top left"
    if text == "top":  # but "the white top shelf"
        is_described = before in COLOURS | SHADES | _KINDS_OF_TOP | {"a"}
        return is_described and after not in ("of", "row", "shelf", "one", *CATEGORY_OF)
    if {*_kinds(earlier)} <= {"DETERMINER", "MODIFIER", None} or before in _PICTURES:
        # "Photo of a cat" is the cat, and "picture frame" a thing.
        return after != "of" or text == "hand" or before == "the"
    is_described = earlier[0].kind == "MODIFIER" and not before.endswith("ing")
    is_described &= before not in ("whole", "entire", "full")
    is_held = before == "the" and earlier[1].text in _BEFORE_A_THING
    return before in _BEFORE_A_THING or is_described or is_held


def _says_what_for(text: str, earlier: list[Word]) -> bool:
    """Whether it is the "frying" of "the metal frying pan", where no noun could be doing that."""
    own = [*takewhile(lambda word: word.kind != "DETERMINER", earlier)]
    describes = all(
        word.text in _MATERIALS or (word.kind == "MODIFIER" and word.text not in _BY_THEIR_HAIR)
        for word in own
    )
    return bool(own) and describes and text.endswith("ing") and text not in _NOUNS | _BEFORE_A_THING


def _kind(word: Word, earlier: list[Word], following: Word) -> Kind:
    """First the words that play several parts, which taggers mix up; then the lists; then tags."""
    text, tag = word[:2]
    before, previous, after = earlier[0].text, earlier[0].kind, following.text
    if text == "'s":
        return "POSSESSIVE" if previous == "NOUN" and tag == "POS" else "HELPER"
    if text in THINGS_TOO | {"top"} and _is_a_thing(text, earlier, after):
        return "NOUN"
    if (
        (text in SHADES and after in COLOURS | {"colored", "coloured"} and before != "traffic")
        or (after in COLOURS and (text in _HUES or (text == "baby" and before in DETERMINERS)))
        or (following.tag == "NN" and _says_what_for(text, earlier))
        or (text == "very" and not listed_kind(after) and following.tag.startswith("JJ"))
        or (text == "looking" and previous == "MODIFIER" and "NOUN" not in _kinds(earlier))
    ):  # "light blue", "navy blue", "frying pan", "very old looking car"
        return "MODIFIER"
    if text == "that" and before == ";" and not listed_kind(after):  # it opens a sentence
        return "DETERMINER"
    if text == "can" and after not in _AFTER_A_MODAL and before not in ("you", "we", "that"):
        return "NOUN"  # "the trash can", but "the cow you can see"
    is_adverb = text.endswith("ly") and text not in _KIND_OF and before not in ("", "a", "the")
    if (
        text in _MODALS
        or (text in ("you", "we", "u") and after in _MODALS | {"see"})
        or (is_adverb and (after == "see" or following.tag == "VBN" and previous in _AFTER_A_NOUN))
    ):  # "the man partly hidden by"
        return "HELPER"
    if kind := listed_kind(text):
        return kind
    is_fruit = text == "orange" and (not after.isalpha() or listed_kind(after))
    if text in COLOURS and (before in BEFORE_A_COLOUR | SHADES or not is_fruit):
        return "MODIFIER"
    if text in _NOUNS:
        return "NOUN"
    if tag.startswith("VB") or (text.endswith("ing") and len(text) > 5 and previous == "NOUN"):
        return "VERB" if previous in _AFTER_A_NOUN or tag in ("VBG", "VBN", "VBD") else "NOUN"
    if tag.startswith(("NN", "PRP")):
        return "NOUN"
    return "PREPOSITION" if tag in ("IN", "RP") else "MODIFIER"


def _is_partitive(text: str, earlier: list[Word], later: list[Word]) -> bool:
    """Whether it is the "of" of "the largest of the three cups", or "both of the cups"."""
    before = earlier[0].text
    ranks = ordinal(before) or before in _COMPARING or before.endswith(("est", "most"))
    group = takewhile(lambda word: word.kind in _IN_A_GROUP, later)
    is_plural = any(word.kind == "NOUN" and may_be_plural(*word[:2]) for word in group)
    return (
        text == "of"
        and is_plural
        and bool(how_many(before) or ranks and earlier[0].kind == "PLACE")
    )


def _says_nothing(text: str, earlier: list[Word], later: list[Word]) -> bool:
    if text == "on":  # "with a hat on"
        links = [word.text for word in earlier if word.kind not in _IN_A_GROUP]
        ends = later[0].kind in (None, "CONJUNCTION") and earlier[0].kind in _IN_A_GROUP
        return ends and bool(_HAVING & {*links[:2]})
    if text == "one":  # "the cup that is not the biggest one"
        kinds = [kind for kind in _kinds(earlier) if kind not in ("DETERMINER", "PLACE")]
        return "NOUN" in kinds and kinds[0] in ("HELPER", "NEGATION")
    if text == "among":  # in "the first man among those in red", he is in red
        return earlier[0] != EDGE and later[0].text == "those" and later[1] != EDGE
    before = earlier[0].text
    return (before in ALL or bool(how_many(before))) and _is_partitive(text, earlier, later)


def _in_a_set_phrase(word: Word, earlier: list[Word], later: list[Word]) -> Kind:
    """Some words play another part there."""
    text, before, after = word.text, earlier[0], later[0]
    if (text, after.text) == ("other", "than") or (text == "but" and before.text in EVERYONE):
        return "NEGATION"
    if (before.text, text) == ("other", "than"):
        return "DETERMINER"
    # "Not on the table nor the stove" has one link, and "not sitting or holding a cup" two.
    if text == "nor" and before.kind == "NOUN" and after.kind == "DETERMINER":
        return "CONJUNCTION"
    if text == "or" and (after.kind in ("VERB", "PREPOSITION") or after.text in DISTANCES):
        clause = [*takewhile(lambda word: word.text not in ("and", "but"), earlier)]
        return "NEGATION" if "NEGATION" in _kinds(clause) else word.kind
    if (text, after.text) == ("orange", "and") and later[1].text in COLOURS:
        return "MODIFIER"
    if (
        text in ("from", "to")
        and ordinal(before.text)
        and earlier[1].kind not in ("NOUN", "HELPER")
    ):
        rest = [kind for kind in _kinds(later) if kind != "DETERMINER"]
        if rest[0] == "PLACE" and rest[1] in ("NOUN", "MODIFIER"):
            return "PLACE"  # "second from the left cow"
    return "PLACE" if _is_partitive(text, earlier, later) else word.kind


def classified(tokens: list[list]) -> list[Word]:
    """From each word's text, tag and start."""
    later, earlier = [*(Word(*token) for token in tokens), EDGE], [EDGE]
    for word, following in pairwise(later):
        earlier.insert(0, word._replace(kind=_kind(word, earlier, following)))
    later, earlier, kept = [*earlier[-2::-1], EDGE], [EDGE], [EDGE]
    while (word := later.pop(0)) != EDGE:
        word = word._replace(kind=_in_a_set_phrase(word, earlier, later))
        if word.text == "," and earlier[0].kind == "NOUN":  # "a hat, scarf or tie"
            rest = [
                each.text for each in later if each.kind not in _IN_A_GROUP and each.text != ","
            ]
            word = word._replace(text="and") if rest[0] in ("and", "or", "nor") else word
        # "Largest of the cups" and "second from the left cow" are one noun each.
        is_inside = kept[-1].kind == "PLACE" and kept[-1].text in ("from", "of")
        is_inside |= earlier[0] != kept[-1] and earlier[0].text in ("of", "among")
        if not (
            word.kind == "DETERMINER" and is_inside or _says_nothing(word.text, earlier, later)
        ):
            kept.append(word)
        earlier.insert(0, word)
    return kept[1:]
