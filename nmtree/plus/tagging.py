"""Finding the noun phrase in what a user typed, tagging its words, and naming those left out.

spaCy tags them inside a carrier sentence, where "the man left of the dog" is no man who has left.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nmtree.data.records import check_expression
from nmtree.language import Tree, normalise, pipeline
from nmtree.plus.nouns import CATEGORY_OF, LONGEST_NUMBER, as_one_word
from nmtree.plus.words import listed_kind

type Token = tuple[str, str, int]  # text, tag, and start in the normalised text

_CARRIER = "here is "
_OF_SET_PHRASES = {"of", "on", "one", "than", "among"}  # "both of", "with a hat on", "other than"
_REQUEST = re.compile(
    r"^(?:(?:hey|hi|ok|okay|now|please|(?:can|could|would|will) you|help me|tell me"
    r"|do you (?:see|know)|i(?:'m| am) looking for|i(?:'d| would) like(?: to)?"
    r"|i (?:want|need)(?: to)?"
    r"|find|locate|show|select|pick(?: out)?|identify|highlight|mark|segment|detect|choose|see"
    r"|(?:get|give|bring|hand|show|find|pass) me|look (?:at|for)|point (?:to|at|out)|click(?: on)?"
    r"|(?:where|which one|which|what|who)(?:'s| is| are)|where can i find|which(?: of)?|where"
    r"|is there|me)[ ,]+)+"
)
_PRESENTING = re.compile(r"(?:there|it|this)(?:'s| is) ")
_SAME_THING = re.compile(r"(?:he|she|it|they|him|them)\b ?")  # as a further sentence's subject
_OF_THE_SPEAKER = re.compile(r"(?:i|we|you)\b")
_AFTERTHOUGHT = re.compile(
    r"(?:(?:^|[ ,]+)(?:please|thanks|thank you|for me|is|located|here"
    r"|in (?:the|this) (?:image|photo|picture)))+$"
)


class Sentence(NamedTuple):
    """What one sentence says, as a span of the normalised text, less the words that ask."""

    start: int
    end: int
    asks: bool
    is_read: bool = True


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """spaCy says which stops end a sentence."""
    start = 0
    if re.search(r"[.!?]", text):
        for token in pipeline().get_pipe("senter")(pipeline().make_doc(text))[1:]:
            stop = token.nbor(-1)
            if not stop.text.strip(".!?") and (token.is_sent_start or stop.text != "."):
                yield start, stop.idx
                start = token.idx
    yield start, len(text)


def _sentences(text: str) -> list[Sentence]:
    """The first sentence that asks for something is read, or else the first, and all after it."""
    found: list[Sentence] = []
    for start, end in _spans(text):
        said = _REQUEST.sub("", text[start:end])
        asks = len(said) < end - start
        if opening := _PRESENTING.match(said) or (start and _SAME_THING.match(said)):
            said, asks = said[opening.end() :], False
        start = end - len(said)
        if said := _AFTERTHOUGHT.sub("", said.rstrip(" .!?")):
            found.append(Sentence(start, start + len(said), asks, not _OF_THE_SPEAKER.match(said)))
    first = next((part.start for part in found if part.asks), 0)
    found = [part._replace(is_read=part.is_read and part.start >= first) for part in found]
    return found if any(part.is_read for part in found) else [Sentence(0, len(text), False)]


def _spelling(token: Any) -> str:
    """ "w/o" is "without", and "t.v" is "tv"."""
    if "/" in token.text or token.text == "&":
        return {"w/": "with", "&": "and"}.get(token.text, token.norm_)
    is_abbreviation = re.fullmatch(r"(?:[a-z]{1,2}\.)+[a-z]?", token.text)
    return token.text.replace(".", "") if is_abbreviation else token.text


def _tokens(doc: Any, shift: int, sentence: Sentence) -> Iterator[Token]:
    """Its words and commas, with a number as one word. `doc` starts `shift` before the text."""
    rest = [token for token in doc if sentence.start <= token.idx - shift < sentence.end]
    while rest:
        texts = [*map(_spelling, rest[:LONGEST_NUMBER])]
        while len(texts) > 1 and not as_one_word(texts):
            texts.pop()
        if texts[0] in ",;" or any(map(str.isalnum, texts[0])):
            yield as_one_word(texts) or texts[0], rest[0].tag_, rest[0].idx - shift
        del rest[: len(texts)]


def tagged(texts: Sequence[str]) -> Iterator[list[Token]]:
    """Text, tag and start of the words of each noun phrase, without punctuation but for commas."""
    sentences = []
    for text in (normalise(check_expression(text)) for text in texts):
        read = [part for part in _sentences(text) if part.is_read]
        phrase = text[read[0].start : read[-1].end]
        has_determiner = listed_kind(phrase.partition(" ")[0]) == "DETERMINER"
        carrier = _CARRIER if has_determiner else f"{_CARRIER}the "
        sentences.append((carrier + phrase, (len(carrier) - read[0].start, read)))
    unused = ["parser", "attribute_ruler"]
    docs = pipeline().pipe(sentences, as_tuples=True, batch_size=256, disable=unused)
    for doc, (shift, read) in docs:
        found: list[Token] = []
        for sentence in read:  # a semicolon joins them
            found += *_tokens(doc, shift, sentence), (";", ":", sentence.end)
        marks = [(t.text, t.tag_, t.idx - shift) for t in doc if t.idx - shift >= read[0].start]
        yield found[:-1] or marks


def unused_words(text: str, tree: Tree) -> list[str]:
    """Those that carry meaning, and are not in NMTree+'s `tree`. Words that ask carry none."""
    plain, found = normalise(text), []
    for sentence in _sentences(plain):
        for word, _, start in _tokens(pipeline().make_doc(plain), 0, sentence):
            kind = listed_kind(word)
            is_used = start in tree.starts or (word in tree.words and not kind)  # if named again
            is_empty = kind in ("DETERMINER", "CONJUNCTION", "HELPER") or word in _OF_SET_PHRASES
            if not (is_used or word in ",;" or (is_empty and sentence.is_read)):
                found.append(word)
    return found


@functools.cache
def _dictionary() -> Any:
    from spellchecker import SpellChecker

    return SpellChecker(distance=1)


def is_english(word: str) -> bool:
    """A model's vocabulary cannot say: it has its annotators' slips, and lacks rare things."""
    if listed_kind(word) or word in CATEGORY_OF or word == "'s":
        return True
    is_in_the_dictionary = all(part in _dictionary() for part in word.split("-"))
    return word.isascii() and (is_in_the_dictionary or any(map(str.isdigit, word)))
