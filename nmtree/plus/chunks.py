"""Cutting an expression's words into nouns and links, which `grammar.py` joins into a tree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from nmtree.plus.nouns import CATEGORY_OF, may_be_plural
from nmtree.plus.numbers import how_many
from nmtree.plus.words import BEING, COLOURS, DISTANCES, SHADES, Kind, Word

CONTENT = (Kind.NOUN, Kind.MODIFIER)
GOVERNED = {"of", "to", "from", "than"}  # they go on with the word before: "left of", "next to"
_EXCEPTING = {"not", "nor", "but", "except", "except for", "excluding", "other"}


def _is_padding(word: Word) -> bool:
    """As the last two words of "the left hand side" are."""
    return word.kind is Kind.PLACE and word.text in ("side", "hand")


@dataclass(eq=False)
class Phrase:
    is_noun: bool
    words: list[Word]
    parent: "Phrase | None" = None
    children: list["Phrase"] = field(default_factory=list)

    def hang(self, child: "Phrase") -> "Phrase":
        child.parent = self
        self.children.append(child)
        return child

    def has(self, *kinds: Kind) -> bool:
        return any(word.kind in kinds for word in self.words)

    @property
    def texts(self) -> list[str]:
        return [word.text for word in self.words]

    @property
    def head(self) -> Word:
        """The last word of the most telling kind."""
        order = [(Kind.NOUN,), (Kind.MODIFIER,)] if self.is_noun else [CONTENT]
        for kinds in (*order, (Kind.PLACE, Kind.PREPOSITION), (Kind.VERB,), tuple(Kind)):
            found = [w for w in self.words if w.kind in kinds and not _is_padding(w)]
            if found := [w for w in found if w.text not in GOVERNED]:
                return found[-1]
        return self.words[-1]

    @property
    def category(self) -> str | None:
        if self.head.kind is Kind.MODIFIER and self.head.text in COLOURS:
            return None
        return CATEGORY_OF.get(" ".join(self.texts[-2:])) or CATEGORY_OF.get(self.head.text)

    @property
    def equates(self) -> bool:
        """Whether it is a link such as "who is not", whose object is no second thing."""
        says_more = any(word.kind not in (Kind.HELPER, Kind.NEGATION) for word in self.words)
        is_being = bool(BEING.intersection(self.texts)) and not says_more
        return (is_being or " ".join(self.texts) in _EXCEPTING) and bool(self.children)

    def counts(self, word: Word) -> bool:
        """Whether the word says how many, as in "two cups" but not in "two story bus"."""
        return bool(how_many(word.text)) and self.is_noun and may_be_plural(*self.head[:2])


def _run(words: Sequence[Word], start: int, *kinds: Kind) -> int:
    """Where the run of words of these kinds ends."""
    while start < len(words) and words[start].kind in kinds:
        start += 1
    return start


def _opens_a_noun(word: Word, following: Kind | None) -> bool:
    """Whether a word after a noun opens the next: in "woman short hair", but not in "door open"."""
    is_colour = word.kind is Kind.MODIFIER and word.text in COLOURS | SHADES
    describes = is_colour or (word.tag == "JJ" and word.kind in CONTENT)
    return describes and following in (*CONTENT, Kind.PLACE, Kind.CONJUNCTION)


def _noun_end(words: Sequence[Word], start: int) -> int:
    """Where the noun that starts here ends."""
    end, has_noun = start, False
    while end < len(words):
        word = words[end]
        following = words[end + 1].kind if end + 1 < len(words) else None
        if word.kind is Kind.PLACE and end > start:
            stop = _run(words, end, Kind.PLACE)
            if has_noun and word.text in DISTANCES:  # "cup nearest the door"
                break
            if stop < len(words) and words[stop].text in GOVERNED:  # "cup second from the left"
                if has_noun or stop == end + 1:
                    break
            elif has_noun and stop < len(words) and words[stop].kind is Kind.PREPOSITION:
                break  # "cup directly above"
        elif word.kind is Kind.VERB:  # before its noun it describes: "sleeping cat"
            if has_noun or following not in CONTENT or (end > start and word.tag == "VBG"):
                break
        elif word.kind is Kind.CONJUNCTION:  # "black and white cat"
            joins_modifiers = end > start and words[end - 1].kind is not Kind.PLACE
            if has_noun or not joins_modifiers or following is not Kind.MODIFIER:
                break
        elif word.kind not in (*CONTENT, Kind.PLACE):
            break
        if has_noun and words[end - 1].kind is Kind.NOUN and _opens_a_noun(word, following):
            break
        has_noun |= word.kind is Kind.NOUN
        end += 1
    return end


def _starts_noun(words: Sequence[Word], at: int, link: list[Word]) -> bool:
    """Whether a noun starts here, after the words of a link."""
    word, after_determiner = words[at], at > 0 and words[at - 1].kind is Kind.DETERMINER
    own = words[at : _noun_end(words, at)]
    if word.kind in CONTENT:
        return True
    if not any(each.kind in CONTENT for each in own):
        return False
    if word.kind is Kind.VERB:
        return at == 0 or after_determiner or (word.tag != "VBG" and bool(link))
    if word.kind is not Kind.PLACE:
        return False
    if not any(each.kind is Kind.NOUN for each in words[:at]):  # but "third from the left cow"
        return not link or link[-1].text != "from"
    if after_determiner or (not link and words[at - 1].kind is not Kind.NOUN):
        return True
    if not link or (link[-1].kind is not Kind.PREPOSITION and link[-1].text != "nearest"):
        return False
    # "man on left white hat" first says where he is, but "cup next to left bowl" has a noun.
    return link[-1].text == "of" or Phrase(True, list(own)).category is not None


def _stands_for_a_noun(words: Sequence[Word], at: int) -> bool:
    """An expression that opens with "closest to" or "left of" means the thing that is so."""
    stop = _run(words, at, Kind.PLACE)
    if at != _run(words, 0, Kind.DETERMINER) or stop in (at, len(words)):
        return False
    return words[stop].text in ("to", "of") and words[stop - 1].text in {
        *DISTANCES,
        "left",
        "right",
    }


def _ends_link(word: Word, link: list[Word]) -> bool:
    """Whether a link that has no object is complete before this word: "on the left | near ..."."""
    last, kinds = link[-1], [each.kind for each in link]
    if word.kind in (Kind.HELPER, Kind.NEGATION, Kind.VERB):
        return last.kind is Kind.PLACE or (word.kind is Kind.NEGATION and last.kind is Kind.VERB)
    if last.kind is not Kind.PLACE or last.text in DISTANCES:
        return False
    if Kind.PREPOSITION not in kinds:  # "man left | with a hat", but "cup directly above"
        return word.text == "with" or (word.text == "in" and last.text in ("left", "infront"))
    if word.kind is Kind.PREPOSITION:
        return word.text not in GOVERNED
    return word.text in DISTANCES and last.text in ("left", "right", "top", "bottom", "middle")


def chunked(words: Sequence[Word]) -> Iterator[Phrase | Word]:
    """Nouns and links in their order, with the conjunctions and possessives between them."""
    at, link = 0, list[Word]()
    while at < len(words):
        word = words[at]
        joins = word.kind in (Kind.CONJUNCTION, Kind.POSSESSIVE)
        noun = _starts_noun(words, at, link) or _stands_for_a_noun(words, at)
        if link and (joins or noun or _ends_link(word, link)):
            yield Phrase(False, link)
            link = []
        if noun:
            end = max(at + 1, _noun_end(words, at))
            yield Phrase(True, [w for w in words[at:end] if w.text not in ",;"] or [word])
            at = end
            continue
        if joins:
            yield word
        elif word.kind is not Kind.DETERMINER:
            link.append(word)
        at += 1
    if link:
        yield Phrase(False, link)
