"""NMTree+: one differentiable pass over a tree of nouns and links, from the deepest noun up.

For a noun, with all scores over the regions of its image:

1. Its own words score each region, by category, geometry and appearance (Single).
2. So do the words of each link. A link with an object adds the object's scores as they are (Sum:
   "in a red shirt"), or takes them as a context to relate each region to (Comp: "left of a dog").
3. The regions that pass the noun and all its links are its members.
4. A negated link becomes a penalty on the members that fit it (Not).
5. Each phrase scores a region's rank among the members that are left (Count).

The noun passes up the sum of all these. At the root, that is the answer.
"""

import numpy as np
import torch
from torch import Tensor, nn

from nmtree.config import ModelConfig
from nmtree.models.assembler import choose
from nmtree.models.batch import Batch
from nmtree.models.inputs import RegionEncoder, Sizes
from nmtree.models.output import Output
from nmtree.plus import side_loss
from nmtree.plus.geometry import Geometry
from nmtree.plus.modules import (
    Appearance,
    Count,
    Membership,
    Not,
    Relate,
    relative,
    without_photo_features,
)
from nmtree.plus.phrases import Group, Phrases, evidence_on
from nmtree.plus.reader import Reader
from nmtree.plus.state import Pass
from nmtree.plus.top_down import internals_of

_LEAST_MATCH = 1e-4  # so that a wrong category costs much, but can be overruled
_CERTAIN = 20.0  # a logit that no Gumbel noise overturns


class NMTreePlus(nn.Module):
    needs_float32 = True  # ranks tell boxes a few pixels apart

    def __init__(self, sizes: Sizes, config: ModelConfig) -> None:
        super().__init__()
        self.config, self.category_count = config, sizes.categories
        self.regions = RegionEncoder(without_photo_features(sizes), config)
        self.reader = Reader(sizes.words, config)
        size = self.reader.size
        self.region_keys = nn.Linear(self.regions.size, size)
        self.single, self.root_prior = nn.Linear(size, size), nn.Linear(size, size)
        self.category = nn.Linear(size, max(1, sizes.categories))  # place 0: it names none
        self.assembler = nn.Sequential(nn.Linear(2 * size + 1, size), nn.GELU(), nn.Linear(size, 2))
        self.comp = Relate(size, config.pair_size)
        self.exclusion = nn.Parameter(torch.tensor(1.0))
        self.membership, self.negation = Membership(size), Not()
        self.count = Count(size) if config.counting else None
        self.appearance = Appearance(size) if config.appearance == "phrases" else None
        self.appearance_of_whole = Appearance(size + 3) if config.appearance != "none" else None

    def _match(self, z: Tensor, phrases: Phrases) -> Tensor:
        """sum_c p(the noun names c) p(the region is c). A link matches any region."""
        if not self.category_count:
            return z.new_ones(len(phrases.regions.columns))
        names = self.category(z).softmax(1)
        categories = self.regions.read_categories(phrases.batch).to(z.dtype)
        fits = torch.cat([torch.ones_like(categories[:, :1]), categories[:, 1:]], dim=1)
        is_noun = phrases.regions.by_row(phrases.batch.send(phrases.is_noun))
        match = phrases.regions.dot(names, fits).where(is_noun, 1.0)
        if (found := phrases.batch.data.phrases.found) is None:
            return match
        own = phrases.batch.send(found[phrases.nodes])
        return own.flatten().to(match.dtype).where(phrases.regions.by_row(own.any(1)), match)

    def _assembly_logits(self, z: Tensor, phrases: Phrases) -> Tensor:
        """(inner, 2): Sum or Comp, from the link, its objects, and whether they name a category."""
        send, objects = phrases.batch.send, np.flatnonzero(phrases.is_object)
        names_one = 1 - self.category(z).detach().softmax(1)[:, :1]
        own = torch.cat([z, 4 * names_one], dim=1)
        below = torch.zeros_like(own).index_add(
            0, send(phrases.parent[objects]), own[send(objects)]
        )
        logits = self.assembler(torch.cat([z, below], dim=1)[send(phrases.inner)])
        data, certain = phrases.batch.data.phrases, _CERTAIN * torch.eye(2).to(logits)
        if data.found is not None:  # an object that has regions of its own is a context
            above_found = phrases.parent[data.found[phrases.nodes].any(1) & phrases.is_object]
            logits = certain[1].where(send(np.isin(phrases.inner, above_found))[:, None], logits)
        # In "the animal that is a cat" there is no second thing.
        return certain[0].where(send(data.equates[phrases.nodes[phrases.inner]])[:, None], logits)

    def _start(self, phrases: Phrases, z: Tensor, x: Tensor, is_comp: Tensor) -> Pass:
        """Step 1, and all else that does not wait for the nouns below."""
        batch, regions, keys = phrases.batch, phrases.regions, self.region_keys(x)
        match = self._match(z, phrases)
        # What people refer to tends to be large and central; what they relate it to need not be.
        prior = batch.candidates.dot(self.root_prior(z[: len(batch)]), keys) / 4
        prior = nn.functional.pad(prior, (0, len(match) - len(prior)))
        appearance = torch.zeros_like(match)
        if self.appearance:
            appearance = self.appearance(z, phrases.evidence(), regions)
        geometry, zeros = Geometry(batch, x.dtype), torch.zeros_like(match)
        return Pass(
            phrases=phrases,
            geometry=geometry,
            z=z,
            projected=self.comp.geometry(geometry.features),
            is_comp=z.new_zeros(len(z)).index_copy(
                0, batch.send(phrases.inner), is_comp.to(z.dtype)
            ),
            match=match,
            category=1.5 * (match + _LEAST_MATCH).log(),
            prior=prior,
            single=regions.dot(self.single(z), keys) / 4 + appearance,
            appearance=appearance,
            passed=zeros,
            beta=zeros,
            members=zeros,
        )

    def _compose(self, state: Pass, links: Group, depth: int) -> tuple[Tensor, Tensor]:
        """Step 2: what the links' objects add to them, and the contexts of those that are Comp."""
        phrases, regions, batch = state.phrases, links.regions, state.phrases.batch
        objects = phrases.group(phrases.is_object & (phrases.depth == depth + 1))
        at_links = phrases.places(phrases.parent[objects.phrases], links)
        scores, zeros = (
            state.of(state.passed, objects.phrases),
            state.z.new_zeros(len(regions.columns)),
        )
        log_each = objects.regions.log_softmax(scores)
        summed = zeros.index_add(0, at_links, log_each)
        counts = regions.by_row(batch.send(phrases.object_count[links.phrases]))
        beta = zeros.index_add(0, at_links, log_each.exp()) / counts  # "between A and B" has both

        z = state.rows(state.z, links.phrases)
        related = self.comp(z, state.projected, beta, state.geometry, regions)
        is_comp = regions.by_row(state.rows(state.is_comp, links.phrases))
        return torch.lerp(summed, related, is_comp), beta * is_comp

    def _count(self, state: Pass, group: Group, log_members: Tensor, beta: Tensor) -> Tensor:
        if self.count is None:
            return torch.zeros_like(beta)
        phrases, geometry, regions = state.phrases, state.geometry, group.regions
        members = log_members.exp() * (1 - beta)  # a context is no member of its own subject
        # Without a context, all are equally close.
        by_distance = ((regions.by_row(regions.sum(members)) - members) / 2)[:, None].repeat(1, 2)
        if len(own := np.intersect1d(group.phrases, phrases.inner)):
            at, links = phrases.places(own, group), phrases.batch.with_regions(phrases.heads[own])
            closer = geometry.ranks_by_distance(members[at], beta[at], links)
            by_distance = by_distance.index_copy(0, at, closer)
        ranks = torch.cat([geometry.ranks(members, regions), by_distance], dim=1)
        wanted = phrases.batch.send(phrases.rank[group.phrases])
        return self.count(state.rows(state.z, group.phrases), wanted, members, ranks, regions)

    def _clauses(self, state: Pass, depth: int) -> None:
        """Steps 2 to 5, for the nouns at one depth and their links."""
        phrases, send = state.phrases, state.phrases.batch.send
        here = phrases.depth == depth
        group, nouns = phrases.group(here), phrases.group(here & phrases.is_noun)
        regions, at_noun = group.regions, phrases.places(phrases.noun[group.phrases], nouns)
        scores, beta = state.of(state.single, group.phrases), state.of(state.beta, group.phrases)
        if (inner := here & (phrases.object_count > 0)).any():
            links = phrases.group(inner)
            at, (added, contexts) = (
                phrases.places(links.phrases, group),
                self._compose(state, links, depth),
            )
            scores, beta = scores.index_add(0, at, added), beta.index_add(0, at, contexts)
        appositions = phrases.is_noun & ~phrases.is_object & (phrases.depth == depth + 1)
        if len(further := np.flatnonzero(appositions)):  # "man, red shirt"
            at = phrases.places(phrases.parent[further], group)
            scores = scores.index_add(0, at, state.of(state.passed, further) / 2)

        def by_noun(values: Tensor) -> Tensor:
            return values.new_zeros(len(nouns.regions.columns)).index_add(0, at_noun, values)

        # A context is not what it is the context of, even where the link is negated.
        excluded = (1 - 0.999 * beta).log()
        match = state.of(state.match, nouns.phrases) + _LEAST_MATCH
        of_category = (match / nouns.regions.by_row(nouns.regions.max(match))).log()
        below_best = relative(scores, of_category[at_noun] + excluded, regions)
        is_negated = regions.by_row(send(phrases.is_negated[group.phrases]))
        passing = self.membership(state.rows(state.z, group.phrases), below_best, regions)
        log_members = of_category + by_noun(passing * ~is_negated)
        if phrases.is_negated[group.phrases].any():
            negated = phrases.group(here & phrases.is_negated)
            at = phrases.places(negated.phrases, group)
            among = log_members[at_noun[at]]
            fits = scores[at] + self._count(state, negated, among, beta[at])
            among = among - negated.regions.by_row(negated.regions.max(among)) + excluded[at]
            penalty = self.negation(relative(fits, among, negated.regions))
            scores = scores.index_copy(0, at, penalty.to(scores.dtype))
            log_members = log_members + by_noun(scores * is_negated).clamp_max(0)
        log_members = log_members - nouns.regions.by_row(nouns.regions.max(log_members))
        scores = scores + self._count(state, group, log_members[at_noun], beta) * ~is_negated
        scores = scores + self.exclusion * excluded
        scores = scores + state.of(state.category + state.prior, group.phrases)

        of_nouns, of_group = phrases.entries(nouns.phrases), phrases.entries(group.phrases)
        state.passed = state.passed.index_copy(0, of_group, scores).index_copy(
            0, of_nouns, by_noun(scores)
        )
        state.beta = state.beta.index_copy(0, of_group, beta)
        state.members = state.members.index_copy(0, of_nouns, log_members.detach().exp())

    def _whole(self, state: Pass) -> Tensor:
        """The whole expression's appearance. A negation or a Comp can tell against trusting it."""
        assert self.appearance_of_whole is not None
        phrases, batch = state.phrases, state.phrases.batch
        owner = batch.send(batch.owner[phrases.heads])
        negated = batch.send(phrases.is_negated).to(state.z.dtype)
        each = torch.cat(
            [state.z, torch.stack([negated, state.is_comp.detach(), 0 * negated + 1], 1)], 1
        )
        total = each.new_zeros(len(batch), each.shape[1]).index_add(0, owner, each)
        summary = torch.cat([total[:, :-3] / total[:, -1:], 4 * total[:, -3:].clamp_max(1)], dim=1)
        starts = batch.data.phrases.whole_evidence[batch.expressions]
        return self.appearance_of_whole(
            summary, evidence_on(batch.candidates, starts, batch), batch.candidates
        )

    def forward(self, batch: Batch, trace: bool = False, flip: Tensor | None = None) -> Output:
        """`flip` (N,) marks nodes that take the other of Sum and Comp than the one assembled."""
        phrases, x = Phrases(batch), self.regions(batch)
        e, h, z = self.reader(phrases)
        logits = self._assembly_logits(z, phrases)
        is_comp = choose(logits, self.config.temperature, self.training)
        if flip is not None:
            is_comp = (1 - is_comp).where(flip[phrases.heads[phrases.inner]], is_comp)
        state = self._start(phrases, z, x, is_comp)
        for depth in reversed(range(phrases.depth.max() + 1)):
            self._clauses(state, depth)
        terms = {"whole": self._whole(state)} if self.appearance_of_whole else {}
        output = Output(sum(terms.values(), state.passed[: len(batch.candidates.columns)]))
        if self.training and self.config.context_loss:
            loss = side_loss.contexts(state) + side_loss.assembly(state, logits)
            loss = loss + side_loss.unevenness(state, terms.get("whole"))
            if self.category_count:
                loss = loss + side_loss.naming(state, self.category)
            output.side_loss = self.config.context_loss * loss / len(batch)
        if trace:
            output.internals = internals_of(self.comp, state, output.scores)
            output.internals.x, output.internals.e, output.internals.h = x, e, h
            output.internals.terms = terms
        return output
