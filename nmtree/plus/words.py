"""The words of a referring expression, and the part that each can play in a noun phrase.

spaCy tags them inside a carrier sentence, where "the man left of the dog" is no man who has left.
The closed classes are listed here, because taggers often miss them in telegraphic text.
"""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from itertools import takewhile
from typing import NamedTuple

from nmtree.data.nouns import CATEGORY_OF, may_be_plural
from nmtree.data.records import check_expression
from nmtree.language.parse import normalise, pipeline
from nmtree.plus.phrases import ORDINALS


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
COUNTS = {"both": 2, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "seven": 7, "eight": 8}
COUNTS |= {str(number): number for number in range(2, 10)}
_DIRECTIONS = """left right top bottom middle center centre front back rear side sides hand corner
edge end upper lower foreground background leftmost rightmost topmost bottommost uppermost lowermost
frontmost backmost lefthand righthand central up down high higher highest low lowest halfway
midway"""
_ORDERS = """first 1st last most least very largest biggest smallest tiniest littlest tallest
shortest widest larger bigger smaller taller shorter just directly immediately slightly somewhere
all way extreme"""
_FRAME = "picture pic image photo photograph frame scene camera us me you viewer"
_PREPOSITIONS = """on in at of to from by with near beside besides alongside behind under underneath
beneath below above over between among amongst around inside outside within into onto atop against
across along toward towards than off past beyond through for"""
_DETERMINERS = """a an the this these those some its his their her my your another any whichever
whatever every each"""
_LISTED = {
    Kind.DETERMINER: _words(_DETERMINERS),
    Kind.PLACE: DISTANCES | set(ORDINALS) | _words(f"{_DIRECTIONS} {_ORDERS} {_FRAME}"),
    Kind.PREPOSITION: _words(_PREPOSITIONS),
    Kind.HELPER: _words("who which that whose where is are was were be been being do does thats"),
    Kind.NEGATION: _words("not n't nt no non without neither nor never except"),
    Kind.CONJUNCTION: _words("and but or while yet , ;"),
    Kind.VERB: _words("has have wears holds located positioned placed situated"),
}
_KIND_OF = {word: kind for kind, words in _LISTED.items() for word in words}
_NOUNS = _words("one ones building ceiling painting icing frosting clothing thing railing awning")
_NOUNS |= _words("topping something anything nothing writing string") | {
    name.split()[-1] for name in CATEGORY_OF
}
COLOURS = _words("red orange yellow green blue purple pink brown black white gray grey tan silver")
BEFORE_A_COLOUR = _words("in wearing wears is are not")  # "in orange" is no fruit
# Nouns that name no kind of object, and those that name a part of a person or an animal.
VAGUE = _words("""one ones thing things object objects item items something anything nothing part
piece half slice portion area section stuff animal food it them him her he she they""")
OF_A_BODY = _words("""shirt tshirt jacket coat sweater hoodie dress suit jersey vest uniform pants
jeans shorts trousers skirt sleeve sleeves clothes hair head face arm arms leg legs body butt""")

_COMPARING = _words("all first 1st last larger bigger smaller taller shorter higher lower")
_IN_A_GROUP = (Kind.DETERMINER, Kind.MODIFIER, Kind.NOUN)

_CARRIER = "here is "
_REQUEST = re.compile(
    r"^(?:(?:hey|hi|ok|okay|now|please|(?:can|could|would|will) you|help me|tell me"
    r"|do you (?:see|know)|i(?:'m| am) looking for|i(?:'d| would) like(?: to)?"
    r"|i (?:want|need)(?: to)?"
    r"|find|locate|show|select|pick(?: out)?|identify|highlight|mark|segment|detect|choose|see"
    r"|(?:get|give|bring|hand|show|find|pass) me|look (?:at|for)|point (?:to|at|out)|click(?: on)?"
    r"|(?:where|which one|which|what|who)(?:'s| is| are)|where can i find|which(?: of)?|where"
    r"|is there|there(?:'s| is)|it(?:'s| is)|this is|me)[ ,]+)+"
)
_AFTERTHOUGHT = re.compile(
    r"(?:[ ,]+(?:please|thanks|thank you|for me|is|located|here"
    r"|in (?:the|this) (?:image|photo|picture)))+$"
)


def listed_kind(word: str) -> Kind | None:
    """None for a word of an open class."""
    return _KIND_OF.get(word)


def _noun_phrase(text: str) -> tuple[int, str]:
    """Where the noun phrase starts in normalised text, and the phrase itself.

    It is the first sentence that asks for something, or else the first, less the words that ask.
    """
    sentences = list(re.finditer(r"(?:[^.!?]|(?<=\d)\.|\.(?=\S)|(?<=\bmr)\.|(?<=\bno)\.)+", text))
    asking = [s for s in sentences if _REQUEST.match(s[0].lstrip() + " ")]
    describing = [s for s in sentences if s[0].split()[:1] in (["the"], ["a"], ["an"])]
    for sentence in sorted([*asking, *describing], key=re.Match.start) or sentences:
        phrase = _REQUEST.sub("", sentence[0].lstrip())
        if kept := _AFTERTHOUGHT.sub("", phrase.rstrip()):
            return sentence.end() - len(phrase), kept
    return 0, text


def _kind(text: str, tag: str, previous: Word | None, following: str) -> Kind:
    before = previous.kind if previous else None
    if text == "'s":
        return Kind.POSSESSIVE if before is Kind.NOUN and tag == "POS" else Kind.HELPER
    if text in _KIND_OF:
        return _KIND_OF[text]
    is_orange_thing = text == "orange" and (not following.isalpha() or following in _KIND_OF)
    is_worn = previous is not None and previous.text in BEFORE_A_COLOUR
    if text in COLOURS and (is_worn or not is_orange_thing):
        return Kind.MODIFIER
    if text in _NOUNS:
        return Kind.NOUN
    if tag.startswith("VB") or (text.endswith("ing") and len(text) > 5 and before is Kind.NOUN):
        after_subject = before in (Kind.NOUN, Kind.HELPER, Kind.NEGATION)
        is_verb = after_subject or tag in ("VBG", "VBN", "VBD")
        return Kind.VERB if is_verb else Kind.NOUN
    if tag.startswith(("NN", "PRP")):
        return Kind.NOUN
    return Kind.PREPOSITION if tag in ("IN", "RP") else Kind.MODIFIER


def tagged(texts: Sequence[str]) -> Iterator[list[tuple[str, str, int]]]:
    """Text, tag and start of the words of each noun phrase, without punctuation but for commas."""
    phrases = [_noun_phrase(normalise(check_expression(text))) for text in texts]
    carriers = [
        _CARRIER if _KIND_OF.get(phrase.partition(" ")[0]) is Kind.DETERMINER else f"{_CARRIER}the "
        for _, phrase in phrases
    ]
    sentences = (carrier + phrase for carrier, (_, phrase) in zip(carriers, phrases, strict=True))
    docs = pipeline().pipe(sentences, batch_size=256, disable=["parser", "attribute_ruler"])
    for doc, carrier, (start, _) in zip(docs, carriers, phrases, strict=True):
        own = [token for token in doc if token.idx >= len(carrier)]
        tokens = [t for t in own if t.text in ",;" or any(c.isalnum() for c in t.text)] or own
        yield [(token.text, token.tag_, start + token.idx - len(carrier)) for token in tokens]


def _ordinal_before_its_noun(words: Sequence[Word], at: int) -> bool:
    """Whether this word is the preposition of "second from the left cow", or "second to last"."""
    if not at or words[at - 1].text not in ORDINALS or words[at].text not in ("from", "to"):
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
    ranks = before in ORDINALS or before in _COMPARING or before.endswith(("est", "most"))
    group = takewhile(lambda word: word.kind in _IN_A_GROUP, words[at + 1 :])
    is_plural = any(word.kind is Kind.NOUN and may_be_plural(*word[:2]) for word in group)
    return is_plural and (before in COUNTS or (ranks and words[at - 1].kind is Kind.PLACE))


def _repeats_the_subject(words: Sequence[Word], at: int) -> bool:
    """Whether this word is the "one" of "the cup that is not the biggest one"."""
    before = [word.kind for word in words[:at] if word.kind not in (Kind.DETERMINER, Kind.PLACE)]
    follows_subject = Kind.NOUN in before and before[-1] in (Kind.HELPER, Kind.NEGATION)
    return words[at].text == "one" and follows_subject


def _with_idioms(words: list[Word]) -> list[Word]:
    """Some words play another part in a set phrase, or none."""
    kept: list[Word] = []
    for at, word in enumerate(words):
        pair = [each.text for each in words[at : at + 2]]
        if pair == ["other", "than"]:
            words[at + 1] = words[at + 1]._replace(kind=Kind.DETERMINER)
            word = words[at] = word._replace(kind=Kind.NEGATION)
        elif _is_partitive(words, at) and words[at - 1].text in (*COUNTS, "all"):
            continue
        elif _ordinal_before_its_noun(words, at) or _is_partitive(words, at):
            word = word._replace(kind=Kind.PLACE)
        inside = bool(kept) and kept[-1].kind is Kind.PLACE and kept[-1].text == "from"
        inside |= at > 0 and _is_partitive(words, at - 1)
        if not (word.kind is Kind.DETERMINER and inside or _repeats_the_subject(words, at)):
            kept.append(word)
    return kept


def classified(tokens: Sequence[tuple[str, str, int]]) -> list[Word]:
    words: list[Word] = []
    for number, (text, tag, start) in enumerate(tokens):
        following = tokens[number + 1][0] if number + 1 < len(tokens) else ""
        previous = words[-1] if words else None
        words.append(Word(text, tag, start, _kind(text, tag, previous, following)))
    return _with_idioms(words)
