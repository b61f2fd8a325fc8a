"""Parsing a referring expression as a noun phrase.

The words fall into phrases of two kinds. A *noun* names a thing: "second cup". A *link* says
something about the noun that it hangs from: "red", "on the left", or "not next to", which has
another noun as its object. The result is an ordinary `Tree`, in which a phrase's head stands for
it and the phrase's other words are that head's leaves. The grammar only builds the tree: what a
phrase means is learned.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from nmtree import language
from nmtree.language import Tree
from nmtree.plus.nouns import CATEGORY_OF, how_many, may_be_plural
from nmtree.plus.tagging import tagged
from nmtree.plus.words import BEING, COLOURS, DISTANCES, EDGE, SHADES, Kind, Word, classified
from nmtree.store import Store, pack, unpack

CONTENT: tuple[Kind, ...] = ("NOUN", "MODIFIER")
GOVERNED = {"of", "to", "from", "than"}  # they go on with the word before: "left of", "next to"
_EXCEPTING = {"not", "nor", "but", "except", "except for", "excluding", "other"}
VERSION = 8  # of the trees, and of the texts that their phrases are looked for by
_TAGS_VERSION = 2
# Dependency labels: of the heads of nouns and of links, and of a negation, which may head a link.
NEGATION, COPULA = "neg", "cop"
COPULAS = (COPULA, f"{NEGATION}:{COPULA}")  # "who is (not) a woman"
NOUN_HEADS = ("ROOT", "pobj", "appos")
LINK_HEADS = ("prep", "amod", f"{NEGATION}:prep", *COPULAS)
# And those of the words that are no heads: on looks, on place or rank, and on how many.
DESCRIBING, PLACING, COUNTING = "dep", "advmod", "nummod"

_WORN = {"wearing", "wears", "dressed", "with", "without", "no", "has", "have", "having", "holding"}
_WORN |= {"holds", "carrying", "riding"}
SPATIAL = {"between", "near", "beside", "behind", "under", "beneath", "below", "above", "over"}
SPATIAL |= {"underneath", "alongside"}
_OF_PEOPLE = {"who", "wearing", "holding", "carrying", "riding", "dressed"}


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

    @property
    def kinds(self) -> set[Kind]:
        return {word.kind for word in self.words}

    @property
    def texts(self) -> list[str]:
        return [word.text for word in self.words]

    @property
    def head(self) -> Word:
        """The last word of the most telling kind."""
        ranks: dict[Kind, int] = {"NOUN": 3 + self.is_noun, "MODIFIER": 3, "PLACE": 2}
        ranks |= {"PREPOSITION": 2, "VERB": 1}

        def rank(word: Word) -> int:
            is_padding = word.kind == "PLACE" and word.text in ("side", "hand")  # "left hand side"
            return -1 if is_padding or word.text in GOVERNED else ranks.get(word.kind, 0)

        return max(reversed(self.words), key=rank)

    @property
    def category(self) -> str | None:
        if self.head.kind == "MODIFIER" and self.head.text in COLOURS:
            return None
        return CATEGORY_OF.get(" ".join(self.texts[-2:])) or CATEGORY_OF.get(self.head.text)

    @property
    def equates(self) -> bool:
        """Whether it is a link such as "who is not", whose object is no second thing."""
        is_being = bool(BEING & {*self.texts}) and self.kinds <= {"HELPER", "NEGATION"}
        return (is_being or " ".join(self.texts) in _EXCEPTING) and bool(self.children)

    def counts(self, word: Word) -> bool:
        """Whether the word says how many, as in "two cups" but not in "two story bus"."""
        return bool(how_many(word.text)) and self.is_noun and may_be_plural(*self.head[:2])


# In the functions below, `words` ends in EDGE.


def _run(words: list[Word], start: int, kind: Kind) -> int:
    """Where the run of words of this kind ends."""
    while words[start].kind == kind:
        start += 1
    return start


def _noun_end(words: list[Word], start: int) -> int:
    """Where the noun that starts here ends."""
    has_noun = False
    for at, (word, after) in enumerate(pairwise(words[start:]), start):
        previous = words[at - 1].kind if at > start else None
        if word.kind == "PLACE" and previous:
            # "cup nearest the door", "cup directly above", "cup second from the left"
            beyond = words[_run(words, at, "PLACE")]
            ends = has_noun and (word.text in DISTANCES or beyond.kind == "PREPOSITION")
            ends |= beyond.text in GOVERNED and (has_noun or beyond == after)
        elif word.kind == "VERB":  # before its noun it describes: "sleeping cat"
            ends = has_noun or after.kind not in CONTENT or (at > start and word.tag == "VBG")
        elif word.kind == "CONJUNCTION":  # "black and white cat"
            ends = has_noun or previous in (None, "PLACE") or after.kind != "MODIFIER"
        elif word.kind in CONTENT:  # the next noun opens in "woman short hair", not in "door open"
            is_colour = word.kind == "MODIFIER" and word.text in COLOURS | SHADES
            goes_on = after.kind in (*CONTENT, "PLACE", "CONJUNCTION")
            ends = previous == "NOUN" and (is_colour or word.tag == "JJ") and goes_on
        else:
            ends = word.kind != "PLACE"
        if ends:
            return at
        has_noun |= word.kind == "NOUN"
    return len(words) - 1


def _starts_noun(words: list[Word], at: int, link: list[Word]) -> bool:
    """Whether a noun starts here, after the words of a link."""
    word, previous = words[at], words[at - 1].kind
    own, last = Phrase(True, words[at : _noun_end(words, at)]), (link or [EDGE])[-1]
    if word.kind == "PLACE" and at == _run(words, 0, "DETERMINER"):
        # An expression that opens with "closest to" or "left of" means the thing that is so.
        stop = _run(words, at, "PLACE")
        if words[stop].text in ("to", "of") and words[stop - 1].text in {
            *DISTANCES,
            "left",
            "right",
        }:
            return True
    if word.kind in CONTENT or own.kinds.isdisjoint(CONTENT):
        return word.kind in CONTENT
    if word.kind == "VERB":
        return previous in (None, "DETERMINER") or (word.tag != "VBG" and bool(link))
    if not any(each.kind == "NOUN" for each in words[:at]):  # but "third from the left cow"
        return last.text != "from"
    if previous == "DETERMINER" or not link:
        return previous != "NOUN"
    # "man on left white hat" first says where he is, but "cup next to left bowl" has a noun.
    takes_one = last.kind == "PREPOSITION" or last.text == "nearest"
    return takes_one and bool(last.text == "of" or own.category)


def _ends_link(word: Word, link: list[Word]) -> bool:
    """Whether a link that has no object is complete before this word: "on the left | near ..."."""
    last = link[-1]
    if word.kind in ("HELPER", "NEGATION", "VERB"):
        return last.kind == "PLACE" or (word.kind == "NEGATION" and last.kind == "VERB")
    if last.kind != "PLACE" or last.text in DISTANCES:
        return False
    if (
        "PREPOSITION" not in Phrase(False, link).kinds
    ):  # "man left | with a hat", but "cup directly above"
        return word.text == "with" or (word.text == "in" and last.text in ("left", "infront"))
    if word.kind == "PREPOSITION":
        return word.text not in GOVERNED
    return word.text in DISTANCES and last.text in ("left", "right", "top", "bottom", "middle")


def chunked(words: list[Word]) -> Iterator[Phrase | Word]:
    """Nouns and links in their order, with the conjunctions and possessives between them."""
    at, link, words = 0, list[Word](), [*words, EDGE]
    while (word := words[at]) != EDGE:
        joins = word.kind in ("CONJUNCTION", "POSSESSIVE")
        noun = _starts_noun(words, at, link)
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
        elif word.kind != "DETERMINER":
            link.append(word)
        at += 1
    if link:
        yield Phrase(False, link)


def _above(noun: Phrase) -> Phrase | None:
    """The noun that this one says something about."""
    return noun.parent if noun.parent is None or noun.parent.is_noun else noun.parent.parent


def _host(noun: Phrase, link: Phrase) -> Phrase:
    """The noun that a link describes: the latest, unless that is only part of a description."""
    if link.texts[0] in ("of", "that", "which") and "NOUN" in noun.kinds:
        return noun
    while above := _above(noun):
        leading = noun.parent if noun.parent and not noun.parent.is_noun else Phrase(False, [])
        is_anchor = noun.category or "PLACE" in leading.kinds or set(leading.texts) & SPATIAL
        has_person_above = above.category == "person" and noun.category != "person"
        wants_person = link.texts[0] in _OF_PEOPLE and has_person_above
        if is_anchor and not set(leading.texts) & _WORN and not wants_person:
            break
        if "PLACE" in noun.kinds and link.texts[0] in GOVERNED:  # "the second lamp from the left"
            break
        noun = above
    return noun


def _open_between(phrase: Phrase | None) -> Phrase | None:
    """The nearest "between" above, if it has only one object so far."""
    while phrase := phrase and phrase.parent:
        is_between = "between" in phrase.texts or phrase.texts[-2:] == ["middle", "of"]
        if is_between and len(phrase.children) == 1:
            break
    return phrase


def _named_again(noun: Phrase, root: Phrase, words: list[Word]) -> Phrase | None:
    """In "Look for a woman. This woman is on the right", there is one woman."""
    before = ["", "", *(word.text for word in words if word.start < noun.words[0].start)]
    is_pointed_at = before[-1] in ("this", "that", "these", "those")
    if not (is_pointed_at or before[-2:] == [";", "the"]) or "other" in noun.texts:
        return None
    earlier = [each for each in _descendants(root) if each.is_noun]
    same = [each for each in earlier if each.head.text == noun.head.text]
    same += [e for e in earlier if is_pointed_at and noun.category and e.category == noun.category]
    return same[0] if same else None


def _attach(words: list[Word]) -> Phrase:
    """Hang each phrase from its head. Returns the root."""
    segments = list(chunked(words))
    phrases = [each for each in segments if isinstance(each, Phrase)]
    if not phrases:  # nothing but "the"
        return Phrase(True, words)
    root = next((phrase for phrase in phrases if phrase.is_noun), phrases[0])
    root.is_noun = True
    for phrase in phrases[: phrases.index(root)]:  # "on the left, the man"
        root.hang(phrase)
    noun, link, joint = root, None, None  # the latest of each
    for segment in segments[segments.index(root) + 1 :]:
        if isinstance(segment, Word):
            joint = segment
            continue
        is_owned = joint is not None and joint.kind == "POSSESSIVE"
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
            said = *same.texts, segment.head.text
            if described := [word for word in segment.words if word.text not in said]:
                same.hang(Phrase(False, described))
        elif joint and (between := _open_between(noun)):
            noun = between.hang(segment)
        elif (
            link
            and (joint.text not in ",;" if joint else not link.children)
            # "On the left" is complete, and "left of" is not.
            and not (link.words[-1].kind == "PLACE" and "PREPOSITION" in link.kinds)
        ):
            noun = link.hang(segment)
        else:  # a further description of the same thing: "man, red shirt"
            noun = (root if joint else _host(noun, segment)).hang(segment)
        joint = None
    return root


def _split_off_attributes(noun: Phrase) -> None:
    """ "Red" in "second red cup" becomes a link, so that cups are counted among the red ones."""
    if "NOUN" not in noun.kinds:
        return
    name = noun.words[: noun.words.index(noun.head) + 1][-2:]
    if " ".join(word.text for word in name) not in CATEGORY_OF:
        name = name[-1:]
    kinds = (*CONTENT, "VERB", "CONJUNCTION")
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
    is_open = not link.children and link.words[-1].kind in ("VERB", "PREPOSITION")
    is_fronted = leading is above or leading.kinds == {"HELPER"}
    if is_open and is_fronted and not link.is_noun and link.words[0].kind == "HELPER":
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
    return PLACING if word.kind == "PLACE" else DESCRIBING


def build_tree(words: list[Word]) -> Tree:
    root = _attach(words)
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
        if word.kind == "NEGATION" and not phrase.is_noun:
            dependencies[-1] = f"{NEGATION}:{dependencies[-1]}" if word == phrase.head else NEGATION
    texts, tags, starts, _ = map(list, zip(*kept, strict=True))
    return Tree(texts, tags, dependencies, parents, starts)


def parse_phrases(texts: Sequence[str], stores: type[Store] = Store) -> list[Tree]:
    """Tagging is the slow part, so that is what is cached."""
    store = stores.named("tags", _TAGS_VERSION, *language.version())
    store.fill({text: text for text in texts}, lambda part: map(pack, tagged(part)), chunk=8192)
    rows = store.read_by_key(texts)
    trees = {text: build_tree(classified(unpack(row))) for text, row in rows.items()}
    return [trees[text] for text in texts]
