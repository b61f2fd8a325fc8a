"""Parsing a referring expression as a noun phrase.

The words fall into phrases of two kinds. A *noun* names a thing: "second cup". A *link* says
something about the noun that it hangs from: "red", "on the left", or "not next to", which has
another noun as its object. The result is an ordinary `Tree`, in which a phrase's head stands for
it and the phrase's other words are that head's leaves. The grammar only builds the tree: what a
phrase means is learned.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from nmtree.language import parse
from nmtree.language.tree import Tree
from nmtree.plus.nouns import CATEGORY_OF, may_be_plural
from nmtree.plus.numbers import how_many
from nmtree.plus.phrases import COPULA, NEGATION
from nmtree.plus.tagging import tagged
from nmtree.plus.words import BEING, COLOURS, DISTANCES, SHADES, Kind, Word, classified
from nmtree.runtime.store import Store, pack, unpack

VERSION = 7  # of the trees, and of the texts that their phrases are looked for by
_TAGS_VERSION = 2
# Dependency labels of the words that are no heads: on looks, on place or rank, and on how many.
DESCRIBING, PLACING, COUNTING = "dep", "advmod", "nummod"

_CONTENT = (Kind.NOUN, Kind.MODIFIER)
_GOVERNED = {"of", "to", "from", "than"}  # they go on with the word before: "left of", "next to"
_WORN = {"wearing", "wears", "dressed", "with", "without", "no", "has", "have", "having", "holding"}
_WORN |= {"holds", "carrying", "riding"}
SPATIAL = {"between", "near", "beside", "behind", "under", "beneath", "below", "above", "over"}
SPATIAL |= {"underneath", "alongside"}
_EXCEPTING = {"not", "nor", "but", "except", "except for", "excluding", "other"}
_OF_PEOPLE = {"who", "wearing", "holding", "carrying", "riding", "dressed"}


def _is_padding(word: Word) -> bool:
    """As the last two words of "the left hand side" are."""
    return word.kind is Kind.PLACE and word.text in ("side", "hand")


@dataclass(eq=False)
class _Phrase:
    is_noun: bool
    words: list[Word]
    parent: "_Phrase | None" = None
    children: list["_Phrase"] = field(default_factory=list)

    def hang(self, child: "_Phrase") -> "_Phrase":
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
        order = [(Kind.NOUN,), (Kind.MODIFIER,)] if self.is_noun else [_CONTENT]
        for kinds in (*order, (Kind.PLACE, Kind.PREPOSITION), (Kind.VERB,), tuple(Kind)):
            found = [w for w in self.words if w.kind in kinds and not _is_padding(w)]
            if found := [w for w in found if w.text not in _GOVERNED]:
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
    describes = is_colour or (word.tag == "JJ" and word.kind in _CONTENT)
    return describes and following in (*_CONTENT, Kind.PLACE, Kind.CONJUNCTION)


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
            if stop < len(words) and words[stop].text in _GOVERNED:  # "cup second from the left"
                if has_noun or stop == end + 1:
                    break
            elif has_noun and stop < len(words) and words[stop].kind is Kind.PREPOSITION:
                break  # "cup directly above"
        elif word.kind is Kind.VERB:  # before its noun it describes: "sleeping cat"
            if has_noun or following not in _CONTENT or (end > start and word.tag == "VBG"):
                break
        elif word.kind is Kind.CONJUNCTION:  # "black and white cat"
            joins_modifiers = end > start and words[end - 1].kind is not Kind.PLACE
            if has_noun or not joins_modifiers or following is not Kind.MODIFIER:
                break
        elif word.kind not in (*_CONTENT, Kind.PLACE):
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
    if word.kind in _CONTENT:
        return True
    if not any(each.kind in _CONTENT for each in own):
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
    return link[-1].text == "of" or _Phrase(True, list(own)).category is not None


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
        return word.text not in _GOVERNED
    return word.text in DISTANCES and last.text in ("left", "right", "top", "bottom", "middle")


def _segments(words: Sequence[Word]) -> Iterator[_Phrase | Word]:
    """Nouns and links in their order, with the conjunctions and possessives between them."""
    at, link = 0, list[Word]()
    while at < len(words):
        word = words[at]
        joins = word.kind in (Kind.CONJUNCTION, Kind.POSSESSIVE)
        noun = _starts_noun(words, at, link) or _stands_for_a_noun(words, at)
        if link and (joins or noun or _ends_link(word, link)):
            yield _Phrase(False, link)
            link = []
        if noun:
            end = max(at + 1, _noun_end(words, at))
            yield _Phrase(True, [w for w in words[at:end] if w.text not in ",;"] or [word])
            at = end
            continue
        if joins:
            yield word
        elif word.kind is not Kind.DETERMINER:
            link.append(word)
        at += 1
    if link:
        yield _Phrase(False, link)


def _above(noun: _Phrase) -> _Phrase | None:
    """The noun that this one says something about."""
    return noun.parent if noun.parent is None or noun.parent.is_noun else noun.parent.parent


def _host(noun: _Phrase, link: _Phrase) -> _Phrase:
    """The noun that a link describes: the latest, unless that is only part of a description."""
    if link.texts[0] in ("of", "that", "which") and noun.has(Kind.NOUN):
        return noun
    while above := _above(noun):
        leading = noun.parent if noun.parent and not noun.parent.is_noun else _Phrase(False, [])
        is_anchor = noun.category or leading.has(Kind.PLACE) or set(leading.texts) & SPATIAL
        has_person_above = above.category == "person" and noun.category != "person"
        wants_person = link.texts[0] in _OF_PEOPLE and has_person_above
        if is_anchor and not set(leading.texts) & _WORN and not wants_person:
            break
        if noun.has(Kind.PLACE) and link.texts[0] in _GOVERNED:  # "the second lamp from the left"
            break
        noun = above
    return noun


def _takes_object(link: _Phrase) -> bool:
    """ "On the left" is complete, and "left of" is not."""
    return not (link.words[-1].kind is Kind.PLACE and link.has(Kind.PREPOSITION))


def _is_between(link: _Phrase) -> bool:
    return "between" in link.texts or link.texts[-2:] == ["middle", "of"]


def _open_between(noun: _Phrase) -> _Phrase | None:
    phrase = noun.parent
    while phrase and not (_is_between(phrase) and len(phrase.children) == 1):
        phrase = phrase.parent
    return phrase


def _attach(segments: list[_Phrase | Word]) -> _Phrase:
    """Hang each phrase from its head. Returns the root."""
    phrases = [each for each in segments if isinstance(each, _Phrase)]
    root = next((phrase for phrase in phrases if phrase.is_noun), phrases[0])
    root.is_noun = True
    for phrase in phrases[: phrases.index(root)]:  # "on the left, the man"
        root.hang(phrase)
    noun, link, joint = root, None, None  # the latest of each
    for segment in segments[next(n for n, each in enumerate(segments) if each is root) + 1 :]:
        if isinstance(segment, Word):
            joint = segment
            continue
        is_owned = joint is not None and joint.kind is Kind.POSSESSIVE
        if is_owned and not segment.is_noun and link and link is noun.parent:
            link.words += segment.words  # "to the man's left" is to the left of the man
        elif not segment.is_noun:
            host = _host(noun, segment)
            if joint and joint.text in ",;":  # a comma goes back to the root
                host = root
            elif joint or segment.texts[0] in ("or", "nor"):  # to the noun of the latest link
                host = link.parent if link and link.parent else root
            link, noun = host.hang(segment), host
        elif joint and is_owned:  # "the man's hat" is the hat of the man
            owner = _Phrase(True, noun.words)
            noun.words = segment.words
            noun.hang(_Phrase(False, [joint])).hang(owner)
        elif joint and (between := _open_between(noun)):
            noun = between.hang(segment)
        elif (
            link
            and (joint.text not in ",;" if joint else not link.children)
            and _takes_object(link)
        ):
            noun = link.hang(segment)
        else:  # a further description of the same thing: "man, red shirt"
            noun = (root if joint else _host(noun, segment)).hang(segment)
        joint = None
    return root


def _split_off_attributes(noun: _Phrase) -> None:
    """ "Red" in "second red cup" becomes a link, so that cups are counted among the red ones."""
    if not noun.has(Kind.NOUN):
        return
    name = noun.words[: noun.words.index(noun.head) + 1][-2:]
    if " ".join(word.text for word in name) not in CATEGORY_OF:
        name = name[-1:]
    kinds = (*_CONTENT, Kind.VERB, Kind.CONJUNCTION)
    attributes = [w for w in noun.words if w.kind in kinds and w not in name and not noun.counts(w)]
    bare = [c for c in noun.children if c.texts in (["not"], ["non"]) and not c.children]
    if bare and len(noun.words) > len(name):  # "not the left man"
        bare[0].words += [word for word in noun.words if word not in name]
        noun.words = name
    elif attributes:
        noun.words = [word for word in noun.words if word not in attributes]
        noun.hang(_Phrase(False, attributes))


def _turn_relative_clause(noun: _Phrase) -> None:
    """In "the horse the woman is riding", the link is the horse's, and the woman is its object."""
    above, leading = _above(noun), noun.parent
    if not (above and leading and noun.category and noun.children):
        return
    link = noun.children[-1]
    is_open = not link.children and link.words[-1].kind in (Kind.VERB, Kind.PREPOSITION)
    is_fronted = leading is above or all(word.kind is Kind.HELPER for word in leading.words)
    if is_open and is_fronted and not link.is_noun and link.words[0].kind is Kind.HELPER:
        noun.children.remove(link)
        above.children.remove(noun if leading is above else leading)
        above.hang(link)
        for subject in [noun] if leading is above else leading.children:
            link.hang(subject)


def _descendants(phrase: _Phrase) -> list[_Phrase]:
    found = [phrase]
    for each in found:
        found += each.children
    return found


def _dependency(word: Word, phrase: _Phrase) -> str:
    if word == phrase.head:
        if not phrase.is_noun:
            return COPULA if phrase.equates else "amod" if word.kind in _CONTENT else "prep"
        return "ROOT" if phrase.parent is None else "appos" if phrase.parent.is_noun else "pobj"
    if phrase.counts(word):
        return COUNTING
    return PLACING if word.kind is Kind.PLACE else DESCRIBING


def build_tree(words: Sequence[Word]) -> Tree:
    segments = list(_segments(words))
    if not any(isinstance(each, _Phrase) for each in segments):  # nothing but "the"
        segments = [_Phrase(True, list(words))]
    root = _attach(segments)
    for phrase in _descendants(root):
        if phrase.is_noun:
            _turn_relative_clause(phrase)
            _split_off_attributes(phrase)
    owner = {word: phrase for phrase in _descendants(root) for word in phrase.words}
    kept = sorted(owner, key=lambda word: word.start)
    node = {word: number for number, word in enumerate(kept)}
    parents, dependencies = [], []
    for word in kept:
        phrase = owner[word]
        above = phrase.parent if word == phrase.head else phrase
        parents.append(node[above.head] if above else -1)
        dependencies.append(_dependency(word, phrase))
        if word.kind is Kind.NEGATION and not phrase.is_noun:
            dependencies[-1] = f"{NEGATION}:{dependencies[-1]}" if word == phrase.head else NEGATION
    texts, tags, starts, _ = zip(*kept, strict=True)
    return Tree(list(texts), list(tags), dependencies, parents, list(starts))


def parse_phrases(texts: Sequence[str], stores: type[Store] = Store) -> list[Tree]:
    """Tagging is the slow part, so that is what is cached."""
    store = stores.named("tags", _TAGS_VERSION, *parse.version())
    distinct = list(dict.fromkeys(texts))
    store.fill({text: text for text in distinct}, lambda part: map(pack, tagged(part)), chunk=8192)
    rows = zip(distinct, store.read(distinct), strict=True)
    trees = {text: build_tree(classified(unpack(row))) for text, row in rows}
    return [trees[text] for text in texts]
