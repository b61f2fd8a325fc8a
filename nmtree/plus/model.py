"""NMTree+: one differentiable pass over a tree of nouns and links, from the deepest noun up.

For a noun, with all scores over the regions of its image:

1. Its own words score each region, by category, geometry and appearance (Single).
2. So do the words of each link. A link with an object adds the object's scores as they are (Sum:
   "in a red shirt"), or takes them as a context to relate each region to (Comp: "left of a dog").
3. The regions that pass the noun and all its links are its members.
4. A negated link becomes a penalty on the members that fit it (Not).
5. Each phrase scores a region's rank among the members that are left (Count).

The noun passes up the sum of all these. At the root, that is the answer. This file does so for
all nouns of one depth at once, and `tests/plus_reference.py` for one noun at a time. Scores lie on
`Phrases.regions`, and z (M, size) has a vector for each phrase.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from nmtree.config import ModelConfig
from nmtree.models.batch import Batch
from nmtree.models.inputs import RegionEncoder, Sizes
from nmtree.models.nmtree import choose
from nmtree.models.output import SUM, Internals, Output
from nmtree.plus import modules, side_loss
from nmtree.plus.evidence import CLOSE_UP, FOUND, KINDS_OF_SMALL
from nmtree.plus.geometry import Geometry
from nmtree.plus.phrases import Phrases
from nmtree.plus.reader import Reader

DOT_UNIT = 4.0  # a product of two long vectors is divided by it, to start out small
LEAST_MATCH = 1e-4  # so that a wrong category costs much, but can be overruled
CATEGORY_WEIGHT = 1.5  # of its log-probability, which must outweigh a liking for large things
APPOSITION_WEIGHT = 0.5  # "man, red shirt" describes one thing twice, the second time loosely
NEARLY_ALL = 0.999  # of a context's probability, which keeps the logarithm of the rest finite
FLAG_GAIN = 4.0  # on a yes or no that stands beside a whole vector, so that it is heard
CERTAIN = 20.0  # a logit that no Gumbel noise overturns
_FLAGS_OF_WHOLE = 3


class NMTreePlus(nn.Module):
    needs_float32 = True  # ranks tell boxes a few pixels apart

    def __init__(self, sizes: Sizes, config: ModelConfig) -> None:
        super().__init__()
        self.config, self.category_count = config, sizes.categories
        self.regions = RegionEncoder(modules.without_photo_features(sizes), config)
        self.reader = Reader(sizes.words, config)
        size = self.reader.size
        self.region_keys = nn.Linear(self.regions.size, size)
        self.single, self.root_prior = nn.Linear(size, size), nn.Linear(size, size)
        self.category = nn.Linear(size, max(1, sizes.categories))  # 0 is none, and fits any region
        self.assembler = nn.Sequential(nn.Linear(2 * size + 1, size), nn.GELU(), nn.Linear(size, 2))
        self.comp = modules.Relate(size, config.pair_size, config.depth)
        self.exclusion = nn.Parameter(torch.tensor(1.0))
        self.membership, self.negation = modules.Membership(size), modules.Not()
        self.count = modules.Count(size) if config.counting else None
        self.appearance = self.appearance_of_whole = None
        if config.appearance == "phrases":
            self.appearance = modules.EvidenceScore(size, config.closer_look)
        if config.appearance != "none":
            size += _FLAGS_OF_WHOLE
            self.appearance_of_whole = modules.EvidenceScore(size, config.closer_look)

    def forward(self, batch: Batch, trace: bool = False, flip: Tensor | None = None) -> Output:
        """`flip` (N,) marks nodes that take the other of Sum and Comp than the one assembled."""
        phrases, x = Phrases(batch), self.regions(batch)
        regions, geometry = phrases.regions, Geometry(phrases, x.dtype, self.config.depth)
        projected = self.comp.geometry(geometry.features)
        e, h, z = self.reader(phrases)
        names = self.category(z)
        logits, inner = self._assembly_logits(z, names, phrases), batch.send(phrases.inner)
        chosen = choose(logits[inner], self.config.temperature, self.training)
        if flip is not None:
            chosen = (1 - chosen).where(flip[phrases.heads[phrases.inner]], chosen)
        is_comp = z.new_zeros(len(z)).index_copy(0, inner, chosen.to(z.dtype))

        # Step 1. The category and the prior are no part of `single`, which decides the members.
        keys, match = self.region_keys(x), self._match(names, phrases)
        category = (match + LEAST_MATCH).log()
        of_category = phrases.less_best(category)[phrases.at_noun]
        passed = members = zeros = torch.zeros_like(match)
        looks = (
            self.appearance.terms(z, batch, phrases.evidence, regions) if self.appearance else {}
        )
        appearance = sum(looks.values(), zeros)
        single = regions.dot(self.single(z), keys) / DOT_UNIT + appearance
        prior = regions.dot(self.root_prior(z), keys) / DOT_UNIT * self._share_of_prior(phrases)
        fixed = CATEGORY_WEIGHT * category + prior

        def behind(scores: Tensor, log_members: Tensor) -> Tensor:
            return scores - regions.by_row(regions.max(scores + log_members))

        # A round computes all phrases, and keeps those of its depth. Only they pay for pairs.
        is_negated, comp = phrases.each(phrases.is_negated), regions.by_row(is_comp)
        for depth in np.unique(phrases.depth)[::-1]:
            here = phrases.depth == depth
            # Step 2. "Between A and B" has both as its context.
            log_each = regions.log_softmax(passed)
            summed = phrases.from_below(log_each, phrases.is_object)
            beta = phrases.from_below(log_each.exp(), phrases.is_object)
            beta = beta / phrases.each(phrases.object_count.clip(1))
            links = geometry.pairs(here & (phrases.object_count > 0))
            related = sum((self.comp(z, projected, beta, pairs) for pairs in links), zeros)
            further = phrases.from_below(passed, phrases.is_apposition)
            scores = single + summed.lerp(related, comp) + APPOSITION_WEIGHT * further
            beta = beta * comp
            # A context is not what it is the context of, even where the link is negated.
            no_context = (1 - NEARLY_ALL * beta).log()

            # Step 3
            passing = self.membership(z, behind(scores, of_category + no_context), regions)
            log_members = of_category + phrases.over_clause(passing * ~is_negated)

            # Step 4. What is denied may itself be a rank: "not the leftmost".
            if (denied := here & phrases.is_negated).any():
                fits = scores + self._count(z, log_members, beta, geometry, denied)
                among = phrases.less_best(log_members) + no_context
                scores = self.negation(behind(fits, among)).where(is_negated, scores)
                log_members = log_members + phrases.over_clause(scores * is_negated).clamp_max(0)

            # Step 5. The best member counts as a whole one.
            log_members = phrases.less_best(log_members)
            scores = scores + self._count(z, log_members, beta, geometry, here & ~denied)

            scores = scores + self.exclusion * no_context + fixed
            is_noun_here = phrases.each(here & phrases.is_noun)
            passed = scores.where(phrases.each(here), passed)
            passed = phrases.over_clause(scores).where(is_noun_here, passed)
            members = log_members.exp().where(is_noun_here, members)

        whole, terms, of_roots = zeros, {}, len(batch.candidates.rows)
        if self.appearance_of_whole:
            terms["whole"] = self.appearance_of_whole(self._summary(z, is_comp, phrases), batch)
            whole = pad(terms["whole"], (0, len(passed) - of_roots))
        passed = passed + whole
        output = Output(passed[:of_roots])
        if self.training and self.config.context_loss:
            loss = side_loss.contexts(phrases, passed) + side_loss.assembly(phrases, logits)
            loss += side_loss.unevenness(
                phrases, single + prior + whole, CATEGORY_WEIGHT * category
            )
            if self.category_count:
                loss += side_loss.naming(phrases, names)
            output.side_loss = self.config.context_loss * loss / len(batch)
        if trace:
            # A phrase's head has its scores, and its other words add none of their own.
            at_heads = batch.send(batch.node_regions.entries(phrases.heads))
            by_phrase = {"single": single + fixed, "scores": passed, "context": beta}
            by_phrase |= {"appearance": appearance, "members": members}
            by_phrase["close_up"] = looks.get(CLOSE_UP, zeros)
            blank, module = z.new_zeros(len(batch.node_regions.rows)), z.new_zeros(len(e))
            by_node: dict = {
                name: blank.index_copy(0, at_heads, own) for name, own in by_phrase.items()
            }
            module[phrases.heads[phrases.inner]] = SUM + chosen
            belief = self._top_down(z, comp, passed, projected, geometry)
            by_node["belief"] = belief[regions.entries(phrases.of_node)]
            output.internals = Internals(
                x, e, h, z[phrases.of_node], module, terms=terms, **by_node
            )
        return output

    def _assembly_logits(self, z: Tensor, names: Tensor, phrases: Phrases) -> Tensor:
        """(M, 2): Sum or Comp, from a link, its objects, and whether they name a category."""
        send, names_one = phrases.batch.send, 1 - names.detach().softmax(1)[:, :1]
        objects = torch.cat([z, FLAG_GAIN * names_one], 1) * send(phrases.is_object)[:, None]
        below = torch.zeros_like(objects).index_add(0, send(phrases.parent), objects)
        logits = self.assembler(torch.cat([z, below], 1))
        surely_sum, surely_comp = CERTAIN * torch.eye(2).to(logits)
        # An object that has regions of its own is a context.
        is_above_found = np.bincount(phrases.parent, phrases.has_own_regions, len(z)) > 0
        logits = surely_comp.where(send(is_above_found)[:, None], logits)
        # In "the animal that is a cat" there is no second thing.
        return surely_sum.where(send(phrases.equates)[:, None], logits)

    def _match(self, names: Tensor, phrases: Phrases) -> Tensor:
        """sum_c p(the noun names c) p(the region is c). A link matches any region."""
        if not self.category_count:
            return names.new_ones(len(phrases.regions.rows))
        categories = self.regions.read_categories(phrases.batch).to(names.dtype)
        match = phrases.regions.dot(names.softmax(1), pad(categories[:, 1:], (1, 0), value=1))
        if phrases.has_own_regions.any():
            match = match.where(
                phrases.each(~phrases.has_own_regions), phrases.evidence(FOUND)[:, 0]
            )
        return match.where(phrases.each(phrases.is_noun), 1)

    def _share_of_prior(self, phrases: Phrases) -> Tensor:
        """What people refer to tends to be large and central; what they relate it to need not be.

        Whoever needs many phrases does not mean the obvious thing. In training, the prior takes all
        of RefCOCO's liking for large things, and is off for targets that were drawn evenly. So no
        other term has a reason to learn that liking.
        """
        batch, enough = phrases.batch, self.config.prior_phrases
        share = phrases.is_root.astype(np.float32)
        if enough and self.training:
            share[: len(batch)] = ~np.isin(phrases.kinds, KINDS_OF_SMALL)
        elif enough:
            share[: len(batch)] = np.minimum(enough / np.bincount(batch.owner[phrases.heads]), 1)
        return phrases.each(share)

    def _count(
        self, z: Tensor, log_members: Tensor, beta: Tensor, geometry: Geometry, chosen: np.ndarray
    ) -> Tensor:
        members = log_members.exp() * (1 - beta)  # a context is no member of its own subject
        scores, wanted = torch.zeros_like(beta), geometry.phrases.batch.send(geometry.phrases.rank)
        if self.count is None:
            return scores
        for pairs in geometry.pairs(chosen):
            own, ranks = pairs.phrases, pairs.ranks(members, beta)
            counted = self.count(z[own], wanted[own], members[pairs.entries], ranks, pairs.regions)
            scores = scores + pairs.among_all(counted)
        return scores

    def _summary(self, z: Tensor, is_comp: Tensor, phrases: Phrases) -> Tensor:
        """Of each expression. A negation or a Comp can tell against trusting the whole's looks."""
        batch = phrases.batch
        flags = [batch.send(phrases.is_negated), is_comp.detach(), torch.ones_like(is_comp)]
        both = torch.cat([z, torch.stack(flags, 1)], 1)
        owner = batch.send(batch.owner[phrases.heads])
        sums = both.new_zeros(len(batch), both.shape[1]).index_add(0, owner, both)
        total, flagged = sums.tensor_split([-_FLAGS_OF_WHOLE], 1)
        return torch.cat([total / flagged[:, -1:], FLAG_GAIN * flagged.clamp_max(1)], 1)

    def _top_down(
        self, z: Tensor, is_comp: Tensor, passed: Tensor, projected: Tensor, geometry: Geometry
    ) -> Tensor:
        """Which region each phrase stands for, given the whole expression.

        A link, and the object of a Sum, stand for their noun's region. A Comp holds p(j | i), so
        its object gets the context that the answer relies on; under a negation, its own best.
        """
        phrases = geometry.phrases
        belief = bottom_up = phrases.regions.softmax(passed)
        for depth in np.unique(phrases.depth)[1:]:
            here, subject = phrases.depth == depth, belief[phrases.at_noun][phrases.at_parent]
            context = bottom_up * phrases.each(phrases.is_negated[phrases.parent])
            for pairs in geometry.pairs(here & ~phrases.is_negated[phrases.parent]):
                given_i = pairs.i_j.softmax(
                    self.comp.joint(z[phrases.parent], projected, passed, pairs)
                )
                context += pairs.i_j.sum_columns(given_i * pairs.i_j.by_row(subject[pairs.entries]))
            belief = subject.lerp(context, is_comp[phrases.at_parent]).where(
                phrases.each(here), belief
            )
        return belief[phrases.at_noun]
