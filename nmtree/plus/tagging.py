"""Finding the noun phrase in what a user typed, and tagging its words.

spaCy tags them inside a carrier sentence, where "the man left of the dog" is no man who has left.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nmtree.data.records import check_expression
from nmtree.language import normalise, pipeline
from nmtree.plus import numbers
from nmtree.plus.words import Kind, Token, listed_kind

_CARRIER = "here is "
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


class Part(NamedTuple):
    """What one sentence says, as a span of the normalised text, less the words that ask."""

    start: int
    end: int
    asks: bool
    is_read: bool = True


def _sentences(text: str) -> Iterator[tuple[int, int]]:
    """spaCy says which stops end a sentence."""
    start = 0
    if re.search(r"[.!?]", text):
        for token in pipeline().get_pipe("senter")(pipeline().make_doc(text))[1:]:
            stop = token.nbor(-1)
            if not stop.text.strip(".!?") and (token.is_sent_start or stop.text != "."):
                yield start, stop.idx
                start = token.idx
    yield start, len(text)


def parts(text: str) -> list[Part]:
    """The first sentence that asks for something is read, or else the first, and all after it."""
    found: list[Part] = []
    for start, end in _sentences(text):
        said = _REQUEST.sub("", text[start:end])
        asks = len(said) < end - start
        if opening := _PRESENTING.match(said) or (start and _SAME_THING.match(said)):
            said, asks = said[opening.end() :], False
        start = end - len(said)
        if said := _AFTERTHOUGHT.sub("", said.rstrip(" .!?")):
            found.append(Part(start, start + len(said), asks, not _OF_THE_SPEAKER.match(said)))
    first = next((part.start for part in found if part.asks), 0)
    found = [part._replace(is_read=part.is_read and part.start >= first) for part in found]
    return found if any(part.is_read for part in found) else [Part(0, len(text), False)]


def spelling(token: Any) -> str:
    """ "w/o" is "without", and "t.v" is "tv"."""
    if "/" in token.text or token.text == "&":
        return {"w/": "with", "&": "and"}.get(token.text, token.norm_)
    is_abbreviation = re.fullmatch(r"(?:[a-z]{1,2}\.)+[a-z]?", token.text)
    return token.text.replace(".", "") if is_abbreviation else token.text


def _with_whole_numbers(tokens: list[Token]) -> Iterator[Token]:
    at = 0
    while at < len(tokens):
        text, tag, start = tokens[at]
        for length in range(numbers.LONGEST, 0, -1):
            if number := numbers.as_one_word([each[0] for each in tokens[at : at + length]]):
                text = number
                break
        yield text, tag, start
        at += length


def _words(doc: Any, shift: int, read: list[Part]) -> list[Token]:
    """`shift` leads from a place in the text to that in `doc`. A semicolon joins the sentences."""
    found: list[Token] = []
    everything = [(spelling(token), token.tag_, token.idx - shift) for token in doc]
    for part in read:
        own = _with_whole_numbers([t for t in everything if part.start <= t[2] < part.end])
        found += [t for t in own if t[0] in ",;" or any(mark.isalnum() for mark in t[0])]
        found.append((";", ":", part.end))
    return found[:-1] or [token for token in everything if token[2] >= read[0].start]


def tagged(texts: Sequence[str]) -> Iterator[list[Token]]:
    """Text, tag and start of the words of each noun phrase, without punctuation but for commas."""
    sentences = []
    for text in (normalise(check_expression(text)) for text in texts):
        read = [part for part in parts(text) if part.is_read]
        phrase = text[read[0].start : read[-1].end]
        has_determiner = listed_kind(phrase.partition(" ")[0]) is Kind.DETERMINER
        carrier = _CARRIER if has_determiner else f"{_CARRIER}the "
        sentences.append((carrier + phrase, (len(carrier) - read[0].start, read)))
    unused = ["parser", "attribute_ruler"]
    for doc, place in pipeline().pipe(sentences, as_tuples=True, batch_size=256, disable=unused):
        yield _words(doc, *place)
