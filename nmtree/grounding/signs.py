"""The signs that an answer is right: named numbers, which `confidence.py` weighs.

A softmax only compares the candidates. So beside it stand the *claims* that an expression makes,
that this thing is here and has that colour, each with what the frozen networks say to it.
"""

from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from itertools import pairwise

import numpy as np
from scipy.special import logit, logsumexp

from nmtree.data.nouns import caption, plural, synonyms
from nmtree.data.records import box_iou
from nmtree.grounding.looks import Looks
from nmtree.language.tree import Tree
from nmtree.models.trace import Trace
from nmtree.plus import open_vocabulary
from nmtree.plus.grammar import COUNTING, PLACING
from nmtree.plus.nouns import EVERYONE, is_plural
from nmtree.plus.numbers import how_many
from nmtree.plus.phrases import FOUND, NOUN_HEADS, ordinal
from nmtree.plus.queries import (
    has_article,
    is_negated,
    is_spatial,
    named_categories,
    says_where,
    things_to_find,
)
from nmtree.plus.sources.close_up import CloseUp
from nmtree.plus.sources.detection import HoldsIt, IsIt
from nmtree.plus.sources.similarity import Similarity
from nmtree.plus.unread import is_english, unused_words
from nmtree.plus.words import ALL, COLOURS, Kind, listed_kind

type Values = dict[str, float]

_SURE = 1e-3  # no probability is nearer than this to 0 or 1
_PROPOSED = 0.75  # stands in for the probability of its kind, for a box that a noun found
_LEAST_MEMBER = 0.02  # below it, the model has all but ruled a region out
_MOST_CLOSE_UPS = 12  # for a plural
_MOST_RIVALS = 3  # that get a close-up, where the answer to "the child" seems to be none
_PALETTE = ("red", "orange", "yellow", "green", "blue", "purple", "pink", "brown", "black", "white")
_PEOPLE = ("man", "woman", "boy", "girl")
_FEMALE = ("woman", "girl")  # people use either word for a young woman
_CHILDREN = ("boy", "girl")
_NAMES_OF_PEOPLE = {
    ("man",): ("man", "guy", "dude", "gentleman"),
    ("woman",): ("woman", "lady"),
    ("boy",): ("boy",),
    ("girl",): ("girl",),
    _CHILDREN: ("child", "kid", "toddler", "baby"),
}
# From a word, singular or plural, to those of `_PEOPLE` that it covers.
KIN = {
    form: kinds
    for kinds, names in _NAMES_OF_PEOPLE.items()
    for name in names
    for form in (name, plural(name))
}


def log_odds(probability: float) -> float:
    return float(logit(np.clip(probability, _SURE, 1 - _SURE)))


class Role(StrEnum):
    """What a claim is about. The first three must hold for anything to be found."""

    HEAD = auto()
    COLOUR = auto()
    CONTEXT = auto()  # a thing that the answer stands in a relation to
    DETAIL = auto()  # what it has, is, or is on: often too small or too wide for a detector
    DENIED = auto()  # "without a hat" needs no hat

    @property
    def is_needed(self) -> bool:
        return self not in (Role.DETAIL, Role.DENIED)


@dataclass(frozen=True)
class Claim:
    check: str  # the model that weighs it
    node: int
    denial: str  # what to say if it is false
    values: Values
    role: Role
    is_contradicted: bool = False  # the caller labelled every box, and none as "the" thing


@dataclass(frozen=True)
class Member:
    """A region that a plural may mean."""

    region: int
    values: Values
    kin: Values | None  # for "the men": that it is no woman or child


@dataclass(frozen=True)
class Signs:
    index: int  # the model's own choice
    can_see: bool
    answer: Values
    unknown: list[str]
    unused: list[str]
    head: str
    claims: list[Claim] = field(default_factory=list)
    members: list[Member] = field(default_factory=list)  # best first; none for a singular
    count: int | None = None  # that a plural asks for
    rank: int = 0  # that an ordinal asks for, from 0
    has_unread: bool = False  # an unknown word that is not even a slip seen in training
    rivals: int = 1  # the regions that the head noun may count
    kin: dict[int, Values] = field(default_factory=dict)  # by region, if the answer's is in doubt


@dataclass(frozen=True)
class Examiner:
    """Reads the signs off one pass of a model."""

    looks: Looks
    tree: Tree
    trace: Trace
    choices: int
    labels: tuple[str, ...]  # as the caller or the detector gave them; "" where neither did
    given: bool  # whether the boxes are the caller's

    @property
    def root(self) -> int:
        return self.tree.parents.index(-1)

    def _own_words(self) -> dict[str, str]:
        """Those that hang from the root, with their labels."""
        below = (n for n, parent in enumerate(self.tree.parents) if parent == self.root)
        return {self.tree.words[n]: self.tree.dependencies[n] for n in below}

    def _is_known(self, node: int) -> bool:
        """Words that are too new for the dictionary, as "hoodie" is, are known to the networks."""
        word, detector = self.tree.words[node], self.looks.checkpoint.data_config.open_detector
        if is_english(word):
            return True
        is_learned = self.trace.nodes[node].known and word.isalpha()
        return is_learned and self.looks.can_see and open_vocabulary.has_token(detector, word)

    def _role(self, node: int) -> Role:
        tree = self.tree
        links = [n for n in tree.ancestors(node) if tree.dependencies[n] not in NOUN_HEADS]
        if any(is_negated(tree, link) for link in links):
            return Role.DENIED
        below = (tree.words[n] for n, parent in enumerate(tree.parents) if parent == node)
        is_owned = not {"of", "'s"}.isdisjoint(below)
        is_a_part = is_owned and not named_categories(tree)[node]  # "the shoulder of the skier"
        is_object = tree.dependencies[node] == "pobj" and not is_a_part
        is_placed = all(is_spatial(tree, link) for link in links)
        is_related = all(self.trace.nodes[link].module == "Comp" for link in links)
        if is_object and (is_placed or (is_related and named_categories(tree)[node])):
            return Role.CONTEXT
        return Role.HEAD if node == self.root else Role.DETAIL

    def _thing(self, node: int, text: str) -> Claim:
        """That the best of the regions that a noun can mean is what it names."""
        looks, category = self.looks, named_categories(self.tree)[node] or ""
        is_head, own = node == self.root, looks.evidence(FOUND, node) > 0
        allowed = np.flatnonzero(own if own.any() else ~own)
        if is_head and (allowed < self.choices).any():
            allowed = allowed[allowed < self.choices]
        is_it, similar = (looks.evidence(source.name, node) for source in (IsIt, Similarity))
        predicted = np.log(looks.predicted(category) + _SURE)
        best = allowed[(is_it + similar + predicted)[allowed].argmax()]
        values = {
            "is_it": is_it[best],
            "holds_it": looks.evidence(HoldsIt.name, node)[allowed].max(),
            "likeness": similar[best],
            "lead": looks.lead(looks.views[best], text, category),
            "photo_likeness": looks.likeness(looks.photo, text),
            "photo_lead": looks.lead(looks.photo, text, category),
            "caption_likeness": looks.likeness(looks.views[best], caption(text)),
            "photo_caption_likeness": looks.likeness(looks.photo, caption(text)),
            "commonness": looks.commonness(text),
            "likeness_anywhere": similar.max(),
            "given": self.given,
        }
        if category:
            regions = looks.scene.regions
            scored = zip(regions.scores, regions.categories, strict=False)
            values["glimpsed"] = max((own for own, name in scored if name == category), default=0)
            values["predicted"] = predicted[best]
            values["all_labelled"] = self.given and all(self.labels[: self.choices])
        check = ("category" if category else "thing") + ("" if is_head else "_context")
        denial = f"this photo seems to have no {text}"
        is_contradicted = is_head and bool(values.get("all_labelled")) and has_article(self.tree)
        return Claim(check, node, denial, values, self._role(node), is_contradicted)

    def _colour(self, link: int) -> Claim:
        """That the answer has this colour, and not rather another."""
        looks, colour, noun = self.looks, self.tree.words[link], self.tree.words[self.root]
        texts = [colour, *(other for other in _PALETTE if other != colour)]
        region = self.trace.index

        def leads(views: np.ndarray) -> Values:
            own, *others = looks.cosines(views, texts)
            return {"lead": own - max(others), "above_average": own - np.mean(others)}

        values = leads(looks.views[region])
        if values["lead"] < 0 and not looks.is_large[region]:  # its patches show its surroundings
            values = leads(looks.close_up(region))
        for source in (Similarity, IsIt):  # what "red car" adds to "car"
            described, plain = (looks.evidence(source.name, node) for node in (link, self.root))
            values[source.name] = described[region] - plain[region]
        denial = f"no {noun} here looks {self.trace.nodes[link].phrase}"
        return Claim("colour", link, denial, values, Role.COLOUR)

    def _claims(self) -> list[Claim]:
        tree = self.tree
        colours = [
            link
            for link, label in enumerate(tree.dependencies)
            if label == "amod" and tree.parents[link] == self.root and tree.words[link] in COLOURS
        ]
        colours = [link for link in colours if not is_negated(tree, link)]
        # A label, the caller's or the detector's, is taken on trust.
        named, labels = named_categories(tree), set(self.labels) - {""}
        things = [(n, text) for n, text in things_to_find(tree).items() if named[n] not in labels]
        things.sort(key=lambda thing: thing[0] != self.root)
        return [*(self._thing(*each) for each in things), *map(self._colour, colours)]

    def _kin_lead(self, views: np.ndarray, kinds: tuple[str, ...]) -> float:
        girl = "little girl" if kinds == _CHILDREN else "girl"  # a young woman is no child
        names = (girl if name == "girl" else name for name in _PEOPLE)
        cosines = self.looks.cosines(views, [caption(name) for name in names])
        is_covered = np.isin(_PEOPLE, kinds)
        return cosines[is_covered].max() - cosines[~is_covered].max()

    def kin(self, region: int, kinds: tuple[str, ...]) -> Values:
        """That a person is one of these kinds, and not rather another of `_PEOPLE`."""
        return {
            "lead": self._kin_lead(self.looks.views[region], kinds),
            "close_lead": self._kin_lead(self.looks.close_up(region), kinds),
        }

    def _doubtful_kin(self) -> dict[int, Values]:
        """A new crop is taken only where the first look says that "the child" is no child."""
        head, index, looks = self.tree.words[self.root], self.trace.index, self.looks
        names = looks.scene.regions.categories[: self.choices]
        if not looks.can_see or head not in KIN or names[index] != "person":
            return {}
        kinds = _FEMALE if set(KIN[head]) <= set(_FEMALE) else KIN[head]
        people = (region for region, name in enumerate(names) if name == "person")
        leads = {region: self._kin_lead(looks.views[region], kinds) for region in people}
        is_settled = leads.pop(index) >= 0 and not looks.evidence(CloseUp.name, self.root)[index]
        if is_settled or (own := self.kin(index, kinds))["close_lead"] >= 0:
            return {}
        rivals = sorted(leads, key=lambda region: -leads[region])[:_MOST_RIVALS]
        return {index: own} | {region: self.kin(region, kinds) for region in rivals}

    def _kinds(self) -> np.ndarray:
        """(K,): the probability that each region is of the head noun's kind."""
        category, own = (
            named_categories(self.tree)[self.root],
            self.looks.evidence(FOUND, self.root),
        )
        if not category:
            return _PROPOSED * (own if own.any() else 1 - own)
        regions = self.looks.scene.regions
        found = np.array([name == category for name in regions.categories], float)
        if self.looks.can_see:
            found = np.where(
                [bool(label) for label in self.labels], found, self.looks.recognised(category)
            )
        for region in regions.proposed:
            found[region] = _PROPOSED * (regions.categories[region] == category)
        return found

    def _is_several(self, count: int | None) -> bool:
        node, own = self.trace.nodes[self.root], self._own_words()
        name = " ".join(self.tree.words[: self.root + 1][-2:])  # "wine glasses"
        before = self.tree.words[: self.root + 1]
        # In "all brown dog", "all" is said of the colour.
        quantifiers = {w for w, then in pairwise(before) if w != "all" or then not in COLOURS}
        says_so = (
            is_plural(node.word, node.tag) or is_plural(name, "") or ALL & set(own) & quantifiers
        )
        return bool(count or says_so) and own.get("of") != PLACING  # "the largest of the cups"

    def _members(self, count: int | None) -> list[Member]:
        head, category = self.tree.words[self.root], named_categories(self.tree)[self.root] or ""
        said = " ".join(word for word in self.tree.words if word not in ALL)
        names = synonyms(category)
        is_whole = said in (*names, *map(plural, names), *EVERYONE, *KIN)  # nothing narrows it
        scores = np.log(np.array(self.trace.scores[: self.choices]) + 1e-300)
        shares, kinds = np.array(self.trace.nodes[self.root].members), self._kinds()
        is_it, has_place = self.looks.evidence(IsIt.name, self.root), says_where(self.tree)
        order = np.argsort(-scores, kind="stable")
        # A number with a place takes the first so many, however far from that place the last is.
        possible = kinds if is_whole or (count and has_place) else shares
        order = order[(possible[order] > _LEAST_MEMBER) | (order == order[0])]
        found = []
        for place, region in enumerate(order[:count].tolist()):
            behind = max(scores[region] - scores.max(), -12)
            values = {
                "kind": log_odds(kinds[region]),
                "is_it": is_it[region],
                "is_best": place == 0,
                "is_whole": is_whole,
                "detected": not self.given,
                "detected_kind": 0 if self.given else log_odds(kinds[region]),
                "member": 0 if is_whole else log_odds(shares[region]),
                "behind": 0 if is_whole else behind,
                "behind_in_place": behind if has_place else 0,
            }
            has_kin = head in KIN and self.looks.can_see and place < _MOST_CLOSE_UPS
            found.append(Member(region, values, self.kin(region, KIN[head]) if has_kin else None))
        return found

    def _rank(self) -> int:
        """That of "the third cup" or "the cup third from the left", not of "in the third row"."""
        tree, found = self.tree, 0
        for node, word in enumerate(tree.words):
            if (
                node + 1 < self.root
                and tree.is_noun(node + 1)
                and tree.dependencies[node + 1] == "amod"
            ):
                continue  # "the second floor window" counts floors
            phrase = self.trace.nodes[node].phrase or self.trace.nodes[tree.parents[node]].phrase
            is_own = self.root in (node, tree.parents[node]) or "from" in (phrase or "").split()
            nouns = [n for n in tree.ancestors(node) if tree.dependencies[n] in NOUN_HEADS]
            found = max(found, ordinal(word) if is_own and len(nouns) < 2 else 0)
        return found

    def _answer(self, unknown: list[str], unused: list[str]) -> Values:
        """A softmax near 1 may only mean that the detector missed the rivals."""
        tree, index, scene = self.tree, self.trace.index, self.looks.scene
        overlaps = box_iou(scene.regions.boxes[[index]], scene.regions.boxes)[0]
        is_rival = np.array(scene.regions.categories) == scene.regions.categories[index]
        is_rival[index] = False
        share = log_odds(np.array(self.trace.scores)[overlaps >= 0.5].sum())
        area = np.log(np.prod(np.diff(scene.relative_boxes[index].reshape(2, 2), axis=0)) + 1e-4)
        words, rivals = np.log(len(tree.words)), np.log1p(is_rival.sum())
        selects = any(listed_kind(word) is Kind.PLACE for word in tree.words)
        values = {
            "share": share,
            "share_squared": share**2,
            "words": words,
            "share_by_words": share * words,
            "area": area,
            "area_squared": area**2,
            "rivals": rivals,
            "rivals_squared": rivals**2,
            "alone": not is_rival.any(),
            "selects": selects,
            "selects_alone": selects and not is_rival.any(),
            "crowded": overlaps[is_rival].max(initial=0),
            "given": self.given,
            "unknown": len(unknown) / len(tree.words),
            "any_unknown": bool(unknown),
            "unknown_head": tree.words[self.root] in unknown,
            "unused": bool(unused),
        }
        return values | self._seen(share) if self.looks.can_see else values

    def _seen(self, share: float) -> Values:
        """The signs of the answer that need a model with evidence."""
        looks, index = self.looks, self.trace.index
        whole = looks.evidence(Similarity.name, None)[: self.choices]
        is_it = looks.evidence(IsIt.name, self.root)[: self.choices]
        contexts = [n for n, label in enumerate(self.tree.dependencies) if label == "pobj"]
        found = [max(self.trace.nodes[node].belief or [1]) for node in contexts]
        label = looks.scene.regions.categories[index]
        return {
            "contexts": min(len(contexts), 4),
            "share_by_contexts": share * min(len(contexts), 4),
            "context_share": min(found, default=1),
            "is_it": is_it[index],
            "is_it_behind": is_it[index] - is_it.max(),
            "likeness": whole[index],
            "likeness_share": whole[index] - logsumexp(whole),
            "kind": log_odds(self._kinds()[index]),
            "predicted": np.log(looks.predicted(label)[index] + _SURE),
            "proposed": index in looks.scene.regions.proposed,
            "ordinal": any(map(ordinal, self.tree.words)),
        }

    def signs(self) -> Signs:
        tree, shares = self.tree, self.trace.nodes[self.root].members
        has_phrases = self.looks.checkpoint.config.phrases
        unknown = [word for node, word in enumerate(tree.words) if not self._is_known(node)]
        unused = unused_words(self.trace.text, tree) if has_phrases else []
        answer, head = self._answer(unknown, unused), tree.words[self.root]
        has_unread = any(node.word in unknown and not node.known for node in self.trace.nodes)
        common = Signs(
            self.trace.index, False, answer, unknown, unused, head, has_unread=has_unread
        )
        if shares is None:  # a model that does not count always means one region
            return common
        counts = (how_many(word) for word, label in self._own_words().items() if label == COUNTING)
        count = next(counts, None)
        is_several = self._is_several(count)
        return replace(
            common,
            can_see=self.looks.can_see,
            claims=self._claims() if self.looks.can_see else [],
            members=self._members(count) if is_several else [],
            kin={} if is_several else self._doubtful_kin(),
            count=count,
            rank=self._rank(),
            rivals=sum(share > _LEAST_MEMBER for share in shares[: self.choices]),
        )
