"""Parsing a referring expression as a noun phrase.

The words fall into phrases of two kinds. A *noun* names a thing: "second cup". A *link* says
something about the noun that it hangs from: "red", "on the left", or "not next to", which has
another noun as its object. The result is an ordinary `Tree`, in which a phrase's head stands for
it and the phrase's other words are that head's leaves. The grammar only builds the tree: what a
phrase means is learned.
"""

from collections.abc import Sequence

from nmtree import language
from nmtree.language import Tree
from nmtree.plus.chunks import CONTENT, GOVERNED, Phrase, chunked
from nmtree.plus.nouns import CATEGORY_OF
from nmtree.plus.phrases import COPULA, NEGATION
from nmtree.plus.tagging import tagged
from nmtree.plus.words import Kind, Word, classified
from nmtree.store import Store, pack, unpack

VERSION = 8  # of the trees, and of the texts that their phrases are looked for by
_TAGS_VERSION = 2
# Dependency labels of the words that are no heads: on looks, on place or rank, and on how many.
DESCRIBING, PLACING, COUNTING = "dep", "advmod", "nummod"

_WORN = {"wearing", "wears", "dressed", "with", "without", "no", "has", "have", "having", "holding"}
_WORN |= {"holds", "carrying", "riding"}
SPATIAL = {"between", "near", "beside", "behind", "under", "beneath", "below", "above", "over"}
SPATIAL |= {"underneath", "alongside"}
_OF_PEOPLE = {"who", "wearing", "holding", "carrying", "riding", "dressed"}


def _above(noun: Phrase) -> Phrase | None:
    """The noun that this one says something about."""
    return noun.parent if noun.parent is None or noun.parent.is_noun else noun.parent.parent


def _host(noun: Phrase, link: Phrase) -> Phrase:
    """The noun that a link describes: the latest, unless that is only part of a description."""
    if link.texts[0] in ("of", "that", "which") and noun.has(Kind.NOUN):
        return noun
    while above := _above(noun):
        leading = noun.parent if noun.parent and not noun.parent.is_noun else Phrase(False, [])
        is_anchor = noun.category or leading.has(Kind.PLACE) or set(leading.texts) & SPATIAL
        has_person_above = above.category == "person" and noun.category != "person"
        wants_person = link.texts[0] in _OF_PEOPLE and has_person_above
        if is_anchor and not set(leading.texts) & _WORN and not wants_person:
            break
        if noun.has(Kind.PLACE) and link.texts[0] in GOVERNED:  # "the second lamp from the left"
            break
        noun = above
    return noun


def _takes_object(link: Phrase) -> bool:
    """ "On the left" is complete, and "left of" is not."""
    return not (link.words[-1].kind is Kind.PLACE and link.has(Kind.PREPOSITION))


def _is_between(link: Phrase) -> bool:
    return "between" in link.texts or link.texts[-2:] == ["middle", "of"]


def _open_between(noun: Phrase) -> Phrase | None:
    phrase = noun.parent
    while phrase and not (_is_between(phrase) and len(phrase.children) == 1):
        phrase = phrase.parent
    return phrase


def _named_again(noun: Phrase, root: Phrase, words: Sequence[Word]) -> Phrase | None:
    """In "Look for a woman. This woman is on the right", there is one woman."""
    before = ["", "", *(word.text for word in words if word.start < noun.words[0].start)]
    is_pointed_at = before[-1] in ("this", "that", "these", "those")
    if not (is_pointed_at or before[-2:] == [";", "the"]) or "other" in noun.texts:
        return None
    earlier = [each for each in _descendants(root) if each.is_noun]
    same = [each for each in earlier if each.head.text == noun.head.text]
    same += [e for e in earlier if is_pointed_at and noun.category and e.category == noun.category]
    return same[0] if same else None


def _attach(segments: list[Phrase | Word], words: Sequence[Word]) -> Phrase:
    """Hang each phrase from its head. Returns the root."""
    phrases = [each for each in segments if isinstance(each, Phrase)]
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
            owner = Phrase(True, noun.words)
            noun.words = segment.words
            noun.hang(Phrase(False, [joint])).hang(owner)
        elif joint and (same := _named_again(segment, root, words)):
            noun, link = same, None
            described = [word for word in segment.words if word.text not in same.texts]
            if described := [word for word in described if word != segment.head]:
                same.hang(Phrase(False, described))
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


def _split_off_attributes(noun: Phrase) -> None:
    """ "Red" in "second red cup" becomes a link, so that cups are counted among the red ones."""
    if not noun.has(Kind.NOUN):
        return
    name = noun.words[: noun.words.index(noun.head) + 1][-2:]
    if " ".join(word.text for word in name) not in CATEGORY_OF:
        name = name[-1:]
    kinds = (*CONTENT, Kind.VERB, Kind.CONJUNCTION)
    attributes = [w for w in noun.words if w.kind in kinds and w not in name and not noun.counts(w)]
    bare = [c for c in noun.children if c.texts in (["not"], ["non"]) and not c.children]
    if bare and len(noun.words) > len(name):  # "not the left man"
        bare[0].words += [word for word in noun.words if word not in name]
        noun.words = name
    elif attributes:
        noun.words = [word for word in noun.words if word not in attributes]
        noun.hang(Phrase(False, attributes))


def _turn_relative_clause(noun: Phrase) -> None:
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


def _descendants(phrase: Phrase) -> list[Phrase]:
    found = [phrase]
    for each in found:
        found += each.children
    return found


def _dependency(word: Word, phrase: Phrase) -> str:
    if word == phrase.head:
        if not phrase.is_noun:
            return COPULA if phrase.equates else "amod" if word.kind in CONTENT else "prep"
        return "ROOT" if phrase.parent is None else "appos" if phrase.parent.is_noun else "pobj"
    if phrase.counts(word):
        return COUNTING
    return PLACING if word.kind is Kind.PLACE else DESCRIBING


def build_tree(words: Sequence[Word]) -> Tree:
    segments = list(chunked(words))
    if not any(isinstance(each, Phrase) for each in segments):  # nothing but "the"
        segments = [Phrase(True, list(words))]
    root = _attach(segments, words)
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
    store = stores.named("tags", _TAGS_VERSION, *language.version())
    distinct = list(dict.fromkeys(texts))
    store.fill({text: text for text in distinct}, lambda part: map(pack, tagged(part)), chunk=8192)
    rows = zip(distinct, store.read(distinct), strict=True)
    trees = {text: build_tree(classified(unpack(row))) for text, row in rows}
    return [trees[text] for text in texts]
