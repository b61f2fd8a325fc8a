"""Finding the noun phrase in what a user typed, and tagging its words.

spaCy tags them inside a carrier sentence, where "the man left of the dog" is no man who has left.
"""

import re
from collections.abc import Iterator, Sequence

from nmtree.data.records import check_expression
from nmtree.language.parse import normalise, pipeline
from nmtree.plus.words import Kind, Token, listed_kind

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


def tagged(texts: Sequence[str]) -> Iterator[list[Token]]:
    """Text, tag and start of the words of each noun phrase, without punctuation but for commas."""
    phrases = [_noun_phrase(normalise(check_expression(text))) for text in texts]
    carriers = [
        _CARRIER if listed_kind(phrase.partition(" ")[0]) is Kind.DETERMINER else f"{_CARRIER}the "
        for _, phrase in phrases
    ]
    sentences = (carrier + phrase for carrier, (_, phrase) in zip(carriers, phrases, strict=True))
    docs = pipeline().pipe(sentences, batch_size=256, disable=["parser", "attribute_ruler"])
    for doc, carrier, (start, _) in zip(docs, carriers, phrases, strict=True):
        own = [token for token in doc if token.idx >= len(carrier)]
        tokens = [t for t in own if t.text in ",;" or any(c.isalnum() for c in t.text)] or own
        yield [(token.text, token.tag_, start + token.idx - len(carrier)) for token in tokens]
