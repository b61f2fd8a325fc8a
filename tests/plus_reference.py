"""NMTree+ read plainly: one expression, and one noun at a time. K regions, N words.

It borrows a model's parameters and constants, and none of its batched code. The tests hold the
batched path to it; nothing else runs it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, logsigmoid, softplus

from nmtree.models.batch import Batch
from nmtree.models.nmtree import gumbel_noise
from nmtree.plus import geometry, modules
from nmtree.plus import model as batched
from nmtree.plus import reader as role
from nmtree.plus.evidence import CLOSE_UP, FOUND, KINDS_OF_SMALL, SIMILARITY, SOURCES
from nmtree.plus.geometry import pair_geometry
from nmtree.plus.grammar import COPULAS, LINK_HEADS, NEGATION, NOUN_HEADS
from nmtree.plus.nouns import ordinal
from nmtree.plus.phrases import Phrases
from nmtree.plus.reader import PHRASE_SCALE, WORD_SHARE


@dataclass
class Sentence:
    """A list has an entry for each word. A phrase is known by the number of its head."""

    ids: list[int]
    words: list[str]
    labels: list[str]
    parents: list[int]
    evidence: dict[str, dict[int, Tensor]]  # by source, and by the heads that have any: (K, views)
    of_whole: dict[str, Tensor]
    is_drawn_evenly: bool = False  # its target, whatever the size

    def heads(self) -> list[int]:
        return [t for t, label in enumerate(self.labels) if label in NOUN_HEADS + LINK_HEADS]

    def is_noun(self, t: int) -> bool:
        return self.labels[t] in NOUN_HEADS

    def own_words(self, t: int) -> list[int]:
        below = (n for n, up in enumerate(self.parents) if up == t and n not in self.heads())
        return sorted([t, *below])

    def links(self, t: int) -> list[int]:
        return [n for n in self.heads() if self.parents[n] == t and not self.is_noun(n)]

    def nouns_below(self, t: int) -> list[int]:
        """A link's objects, or a noun's appositions."""
        return [n for n in self.heads() if self.parents[n] == t and self.is_noun(n)]

    def is_negated(self, t: int) -> bool:
        return sum(self.labels[n].startswith(NEGATION) for n in self.own_words(t)) % 2 == 1

    def clause(self, t: int) -> list[int]:
        """The words that are read with a phrase: its noun's and its links', or a negated link's."""
        if self.is_negated(t):
            return self.own_words(t)
        noun = t if self.is_noun(t) else self.parents[t]
        heard = [noun, *(link for link in self.links(noun) if not self.is_negated(link))]
        return sorted(n for head in heard for n in self.own_words(head))


def read(reader: Any, sentence: Sentence, t: int) -> Tensor:
    """A phrase's vector z."""

    def embed(n: int) -> Tensor:
        meaning = reader.project(reader.words.weight[sentence.ids[n]])
        if ordinal(sentence.words[n]):
            meaning = reader.roles.weight[role.ORDINAL]
        elif sentence.labels[n].startswith(NEGATION):
            meaning = reader.roles.weight[role.NEGATED]
        elif sentence.ids[n] == 0:
            meaning = reader.roles.weight[role.UNKNOWN]
        head = n if n in sentence.heads() else sentence.parents[n]
        own = role.OF_A_RELATION if sentence.nouns_below(head) else role.OF_A_LINK
        return meaning + reader.roles.weight[role.OF_A_NOUN if sentence.is_noun(head) else own]

    clause = sentence.clause(t)
    e = torch.stack([embed(n) for n in clause])
    h, own = reader.lstm(e)[0], [clause.index(n) for n in sentence.own_words(t)]
    pooled = reader.attend(h[own])[:, 0].softmax(0) @ (WORD_SHARE * e[own] + h[own])
    return PHRASE_SCALE * reader.norm(pooled + reader.mix(pooled))


class Picture:
    """One image's regions. A tensor of pairs is (K, K, ...), and holds how j lies from i."""

    def __init__(
        self, x: Tensor, categories: Tensor, boxes: Tensor, aspect: Tensor, depth: bool
    ) -> None:
        self.x, self.categories = x, categories
        true = (boxes + 1) / 2 * aspect.repeat(2)
        keys, centres = geometry.order_keys(true, aspect / 2), (true[:, :2] + true[:, 2:]) / 2
        self.before = ((keys[:, None] - keys) / geometry.TIE).sigmoid()
        offset = centres - centres[:, None]
        gap = (true[:, :2] - true[:, None, 2:]).maximum(true[:, None, :2] - true[:, 2:]).relu()
        self.distances = torch.stack([offset.norm(dim=2), gap.norm(dim=2)], 2)
        self.direction = offset / (self.distances[..., :1] + geometry.LEAST_LENGTH)
        relative = torch.stack([pair_geometry(box.expand_as(boxes), boxes) for box in boxes])
        side = (geometry.SIDE_SHARPNESS * relative[..., 4:6]).tanh()
        nearness = (-geometry.NEARNESS_DECAY * self.distances).exp()
        is_other = 1 - torch.eye(len(x)).to(x)[..., None]
        self.features = torch.cat([relative, side, self.direction, nearness, is_other], 2)
        if depth:
            cues = torch.stack([geometry.depth_cues(box.expand_as(true), true) for box in true])
            self.features = torch.cat([self.features, cues], 2)


def appearance(module: Any, z: Tensor, evidence: dict[str, Tensor]) -> Tensor:
    trust, terms, start = module.trust(z / modules.TRUST_UNIT), [], 0
    for number, (name, (views, _)) in enumerate(SOURCES.items()):
        shares = z.new_ones(1)
        if views > 1:
            shares, start = module.views[start : start + views].softmax(0), start + views
        if name in evidence and name not in module.unread:
            terms.append(trust[number] * evidence[name] @ shares)
    return torch.stack(terms).sum(0)


def comp(module: Any, z: Tensor, beta: Tensor, picture: Picture) -> Tensor:
    pair = module.geometry(picture.features) @ module.relation(z)  # (K, K)
    related = (pair.exp() @ (beta + modules.LEAST_CONTEXT)).log()
    length = ((beta @ picture.direction).square().sum(1) + modules.LEAST_SQUARED_LENGTH).sqrt()
    is_between = (modules.BETWEEN_SHARPNESS * (modules.BETWEEN_LENGTH - length)).sigmoid()
    softly, sharply = module.surrounded(z)
    return related + modules.BETWEEN_GAIN * (softly * (1 - length) + sharply * is_between)


def count(
    module: Any, z: Tensor, wanted: int, members: Tensor, beta: Tensor, picture: Picture
) -> Tensor:
    distance = beta @ picture.distances  # (K, 2), to the context; without one, all tie at zero
    closer = ((distance[:, None] - distance) / geometry.TIE).sigmoid()
    ranks = members @ torch.cat([picture.before, closer], 2) - members[:, None] / 2
    rivals = (members.sum() - members)[:, None]
    missed_by = (torch.cat([ranks, rivals - ranks], 1).clamp_min(0) - wanted).abs()
    is_wanted = modules.RANK_GAIN * (1 - missed_by).relu() * members[:, None]
    off_middle = modules.gap(2 * ranks, rivals) / (rivals + 1)
    scores = torch.cat([is_wanted, missed_by.log1p(), off_middle], 1) @ module.worth(z)
    average = members @ scores / (members.sum() + modules.LEAST_MEMBERS)
    return scores - (1 - members) * (scores - average).relu()


def passes(module: Any, z: Tensor, scores: Tensor, log_members: Tensor) -> Tensor:
    slope, slack = module.threshold(z)
    behind = (scores - (scores + log_members).amax()).clamp_max(0)
    return logsigmoid(softplus(slope) * behind + modules.SLACK_GAIN * slack)


def penalty(module: Any, scores: Tensor, log_members: Tensor) -> Tensor:
    behind = scores - (scores + log_members).amax()
    fits = (module.slope * behind + modules.SLACK_GAIN * module.slack).sigmoid()
    return -modules.PENALTY_GAIN * module.penalty * fits


def ground(model: Any, sentence: Sentence, picture: Picture, noise: Tensor | None = None) -> Tensor:
    """Scores (K,). With Gumbel `noise` (N, 2) the assembly is the one of training."""
    z = {t: read(model.reader, sentence, t) for t in sentence.heads()}
    keys, zeros = model.region_keys(picture.x), picture.x.new_zeros(len(picture.x))
    found, root = sentence.evidence.get(FOUND, {}), sentence.parents.index(-1)

    def prefer(module: Any, t: int) -> Tensor:
        return keys @ linear(z[t], module.weight, module.bias) / batched.DOT_UNIT

    def names(t: int) -> Tensor:
        return linear(z[t], model.category.weight, model.category.bias).softmax(0)

    def match(t: int) -> Tensor:
        if not (model.category_count and sentence.is_noun(t)):
            return zeros + 1
        return (
            found[t][:, 0] if t in found else names(t)[0] + picture.categories[:, 1:] @ names(t)[1:]
        )

    def single(t: int) -> Tensor:
        if model.appearance is None:
            return prefer(model.single, t)
        evidence = {}
        for name in SOURCES.keys() & sentence.evidence:
            own, nothing = sentence.evidence[name], zeros[:, None].expand(-1, SOURCES[name][0])
            evidence[name] = own.get(t, nothing)
            if name in (SIMILARITY, CLOSE_UP) and t in own and not sentence.is_noun(t):
                evidence[name] = own[t] - own.get(sentence.parents[t], nothing)
        return prefer(model.single, t) + appearance(model.appearance, z[t], evidence)

    def assemble(t: int) -> Tensor:
        """1 for Comp and 0 for Sum."""
        objects = sentence.nouns_below(t)
        below = [
            torch.cat([z[n], batched.FLAG_GAIN * (1 - names(n)[:1].detach())]) for n in objects
        ]
        logits = model.assembler(torch.cat([z[t], torch.stack(below).sum(0)]))
        if sentence.labels[t] in COPULAS:
            logits = logits.new_tensor([batched.CERTAIN, 0])
        elif any(n in found for n in objects):
            logits = logits.new_tensor([0, batched.CERTAIN])
        if noise is None:
            return logits.argmax().to(logits.dtype)
        soft = ((logits + noise[t]) / model.config.temperature).softmax(0)
        return soft.argmax() + soft[1] - soft[1].detach()

    def counted(t: int, log_members: Tensor, beta: Tensor) -> Tensor:
        if model.count is None:
            return zeros
        wanted = max(ordinal(sentence.words[n]) for n in sentence.clause(t))
        return count(model.count, z[t], wanted, log_members.exp() * (1 - beta), beta, picture)

    is_comp = {t: assemble(t) for t in z if not sentence.is_noun(t) and sentence.nouns_below(t)}

    def run(noun: int) -> Tensor:
        own = [noun, *sentence.links(noun)]
        plain = [t for t in own if not sentence.is_negated(t)]
        scores, beta = {t: single(t) for t in own}, dict.fromkeys(own, zeros)  # step 1

        for t in filter(is_comp.__contains__, own):  # step 2
            objects = torch.stack([run(n).log_softmax(0) for n in sentence.nouns_below(t)])
            related = comp(model.comp, z[t], objects.exp().mean(0), picture)
            scores[t] = scores[t] + (1 - is_comp[t]) * objects.sum(0) + is_comp[t] * related
            beta[t] = is_comp[t] * objects.exp().mean(0)
        for n in sentence.nouns_below(noun):
            scores[noun] = scores[noun] + batched.APPOSITION_WEIGHT * run(n)
        no_context = {t: (1 - batched.NEARLY_ALL * beta[t]).log() for t in own}

        of_category = (match(noun) + batched.LEAST_MATCH).log()  # step 3
        log_members = of_category = of_category - of_category.amax()
        for t in plain:
            among = of_category + no_context[t]
            log_members = log_members + passes(model.membership, z[t], scores[t], among)

        denied = zeros
        for t in filter(sentence.is_negated, own):  # step 4
            fits = scores[t] + counted(t, log_members, beta[t])
            among = log_members - log_members.amax() + no_context[t]
            scores[t] = penalty(model.negation, fits, among)
            denied = denied + scores[t]
        log_members = log_members + denied.clamp_max(0)

        for t in plain:  # step 5
            scores[t] = scores[t] + counted(t, log_members - log_members.amax(), beta[t])

        total = zeros
        for t in own:
            category = batched.CATEGORY_WEIGHT * (match(t) + batched.LEAST_MATCH).log()
            total = total + scores[t] + model.exclusion * no_context[t] + category
        return total

    share, enough = 1.0, model.config.prior_phrases
    if enough:
        share = float(not sentence.is_drawn_evenly) if model.training else min(enough / len(z), 1)
    answer = run(root) + share * prefer(model.root_prior, root)
    if model.appearance_of_whole is None:
        return answer
    has_comp = any(choice > 0.5 for choice in is_comp.values())
    flags = answer.new_tensor([any(map(sentence.is_negated, z)), has_comp, True])
    summary = torch.cat([torch.stack([*z.values()]).mean(0), batched.FLAG_GAIN * flags])
    return answer + appearance(model.appearance_of_whole, summary, sentence.of_whole)


def ground_batch(model: Any, batch: Batch, sample: bool = False) -> Iterator[Tensor]:
    """`ground` for each expression. With `sample`, it draws the noise that the model would."""
    data, noise = batch.data, None
    if sample:
        phrases, noise = Phrases(batch), model.exclusion.new_zeros(len(data.word), 2)
        noise[phrases.nodes[phrases.inner]] = gumbel_noise(noise[: len(phrases.inner)])
    for row in batch.expressions:
        alone = Batch(data, np.array([row]), batch.device)
        nodes, x = slice(data.node_start[row], data.node_start[row + 1]), model.regions(alone)
        ids, words, labels = (
            each[nodes].tolist()
            for each in (data.word, data.spelt("word"), data.spelt("dependency"))
        )
        sentence = Sentence(ids, words, labels, data.parent[nodes].tolist(), {}, {})
        sentence.is_drawn_evenly = bool(data.kinds) and data.kinds[row] in KINDS_OF_SMALL
        for name, source in data.evidence.items():
            values = alone.evidence(name).to(x).unflatten(0, (-1, len(x)))[alone.place]
            looked_for = np.flatnonzero(source.of_nodes[nodes] >= 0).tolist()
            sentence.evidence[name] = {t: values[t] for t in looked_for}
            sentence.of_whole[name] = alone.whole_evidence(name).to(x)
        categories = x[:, :0]
        if model.category_count:
            categories = alone.send(
                data.category_probabilities(alone.regions, model.category_count)
            ).to(x)
        aspect = torch.nn.functional.normalize(x.new_tensor(data.image_size[alone.images]))[0]
        picture = Picture(x, categories, alone.location[:, :4].to(x), aspect, model.config.depth)
        yield ground(model, sentence, picture, None if noise is None else noise[nodes])
