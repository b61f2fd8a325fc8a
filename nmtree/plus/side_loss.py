"""What keeps NMTree+'s explanation true, where the data settles it. Each term is a batch's sum."""

import numpy as np
from torch import Tensor
from torch.nn.functional import cross_entropy

from nmtree.plus.evidence import KINDS_OF_SMALL
from nmtree.plus.phrases import Phrases

# The weight of `unevenness` beside the other terms. Few expressions have a photo, and only those
# can teach it to the appearance terms.
_EVENNESS, _EVENNESS_ON_A_PHOTO = 0.2, 2.0


def naming(phrases: Phrases, logits: Tensor) -> Tensor:
    """A noun names its category. A root that names none may still mean one: "red shirt"."""
    send, named = phrases.batch.send, phrases.batch.data.named[phrases.nodes]
    nouns = np.flatnonzero(phrases.is_noun & ((named > 0) | ~phrases.is_root))
    return cross_entropy(logits[send(nouns)], send(named[nouns]), reduction="sum")


def contexts(phrases: Phrases, passed: Tensor) -> Tensor:
    """A context noun finds its object."""
    context, regions = phrases.batch.data.context[phrases.nodes], phrases.regions
    known = (regions.edges[:-1] + context)[phrases.is_object & (context >= 0)]
    return -regions.log_softmax(passed)[phrases.batch.send(known)].sum()


def assembly(phrases: Phrases, logits: Tensor) -> Tensor:
    """The link above a context noun is a Comp, and that above a noun such as "shirt" a Sum."""
    batch, below = phrases.batch, phrases.batch.subtrees
    is_context = batch.data.context[phrases.nodes] >= 0
    names = np.bincount(below.rows, batch.data.named[batch.nodes[below.columns]])[phrases.heads]
    settled = phrases.is_object & (is_context | (names == 0))  # unlike "the back of the bus"
    links, is_comp = batch.send(phrases.parent[settled]), batch.send(is_context[settled])
    return cross_entropy(logits[links], is_comp.long(), reduction="sum")


def unevenness(phrases: Phrases, own: Tensor, category: Tensor) -> Tensor:
    """In a generated "vase next to the clock", "vase" fits all vases alike.

    Generated answers are so clear that a liking for large things would never cost one. In a photo
    it would then overrule the relation. The term is the variance of the noun's own score.
    """
    batch, regions = phrases.batch, phrases.regions
    owner = batch.owner[phrases.heads]
    expression = batch.expressions[owner]
    importance = np.full(len(expression), _EVENNESS, np.float32)
    for source in batch.data.evidence.values():
        importance[source.of_expressions[expression] >= 0] = _EVENNESS_ON_A_PHOTO
    importance *= ~np.isin(phrases.kinds[owner], ("", *KINDS_OF_SMALL))  # generated
    importance *= np.bincount(phrases.noun, phrases.object_count, len(expression)) > 0
    weights = regions.softmax(category.detach())
    deviation = own - regions.by_row(regions.sum(weights * own))
    return (phrases.each(importance) * weights * deviation.square()).sum()
