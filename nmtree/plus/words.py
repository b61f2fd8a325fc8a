"""The words of a referring expression, and the part that each can play in a noun phrase.

The closed classes are listed here, because taggers often miss them in telegraphic text.
"""

from collections.abc import Sequence
from enum import Enum, auto
from itertools import takewhile
from typing import NamedTuple

from nmtree.plus.nouns import CATEGORY_OF, EVERYONE, may_be_plural
from nmtree.plus.numbers import how_many
from nmtree.plus.phrases import ordinal

type Token = tuple[str, str, int]  # text, tag, and start in the normalised text


class Kind(Enum):
    DETERMINER = auto()
    NOUN = auto()
    MODIFIER = auto()  # an adjective, a number, or any other word that describes
    PLACE = auto()  # says where or which: "left", "second", "largest", "corner"
    PREPOSITION = auto()
    VERB = auto()
    HELPER = auto()  # a relative pronoun, or a form of "be" or "do"
    NEGATION = auto()
    CONJUNCTION = auto()
    POSSESSIVE = auto()


class Word(NamedTuple):
    text: str
    tag: str
    start: int  # in the normalised text
    kind: Kind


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
_LISTED = {
    Kind.DETERMINER: DETERMINERS,
    Kind.PLACE: DISTANCES | ALL | _words(f"{_DIRECTIONS} {_ORDERS} {_FRAME}"),
    Kind.PREPOSITION: _words(_PREPOSITIONS),
    Kind.HELPER: _words(_HELPERS),
    Kind.NEGATION: _words("not n't nt no non without neither nor never except excluding"),
    Kind.CONJUNCTION: _words("and but or while yet , ;"),
    Kind.VERB: _words("has have see wears holds located positioned placed situated"),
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

# Places that are things too: "facing the camera", but "holding a camera".
_PICTURES = _words("picture photo photograph frame camera")
THINGS_TOO = _PICTURES | {"hand"}
_BEFORE_A_THING = _words("a an his her their 's holding holds carrying using taking with wearing")
_KINDS_OF_TOP = _words("tank crop halter bikini striped sleeveless colored")
_AFTER_A_MODAL = _words("see only barely hardly not n't nt be you tell")
_HAVING = _words("with has have having without")
_COMPARING = ALL | _words("first 1st last larger bigger smaller taller shorter higher lower")
_AFTER_A_NOUN = (Kind.NOUN, Kind.HELPER, Kind.NEGATION)
_IN_A_GROUP = (Kind.DETERMINER, Kind.MODIFIER, Kind.NOUN)


def listed_kind(word: str) -> Kind | None:
    """None for a word of an open class."""
    return Kind.PLACE if ordinal(word) else _KIND_OF.get(word)


def _is_a_thing(text: str, earlier: Sequence[Word], following: str) -> bool:
    """Whether a word that mostly says where names a thing here: "a white top", "his hand"."""
    before = earlier[-1].text if earlier else ""
    if listed_kind(following) is Kind.PLACE and following not in DISTANCES | _PICTURES:
        return False  # "man in white top left"
    if text == "top":  # but "the white top shelf"
        is_described = before in COLOURS | SHADES | _KINDS_OF_TOP | {"a"}
        return is_described and following not in ("of", "row", "shelf", "one", *CATEGORY_OF)
    opens = all(word.kind in (Kind.DETERMINER, Kind.MODIFIER) for word in earlier)
    if opens or before in _PICTURES:  # "photo of a cat" is the cat, and "picture frame" a thing
        return following != "of" or text == "hand" or before == "the"
    is_described = earlier[-1].kind is Kind.MODIFIER and not before.endswith("ing")
    is_described &= before not in ("whole", "entire", "full")
    is_held = before == "the" and len(earlier) > 1 and earlier[-2].text in _BEFORE_A_THING
    return before in _BEFORE_A_THING or is_described or is_held


def _says_what_for(text: str, earlier: Sequence[Word], following: Token) -> bool:
    """Whether it is the "frying" of "the metal frying pan", where no noun could be doing that."""
    own = list(takewhile(lambda word: word.kind is not Kind.DETERMINER, reversed(earlier)))
    describes = all(word.kind is Kind.MODIFIER or word.text in _MATERIALS for word in own)
    is_purpose = text.endswith("ing") and text not in _NOUNS | _BEFORE_A_THING
    describes &= not any(word.text in _BY_THEIR_HAIR for word in own)
    return is_purpose and following[1] == "NN" and describes and 0 < len(own) < len(earlier)


def _by_neighbours(text: str, earlier: Sequence[Word], following: Token) -> Kind | None:
    """The kind of a word that plays several parts, which taggers mix up; None for any other."""
    before, (after, after_tag, _) = earlier[-1].text if earlier else "", following
    if text in THINGS_TOO | {"top"} and _is_a_thing(text, earlier, after):
        return Kind.NOUN
    if text in SHADES and after in COLOURS | {"colored", "coloured"} and before != "traffic":
        return Kind.MODIFIER
    is_hue = text in _HUES or (text == "baby" and before in DETERMINERS)
    if (is_hue and after in COLOURS) or _says_what_for(text, earlier, following):
        return Kind.MODIFIER
    if text == "that" and before == ";" and not listed_kind(after):  # it opens a sentence
        return Kind.DETERMINER
    if text == "very" and not listed_kind(after) and after_tag.startswith("JJ"):
        return Kind.MODIFIER
    if text in ("can", "ca", "cant", "cannot"):  # "the trash can", "the cow you can see"
        is_modal = text != "can" or after in _AFTER_A_MODAL or before in ("you", "we", "that")
        return Kind.HELPER if is_modal else Kind.NOUN
    if text in ("you", "we", "u") and after in ("can", "ca", "cant", "cannot", "see"):
        return Kind.HELPER
    if text == "looking" and earlier and earlier[-1].kind is Kind.MODIFIER:  # "old looking car"
        return None if any(word.kind is Kind.NOUN for word in earlier) else Kind.MODIFIER
    is_adverb = text.endswith("ly") and text not in _KIND_OF and before not in ("", "a", "the")
    if is_adverb and (after == "see" or (after_tag == "VBN" and earlier[-1].kind in _AFTER_A_NOUN)):
        return Kind.HELPER  # "the man partly hidden by"
    return None


def _kind(token: Token, earlier: Sequence[Word], following: Token) -> Kind:
    (text, tag, _), after = token, following[0]
    previous = earlier[-1] if earlier else None
    before = previous.kind if previous else None
    if text == "'s":
        return Kind.POSSESSIVE if before is Kind.NOUN and tag == "POS" else Kind.HELPER
    if kind := _by_neighbours(text, earlier, following) or listed_kind(text):
        return kind
    is_orange_thing = text == "orange" and (not after.isalpha() or listed_kind(after))
    is_worn = previous is not None and previous.text in BEFORE_A_COLOUR | SHADES
    if text in COLOURS and (is_worn or not is_orange_thing):
        return Kind.MODIFIER
    if text in _NOUNS:
        return Kind.NOUN
    if tag.startswith("VB") or (text.endswith("ing") and len(text) > 5 and before is Kind.NOUN):
        is_verb = before in _AFTER_A_NOUN or tag in ("VBG", "VBN", "VBD")
        return Kind.VERB if is_verb else Kind.NOUN
    if tag.startswith(("NN", "PRP")):
        return Kind.NOUN
    return Kind.PREPOSITION if tag in ("IN", "RP") else Kind.MODIFIER


def _ordinal_before_its_noun(words: Sequence[Word], at: int) -> bool:
    """Whether this word is the preposition of "second from the left cow", or "second to last"."""
    if not at or not ordinal(words[at - 1].text) or words[at].text not in ("from", "to"):
        return False
    if at > 1 and words[at - 2].kind in (Kind.NOUN, Kind.HELPER):
        return False
    rest = [word.kind for word in words[at + 1 :] if word.kind is not Kind.DETERMINER]
    return rest[:1] == [Kind.PLACE] and rest[1:2] in ([Kind.NOUN], [Kind.MODIFIER])


def _is_partitive(words: Sequence[Word], at: int) -> bool:
    """Whether this word is the "of" of "the largest of the three cups", or "both of the cups"."""
    if not at or words[at].text != "of":
        return False
    before = words[at - 1].text
    ranks = ordinal(before) > 0 or before in _COMPARING or before.endswith(("est", "most"))
    group = takewhile(lambda word: word.kind in _IN_A_GROUP, words[at + 1 :])
    is_plural = any(word.kind is Kind.NOUN and may_be_plural(*word[:2]) for word in group)
    return is_plural and (bool(how_many(before)) or (ranks and words[at - 1].kind is Kind.PLACE))


def _repeats_the_subject(words: Sequence[Word], at: int) -> bool:
    """Whether this word is the "one" of "the cup that is not the biggest one"."""
    before = [word.kind for word in words[:at] if word.kind not in (Kind.DETERMINER, Kind.PLACE)]
    follows_subject = Kind.NOUN in before and before[-1] in (Kind.HELPER, Kind.NEGATION)
    return words[at].text == "one" and follows_subject


def _is_worn(words: Sequence[Word], at: int) -> bool:
    """Whether this word is the "on" of "with a hat on"."""
    ends = at + 1 == len(words) or words[at + 1].kind is Kind.CONJUNCTION
    if words[at].text != "on" or not ends or not at or words[at - 1].kind not in _IN_A_GROUP:
        return False
    links = [word.text for word in words[:at] if word.kind not in _IN_A_GROUP]
    return bool(_HAVING.intersection(links[-2:]))


def _is_among_those(words: Sequence[Word], at: int) -> bool:
    """Whether it is of "among those": in "the first man among those in red", he is in red."""
    pairs = [
        [word.text for word in words[start : start + 2]] for start in (at - 1, at) if start > 0
    ]
    return ["among", "those"] in pairs and words[-1].text != "those"


def _says_nothing(words: Sequence[Word], at: int) -> bool:
    before = words[at - 1].text
    counts = _is_partitive(words, at) and (before in ALL or bool(how_many(before)))
    return counts or _is_worn(words, at) or _is_among_those(words, at)


def _carries_negation(words: Sequence[Word], at: int) -> Kind:
    """ "Or" and "nor" repeat a negation before a link, and only join two objects of one.

    So "not sitting or holding a cup" denies both, as does "not on the table nor the stove".
    """
    clause = list(takewhile(lambda word: word.text not in ("and", "but"), reversed(words[:at])))
    after = words[at + 1] if at + 1 < len(words) else words[at]
    if words[at].text == "nor":
        has_object = at > 0 and words[at - 1].kind is Kind.NOUN and after.kind is Kind.DETERMINER
        return Kind.CONJUNCTION if has_object else Kind.NEGATION
    opens_link = after.kind in (Kind.VERB, Kind.PREPOSITION) or after.text in DISTANCES
    is_denied = any(word.kind is Kind.NEGATION for word in clause)
    return Kind.NEGATION if opens_link and is_denied else Kind.CONJUNCTION


def _is_in_a_series(words: Sequence[Word], at: int) -> bool:
    """Whether this word is the comma of "a hat, scarf or tie"."""
    if words[at].text != "," or not at or words[at - 1].kind is not Kind.NOUN:
        return False
    rest = [word for word in words[at + 1 :] if word.kind not in _IN_A_GROUP and word.text != ","]
    return bool(rest) and rest[0].text in ("and", "or", "nor")


def _is_one_of_two_colours(words: Sequence[Word], at: int) -> bool:
    """Whether it is the "orange" of "orange and white", and so no fruit."""
    texts = [word.text for word in words[at : at + 3]]
    return texts[:2] == ["orange", "and"] and bool(COLOURS.intersection(texts[2:]))


def _with_idioms(words: list[Word]) -> list[Word]:
    """Some words play another part in a set phrase, or none."""
    kept: list[Word] = []
    for at, word in enumerate(words):
        pair = [each.text for each in words[at : at + 2]]
        if pair == ["other", "than"]:
            words[at + 1] = words[at + 1]._replace(kind=Kind.DETERMINER)
            word = words[at] = word._replace(kind=Kind.NEGATION)
        elif word.text in ("or", "nor"):
            word = words[at] = word._replace(kind=_carries_negation(words, at))
        elif _is_one_of_two_colours(words, at):
            word = word._replace(kind=Kind.MODIFIER)
        elif _is_in_a_series(words, at):
            word = word._replace(text="and")
        elif word.text == "but" and at and words[at - 1].text in EVERYONE:
            word = word._replace(kind=Kind.NEGATION)
        elif _says_nothing(words, at):
            continue
        elif _ordinal_before_its_noun(words, at) or _is_partitive(words, at):
            word = word._replace(kind=Kind.PLACE)
        inside = bool(kept) and kept[-1].kind is Kind.PLACE and kept[-1].text == "from"
        inside |= at > 0 and _is_partitive(words, at - 1)
        if not (word.kind is Kind.DETERMINER and inside or _repeats_the_subject(words, at)):
            kept.append(word)
    return kept


def classified(tokens: Sequence[Token]) -> list[Word]:
    words: list[Word] = []
    for token, following in zip(tokens, [*tokens[1:], ("", "", 0)], strict=False):
        words.append(Word(*token, _kind(token, words, following)))
    return _with_idioms(words)
