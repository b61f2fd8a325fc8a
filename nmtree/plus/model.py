"""NMTree+: one differentiable pass over a tree of nouns and links, from the deepest noun up.

For a noun, with all scores over the regions of its image:

1. Its own words score each region, by category, geometry and appearance (Single).
2. So do the words of each link. A link with an object adds the object's scores as they are (Sum:
   "in a red shirt"), or takes them as a context to relate each region to (Comp: "left of a dog").
3. The regions that pass the noun and all its links are its members.
4. A negated link becomes a penalty on the members that fit it (Not).
5. Each phrase scores a region's rank among the members that are left (Count).

The noun passes up the sum of all these. At the root, that is the answer. This file does so for
all nouns of one depth at once, and `tests/plus_reference.py` for one noun at a time.
"""

import numpy as np
import torch
from torch import Tensor, nn

from nmtree.config import ModelConfig
from nmtree.data.names import KINDS_OF_SMALL
from nmtree.models.batch import Batch
from nmtree.models.inputs import RegionEncoder, Sizes
from nmtree.models.nmtree import choose
from nmtree.models.output import Output
from nmtree.plus import side_loss
from nmtree.plus.appearance import Appearance, by_source, without_photo_features
from nmtree.plus.evidence import CLOSE_UP, SOURCES
from nmtree.plus.geometry import Geometry
from nmtree.plus.modules import Category, Count, Membership, Not, Prefer, Relate
from nmtree.plus.phrases import FOUND, Group, Phrases
from nmtree.plus.reader import Reader
from nmtree.plus.state import Clauses, Pass
from nmtree.plus.top_down import internals_of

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
        self.regions = RegionEncoder(without_photo_features(sizes), config)
        self.reader = Reader(sizes.words, config)
        size = self.reader.size
        self.region_keys = nn.Linear(self.regions.size, size)
        self.single, self.root_prior = Prefer(size, size), Prefer(size, size)
        self.category = Category(size, max(1, sizes.categories))
        self.assembler = nn.Sequential(nn.Linear(2 * size + 1, size), nn.GELU(), nn.Linear(size, 2))
        self.comp = Relate(size, config.pair_size, config.depth)
        self.exclusion = nn.Parameter(torch.tensor(1.0))
        self.membership, self.negation = Membership(size), Not()
        self.count = Count(size) if config.counting else None
        self.appearance = self.appearance_of_whole = None
        if config.appearance == "phrases":
            self.appearance = Appearance(size, config.closer_look)
        if config.appearance != "none":
            self.appearance_of_whole = Appearance(size + _FLAGS_OF_WHOLE, config.closer_look)

    def forward(self, batch: Batch, trace: bool = False, flip: Tensor | None = None) -> Output:
        """`flip` (N,) marks nodes that take the other of Sum and Comp than the one assembled."""
        phrases, x = Phrases(batch), self.regions(batch)
        e, h, z = self.reader(phrases)
        logits = self._assembly_logits(z, phrases)
        is_comp = choose(logits, self.config.temperature, self.training)
        if flip is not None:
            is_comp = (1 - is_comp).where(flip[phrases.heads[phrases.inner]], is_comp)
        state = self._score_words(phrases, z, x, is_comp)
        for depth in reversed(range(phrases.depth.max() + 1)):
            clauses = Clauses.at(depth, state)
            self._add_objects(state, clauses)
            self._find_members(state, clauses)
            self._negate(state, clauses)
            self._rank(state, clauses)
            self._pass_up(state, clauses)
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

    def _assembly_logits(self, z: Tensor, phrases: Phrases) -> Tensor:
        """(inner, 2): Sum or Comp, from the link, its objects, and whether they name a category."""
        send, objects = phrases.batch.send, np.flatnonzero(phrases.is_object)
        names_one = 1 - self.category.logits(z).detach().softmax(1)[:, :1]
        own = torch.cat([z, FLAG_GAIN * names_one], dim=1)
        links = send(phrases.parent[objects])
        below = torch.zeros_like(own).index_add(0, links, own[send(objects)])
        logits = self.assembler(torch.cat([z, below], dim=1)[send(phrases.inner)])
        surely_sum, surely_comp = CERTAIN * torch.eye(2).to(logits)
        # An object that has regions of its own is a context.
        above_found = phrases.parent[phrases.has_own_regions & phrases.is_object]
        logits = surely_comp.where(send(np.isin(phrases.inner, above_found))[:, None], logits)
        # In "the animal that is a cat" there is no second thing.
        return surely_sum.where(send(phrases.equates[phrases.inner])[:, None], logits)

    def _match(self, z: Tensor, phrases: Phrases) -> Tensor:
        """The probability that a region is of a noun's category. A link matches any region."""
        regions, send = phrases.regions, phrases.batch.send
        if not self.category_count:
            return z.new_ones(len(regions.columns))
        categories = self.regions.read_categories(phrases.batch).to(z.dtype)
        is_noun = regions.by_row(send(phrases.is_noun))
        match = self.category(z, categories, regions).where(is_noun, 1.0)
        if not phrases.has_own_regions.any():
            return match
        found = phrases.evidence(FOUND)[:, 0].to(match.dtype)
        return found.where(regions.by_row(send(phrases.has_own_regions)), match)

    def _looks(self, z: Tensor, phrases: Phrases) -> dict[str, Tensor]:
        """What each source of evidence adds."""
        if self.appearance is None:
            return {}
        evidence = by_source(phrases.batch, phrases.evidence)
        for name in {source.name for source in SOURCES if source.less_its_noun} & set(evidence):
            evidence[name] -= phrases.evidence_of_nouns(name)
        return self.appearance.terms(z, evidence, phrases.regions)

    def _share_of_prior(self, phrases: Phrases) -> Tensor:
        """(B,). Whoever needs many phrases does not mean the obvious thing.

        In training, the prior takes all of RefCOCO's liking for large things, and is off for
        targets that were drawn evenly. So no other term has a reason to learn that liking.
        """
        batch, enough = phrases.batch, self.config.prior_phrases
        share = np.ones(len(batch), np.float32)
        if enough and self.training:
            share[np.isin(batch.data.kind[batch.expressions], KINDS_OF_SMALL)] = 0
        elif enough:
            share *= np.minimum(enough / np.bincount(batch.owner[phrases.heads]), 1)
        return batch.send(share)

    def _score_words(self, phrases: Phrases, z: Tensor, x: Tensor, is_comp: Tensor) -> Pass:
        """Step 1, and all else that does not wait for the nouns below."""
        batch, keys = phrases.batch, self.region_keys(x)
        match, looks = self._match(z, phrases), self._looks(z, phrases)
        # What people refer to tends to be large and central; what they relate it to need not be.
        prior = self.root_prior(z[: len(batch)], keys, batch.candidates)
        prior = prior * batch.candidates.by_row(self._share_of_prior(phrases).to(prior.dtype))
        geometry, zeros = Geometry(batch, x.dtype, self.config.depth), torch.zeros_like(match)
        inner, appearance = batch.send(phrases.inner), sum(looks.values(), zeros)
        return Pass(
            phrases=phrases,
            geometry=geometry,
            z=z,
            projected=self.comp.geometry(geometry.features),
            is_comp=z.new_zeros(len(z)).index_copy(0, inner, is_comp.to(z.dtype)),
            match=match,
            category=CATEGORY_WEIGHT * (match + LEAST_MATCH).log(),
            prior=nn.functional.pad(prior, (0, len(match) - len(prior))),
            single=self.single(z, keys, phrases.regions) + appearance,
            appearance=appearance,
            close_up=looks.get(CLOSE_UP, zeros),
            passed=zeros,
            beta=zeros,
            members=zeros,
        )

    def _compose(self, state: Pass, links: Group, depth: int) -> tuple[Tensor, Tensor]:
        """What the links' objects add to them, and the contexts of those that are Comp."""
        phrases, regions = state.phrases, links.regions
        objects = phrases.group(phrases.is_object & (phrases.depth == depth + 1))
        at_links = phrases.places(phrases.parent[objects.phrases], links)
        log_each = objects.regions.log_softmax(state.of(state.passed, objects.phrases))
        zeros = state.z.new_zeros(len(regions.columns))
        summed = zeros.index_add(0, at_links, log_each)
        counts = regions.by_row(phrases.batch.send(phrases.object_count[links.phrases]))
        beta = zeros.index_add(0, at_links, log_each.exp()) / counts  # "between A and B" has both

        z = state.rows(state.z, links.phrases)
        related = self.comp(z, state.projected, beta, state.geometry, regions)
        is_comp = regions.by_row(state.rows(state.is_comp, links.phrases))
        return torch.lerp(summed, related, is_comp), beta * is_comp

    def _add_objects(self, state: Pass, clauses: Clauses) -> None:
        """Step 2."""
        phrases, depth = state.phrases, clauses.depth
        if (has_objects := (phrases.depth == depth) & (phrases.object_count > 0)).any():
            links = phrases.group(has_objects)
            added, contexts = self._compose(state, links, depth)
            at = phrases.places(links.phrases, clauses.all)
            clauses.scores = clauses.scores.index_add(0, at, added)
            clauses.beta = clauses.beta.index_add(0, at, contexts)
        is_apposition = phrases.is_noun & ~phrases.is_object & (phrases.depth == depth + 1)
        if len(further := np.flatnonzero(is_apposition)):
            at = phrases.places(phrases.parent[further], clauses.all)
            added = APPOSITION_WEIGHT * state.of(state.passed, further)
            clauses.scores = clauses.scores.index_add(0, at, added)
        # A context is not what it is the context of, even where the link is negated.
        clauses.no_context = (1 - NEARLY_ALL * clauses.beta).log()

    def _find_members(self, state: Pass, clauses: Clauses) -> None:
        """Step 3."""
        nouns, z = clauses.nouns, state.rows(state.z, clauses.all.phrases)
        match = state.of(state.match, nouns.phrases) + LEAST_MATCH
        of_category = (match / nouns.regions.by_row(nouns.regions.max(match))).log()
        among = of_category[clauses.at_noun] + clauses.no_context
        passing = self.membership(z, clauses.scores, among, clauses.all.regions)
        clauses.log_members = of_category + clauses.by_noun(passing * ~clauses.is_negated)

    def _negate(self, state: Pass, clauses: Clauses) -> None:
        """Step 4. What is denied may itself be a rank: "not the leftmost"."""
        phrases = state.phrases
        if not (is_negated := (phrases.depth == clauses.depth) & phrases.is_negated).any():
            return
        links = phrases.group(is_negated)
        at, regions = phrases.places(links.phrases, clauses.all), links.regions
        among = clauses.log_members[clauses.at_noun[at]]
        fits = clauses.scores[at] + self._count(state, links, among, clauses.beta[at])
        among = among - regions.by_row(regions.max(among)) + clauses.no_context[at]
        penalty = self.negation(state.rows(state.z, links.phrases), fits, among, regions)
        clauses.scores = clauses.scores.index_copy(0, at, penalty.to(fits.dtype))
        denied = clauses.by_noun(clauses.scores * clauses.is_negated).clamp_max(0)
        clauses.log_members = clauses.log_members + denied

    def _rank(self, state: Pass, clauses: Clauses) -> None:
        """Step 5. The best member counts as a whole one."""
        regions, log_members = clauses.nouns.regions, clauses.log_members
        clauses.log_members = log_members - regions.by_row(regions.max(log_members))
        counted = self._count(
            state, clauses.all, clauses.log_members[clauses.at_noun], clauses.beta
        )
        clauses.scores = clauses.scores + counted * ~clauses.is_negated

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

    def _pass_up(self, state: Pass, clauses: Clauses) -> None:
        own, nouns = clauses.all.phrases, state.phrases.entries(clauses.nouns.phrases)
        scores = clauses.scores + self.exclusion * clauses.no_context
        scores = scores + state.of(state.category + state.prior, own)
        entries = state.phrases.entries(own)
        state.passed = state.passed.index_copy(0, entries, scores)
        state.passed = state.passed.index_copy(0, nouns, clauses.by_noun(scores))
        state.beta = state.beta.index_copy(0, entries, clauses.beta)
        state.members = state.members.index_copy(0, nouns, clauses.log_members.detach().exp())

    def _whole(self, state: Pass) -> Tensor:
        """The whole expression's appearance. A negation or a Comp can tell against trusting it."""
        assert self.appearance_of_whole is not None
        phrases, batch = state.phrases, state.phrases.batch
        owner = batch.send(batch.owner[phrases.heads])

        def total(values: Tensor) -> Tensor:
            zeros = state.z.new_zeros(len(batch), *values.shape[1:])
            return zeros.index_add(0, owner, values.to(zeros.dtype))

        mean = total(state.z) / total(torch.ones_like(state.is_comp))[:, None]
        has_negation = total(batch.send(phrases.is_negated)).clamp_max(1)
        has_comp = total(state.is_comp.detach()).clamp_max(1)
        flags = torch.stack([has_negation, has_comp, torch.ones_like(has_comp)], dim=1)
        summary = torch.cat([mean, FLAG_GAIN * flags], dim=1)
        return self.appearance_of_whole(
            summary, by_source(batch, batch.whole_evidence), batch.candidates
        )
