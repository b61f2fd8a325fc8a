"""What keeps NMTree+'s explanation true, where the data settles it. Each term is a batch's sum."""

import numpy as np
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from nmtree.data.names import KINDS_OF_SMALL
from nmtree.plus.modules import Category
from nmtree.plus.state import Pass

# The weight of `unevenness` beside the other terms. Few expressions have a photo, and only those
# can teach it to the appearance terms.
_EVENNESS, _EVENNESS_ON_A_PHOTO = 0.2, 2.0


def naming(state: Pass, category: Category) -> Tensor:
    """A noun names its category. A root that names none may still mean one: "red shirt"."""
    phrases = state.phrases
    named = phrases.batch.data.named[phrases.nodes]
    nouns = np.flatnonzero(phrases.is_noun & ((named > 0) | (phrases.parent >= 0)))
    logits = category.logits(state.rows(state.z, nouns))
    return cross_entropy(logits, phrases.batch.send(named[nouns]), reduction="sum")


def contexts(state: Pass) -> Tensor:
    """A context noun finds its object."""
    phrases = state.phrases
    context = phrases.batch.data.context[phrases.nodes]
    known = phrases.group(phrases.is_object & (context >= 0))
    if not len(known.phrases):
        return state.z.new_zeros(())
    found = known.regions.log_softmax(state.of(state.passed, known.phrases))
    return -found[phrases.batch.send(known.regions.edges[:-1] + context[known.phrases])].sum()


def assembly(state: Pass, logits: Tensor) -> Tensor:
    """The link above a context noun is a Comp, and that above a noun such as "shirt" a Sum."""
    phrases, data = state.phrases, state.phrases.batch.data
    named, context = data.named[phrases.nodes], data.context[phrases.nodes]
    describes = (named == 0) & ~phrases.above(named > 0)  # unlike "the back of the bus"
    settled = np.flatnonzero(phrases.is_object & ((context >= 0) | describes))
    links = phrases.batch.send(np.searchsorted(phrases.inner, phrases.parent[settled]))
    is_comp = phrases.batch.send((context[settled] >= 0).astype(np.int64))
    return cross_entropy(logits[links], is_comp, reduction="sum")


def unevenness(state: Pass, whole: Tensor | None) -> Tensor:
    """In a generated "vase next to the clock", "vase" fits all vases alike.

    Generated answers are so clear that a liking for large things would never cost one. In a photo
    it would then overrule the relation. The term is the variance of the noun's own score.
    """
    phrases, batch = state.phrases, state.phrases.batch
    data, expression = batch.data, batch.expressions[batch.owner[phrases.heads]]
    has_object = np.isin(np.arange(len(phrases)), phrases.noun[phrases.inner])
    is_generated = ~np.isin(data.kind[expression], ("", *KINDS_OF_SMALL))
    nouns = phrases.group(is_generated & has_object)
    if not len(nouns.phrases):
        return state.z.new_zeros(())
    own, regions = state.single + state.prior, nouns.regions
    if whole is not None:
        own = own + pad(whole, (0, len(own) - len(whole)))
    own = state.of(own, nouns.phrases)
    weights = regions.softmax(state.of(state.category, nouns.phrases).detach())
    deviation = own - regions.by_row(regions.sum(weights * own))
    has_photo = np.zeros(len(nouns.phrases), bool)
    for source in data.evidence.values():
        has_photo |= source.of_expressions[expression[nouns.phrases]] >= 0
    importance = np.where(has_photo, _EVENNESS_ON_A_PHOTO, _EVENNESS).astype(np.float32)
    return (batch.send(importance) * regions.sum(weights * deviation.square())).sum()
