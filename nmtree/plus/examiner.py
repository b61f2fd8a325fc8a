"""Reading all signs off a model's attempt, and among them those of the answer itself."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from nmtree.data.records import box_iou
from nmtree.plus import open_vocabulary
from nmtree.plus.claims import claims
from nmtree.plus.grammar import COUNTING
from nmtree.plus.kin import doubtful_kin
from nmtree.plus.numbers import how_many
from nmtree.plus.phrases import NOUN_HEADS, ordinal
from nmtree.plus.plurals import is_several, members
from nmtree.plus.signs import LEAST_MEMBER, SURE, Attempt, Signs, Values, log_odds
from nmtree.plus.sources.detection import IsIt
from nmtree.plus.sources.similarity import Similarity
from nmtree.plus.unread import is_english, unused_words
from nmtree.plus.words import Kind, listed_kind


def _is_known(attempt: Attempt, node: int) -> bool:
    """Words that are too new for the dictionary, as "hoodie" is, are known to the networks."""
    word, detector = attempt.tree.words[node], attempt.looks.checkpoint.data_config.open_detector
    if is_english(word):
        return True
    is_learned = attempt.trace.nodes[node].known and word.isalpha()
    return is_learned and attempt.looks.can_see and open_vocabulary.has_token(detector, word)


def _rank(attempt: Attempt) -> int:
    """That of "the third cup" or "the cup third from the left", not of "in the third row"."""
    tree, found = attempt.tree, 0
    for node, word in enumerate(tree.words):
        after = node + 1
        if after < attempt.root and tree.is_noun(after) and tree.dependencies[after] == "amod":
            continue  # "the second floor window" counts floors
        phrase = attempt.trace.nodes[node].phrase or attempt.trace.nodes[tree.parents[node]].phrase
        is_own = attempt.root in (node, tree.parents[node]) or "from" in (phrase or "").split()
        nouns = [n for n in tree.ancestors(node) if tree.dependencies[n] in NOUN_HEADS]
        found = max(found, ordinal(word) if is_own and len(nouns) < 2 else 0)
    return found


def _answer(attempt: Attempt, unknown: list[str], unused: list[str]) -> Values:
    """A softmax near 1 may only mean that the detector missed the rivals."""
    tree, index, scene = attempt.tree, attempt.trace.index, attempt.looks.scene
    overlaps = box_iou(scene.regions.boxes[[index]], scene.regions.boxes)[0]
    is_rival = np.array(scene.regions.categories) == scene.regions.categories[index]
    is_rival[index] = False
    share = log_odds(np.array(attempt.trace.scores)[overlaps >= 0.5].sum())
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
        "given": attempt.given,
        "unknown": len(unknown) / len(tree.words),
        "any_unknown": bool(unknown),
        "unknown_head": tree.words[attempt.root] in unknown,
        "unused": bool(unused),
    }
    return values | _seen(attempt, share) if attempt.looks.can_see else values


def _seen(attempt: Attempt, share: float) -> Values:
    """The signs of the answer that need a model with evidence."""
    looks, index = attempt.looks, attempt.trace.index
    whole = looks.evidence(Similarity.name, None)[: attempt.choices]
    is_it = looks.evidence(IsIt.name, attempt.root)[: attempt.choices]
    contexts = [n for n, label in enumerate(attempt.tree.dependencies) if label == "pobj"]
    found = [max(attempt.trace.nodes[node].belief or [1]) for node in contexts]
    label = looks.scene.regions.categories[index]
    return {
        "contexts": min(len(contexts), 4),
        "share_by_contexts": share * min(len(contexts), 4),
        "context_share": min(found, default=1),
        "is_it": is_it[index],
        "is_it_behind": is_it[index] - is_it.max(),
        "likeness": whole[index],
        "likeness_share": whole[index] - logsumexp(whole),
        "kind": log_odds(attempt.kinds()[index]),
        "predicted": np.log(looks.predicted(label)[index] + SURE),
        "proposed": index in looks.scene.regions.proposed,
        "ordinal": any(map(ordinal, attempt.tree.words)),
    }


def signs_of(attempt: Attempt) -> Signs:
    tree, shares = attempt.tree, attempt.trace.nodes[attempt.root].members
    has_phrases = attempt.looks.checkpoint.config.phrases
    unknown = [word for node, word in enumerate(tree.words) if not _is_known(attempt, node)]
    unused = unused_words(attempt.trace.text, tree) if has_phrases else []
    answer, head = _answer(attempt, unknown, unused), tree.words[attempt.root]
    has_unread = any(node.word in unknown and not node.known for node in attempt.trace.nodes)
    common = Signs(attempt.trace.index, False, answer, unknown, unused, head, has_unread=has_unread)
    if shares is None:  # a model that does not count always means one region
        return common
    counts = (how_many(word) for word, label in attempt.own_words().items() if label == COUNTING)
    count = next(counts, None)
    is_plural = is_several(attempt, count)
    return replace(
        common,
        can_see=attempt.looks.can_see,
        claims=claims(attempt) if attempt.looks.can_see else [],
        members=members(attempt, count) if is_plural else [],
        kin={} if is_plural else doubtful_kin(attempt),
        count=count,
        rank=_rank(attempt),
        rivals=sum(share > LEAST_MEMBER for share in shares[: attempt.choices]),
    )
