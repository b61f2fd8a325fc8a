"""Opens the files of earlier releases. Nothing here trains, and nothing is written back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress, islice, product
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from nmtree.config import DataConfig, ModelConfig
from nmtree.data.records import Scene
from nmtree.files import digest
from nmtree.language import SUBJECT, Tree, normalise
from nmtree.methods import OURS, PAPERS, Method, configured, is_available, label
from nmtree.models.batch import Batch, Evidence
from nmtree.models.chain import Chain
from nmtree.models.inputs import Sizes
from nmtree.models.nmtree import Comp, NMTree
from nmtree.models.output import COMP, SUM, Output
from nmtree.models.ragged import offsets
from nmtree.models.trace import Trace
from nmtree.plus.baselines import LikenessAlone, sum_over_nodes
from nmtree.plus.geometry import pair_geometry
from nmtree.plus.method import PHRASES, finds
from nmtree.preprocessing import Fitted, Preprocessing

if TYPE_CHECKING:  # a checkpoint opens without its libraries
    import pandas as pd

    from nmtree.vision.encoders import Encoders


@dataclass(frozen=True, eq=False)
class CropPredictor:
    """A linear layer from the image-text vectors of crops to categories."""

    names: tuple[str, ...]
    weights: np.ndarray  # (C, D + 1), the bias last

    def digest(self) -> str:
        return digest(self.names, self.weights.tobytes())

    def stored(self) -> dict[str, Tensor]:
        return {"predictor": torch.from_numpy(self.weights)}

    def complete(
        self, scenes: Sequence[Scene], config: DataConfig, encoders: "Encoders"
    ) -> list[Scene]:
        """The scenes, with a prediction in place of each category that is missing or unknown."""
        store, keys = encoders.crops(config.image_text, scenes)
        completed = []
        for scene, key in zip(scenes, keys, strict=True):
            if key:
                logits = store.read([key])[0] @ self.weights[:, :-1].T + self.weights[:, -1]
                pairs = zip(scene.regions.categories, logits.argmax(1), strict=True)
                names = tuple(own if own in self.names else self.names[n] for own, n in pairs)
                scene = replace(scene, regions=replace(scene.regions, categories=names))
            completed.append(scene)
        return completed


CROPS = "crops"
_MODIFIERS = {"amod", "compound", "nmod", "nummod", "advmod", "npadvmod"}

# Some regions score high for any text. We subtract part of their soft maximum similarity to a few
# generic phrases. The phrases, the share and the temperature were chosen on held-out photos.
_GENERIC = (
    "left one", "right one", "middle one", "the one in front", "the one in the back",
    "part of something", "blurry thing", "closest one",
)  # fmt: skip
_SHARE, _TEMPERATURE = 0.6, 0.02


def noun_phrases(tree: Tree) -> list[str]:
    """For each noun, itself and the modifiers before it ("red car"); "" for every other node."""
    nodes = range(len(tree.words))
    owner = np.array(nodes)
    for node in reversed(nodes):
        if tree.dependencies[node] in _MODIFIERS and tree.parents[node] > node:
            owner[node] = owner[tree.parents[node]]
    return [" ".join(compress(tree.words, owner == n)) if tree.is_noun(n) else "" for n in nodes]


class NounTrace(Trace):
    """Each noun's own phrase was looked for in the crops."""

    phrases_of = staticmethod(noun_phrases)


def _gather(
    scenes: Sequence[Scene],
    trees: Sequence[Tree],
    config: DataConfig,
    encoders: "Encoders",
    _: Fitted,
) -> dict[str, Evidence]:
    """Each crop's cosine with each whole expression, and with each node's noun phrase."""
    store, keys = encoders.crops(config.image_text, scenes)
    by_key = store.read_by_key(list(filter(None, keys)))
    said = [normalise(e.text) for scene in scenes for e in scene.expressions]
    queries = [[text, *noun_phrases(tree)] for text, tree in zip(said, trees, strict=True)]
    texts = sorted({*chain(*queries)} - {""})
    generic = encoders.texts(config.image_text, _GENERIC).astype(np.float32)
    vectors = dict(zip(texts, encoders.texts(config.image_text, texts), strict=True))
    vectors[""] = 0 * generic[0]
    whole, phrase, remaining = [], [], iter(queries)
    for key, scene in zip(keys, scenes, strict=True):
        crops = by_key[key].T if key else np.zeros((generic.shape[1], len(scene.regions)), np.half)
        mean = np.exp(generic @ crops / _TEMPERATURE, dtype=float).mean(0)
        for own in islice(remaining, len(scene.expressions)):
            cosines = np.array([vectors[text] for text in own], np.float32) @ crops
            whole.append(cosines[0] - _SHARE * _TEMPERATURE * np.log(mean))
            phrase += list(cosines[1:])
    values = np.concatenate(whole + phrase, dtype=np.float32)[:, None]
    starts = offsets([*map(len, whole + phrase)])
    return {CROPS: Evidence(values, starts[len(whole) : -1], starts[: len(whole)])}


_WITH_CROPS = Preprocessing(
    evidence=(CROPS,), label="siglip", gather=_gather, networks=lambda config: [config.image_text]
)


class ExactComp(Comp):
    """Adds logsumexp_j(pair[i, j] + log beta[j]) to Eq. 13, whose average region blurs."""

    def __init__(self, region_size: int, config: ModelConfig) -> None:
        super().__init__(region_size, config)
        size = config.pair_size
        self.geometry = nn.Sequential(nn.Linear(10, size), nn.ReLU(), nn.Linear(size, size))
        self.relation = nn.Linear(config.embedding_size, size)

    def pairs(self, boxes: Tensor, y: Tensor) -> Tensor:
        """(K, K): the relative geometry of two boxes, scored against a node's words (E,)."""
        boxes, count = boxes[:, :4].to(y), len(boxes)
        geometry = pair_geometry(boxes.repeat_interleave(count, 0), boxes.repeat(count, 1))
        return (self.geometry(geometry) @ self.relation(y)).view(count, count)


class CropEvidence(nn.Module):
    """Weights on the cosines between crops and words. `mode` is "whole" or "phrases"."""

    UNIT = 20.0  # cosines differ by hundredths, and the weights should be of order one

    def __init__(self, mode: str) -> None:
        super().__init__()
        self.mode = mode
        self.structure = nn.Parameter(torch.tensor(1.0))
        self.whole = nn.Parameter(torch.tensor(1.0))
        self.subject = nn.Parameter(torch.tensor(0.0))
        self.context = nn.Parameter(torch.tensor(0.0))

    def at_nodes(self, batch: Batch) -> Tensor:
        """Each noun's own phrase, on `batch.node_regions`."""
        weight = self.subject.where(batch.of_nodes(batch.data.role) == SUBJECT, self.context)
        weight = weight * (self.UNIT if self.mode == "phrases" else 0.0)
        return batch.node_regions.by_row(weight) * batch.evidence(CROPS)[:, 0]

    def at_root(self, batch: Batch) -> Tensor:
        """The whole expression, on `batch.candidates`."""
        return self.UNIT * self.whole * batch.whole_evidence(CROPS)[:, 0]


class SwitchedTree(NMTree):
    """NMTree with the switches that `config` turns on."""

    def __init__(self, sizes: Sizes, config: ModelConfig, policy: str = "learned") -> None:
        super().__init__(sizes, config, policy, ExactComp if config.exact_comp else Comp)
        self.appearance = None if config.appearance == "none" else CropEvidence(config.appearance)

    def forward(self, batch: Batch, trace: bool = False, flip: Tensor | None = None) -> Output:
        """NMTree's pass gives the Single scores and the modules. Those run again, node by node."""
        inside: Any = super().forward(batch, True, flip).internals
        comp: Any = self.comp
        terms = comp and comp.prepare(batch, inside.x, inside.e, inside.h, [1] * len(batch.inner))
        phrases = 0 * inside.single
        if self.appearance:
            phrases = inside.appearance = self.appearance.at_nodes(batch)
        counts, joints = batch.node_regions.counts.tolist(), {}
        single, passed, contexts = (
            list(each.split(counts)) for each in (inside.single, phrases, inside.context)
        )
        for node, module in reversed(list(enumerate(inside.module.tolist()))):
            scores = sum(passed[child] for child in np.flatnonzero(batch.parent == node))
            if module != SUM:
                scores = scores + single[node]
            if module == COMP:
                own, log_beta = terms[batch.inner.searchsorted(node)], scores.log_softmax(0)
                scores, contexts[node] = comp(scores, own)
                if isinstance(comp, ExactComp):
                    joints[node] = (
                        comp.pairs(own.regions.by_column(batch.location), own.y[0]) + log_beta
                    )
                    scores = scores + joints[node].logsumexp(1)
            passed[node] = passed[node] + scores
        answer = torch.cat(passed[: len(batch)])
        if self.appearance:
            inside.terms["whole"] = self.appearance.at_root(batch)
            answer = self.appearance.structure * answer + inside.terms["whole"]
        inside.scores, inside.context = (
            torch.cat([answer, *passed[len(batch) :]]),
            torch.cat(contexts),
        )
        if isinstance(comp, ExactComp):  # its p(j | i) hands the answer down
            beliefs = list(batch.candidates.softmax(answer).split(counts[: len(batch)]))
            for parent in batch.parent[len(batch) :]:
                above = beliefs[parent]
                beliefs.append(above @ joints[parent].softmax(1) if parent in joints else above)
            inside.belief = torch.cat(beliefs)
        return Output(answer, internals=inside)


class ChainWithAppearance(Chain):
    """The tree's evidence, but with no relation to pass it through."""

    def __init__(self, sizes: Sizes, config: ModelConfig) -> None:
        super().__init__(sizes, config)
        self.appearance = CropEvidence(config.appearance)

    def forward(self, batch: Batch, trace: bool = False) -> Output:
        output = super().forward(batch, trace)
        structure = output.scores + sum_over_nodes(batch, self.appearance.at_nodes(batch))
        output.scores = self.appearance.structure * structure + self.appearance.at_root(batch)
        return output


class SimilarityAlone(LikenessAlone):
    """The image-text model by itself: the crop most like the whole expression."""

    def forward(self, batch: Batch, trace: bool = False) -> Output:
        return Output(batch.whole_evidence(CROPS)[:, 0])


def switched(method: Method, config: ModelConfig) -> Method:
    """`method` under `exact_comp` and `appearance`. CMN's models ignore both."""
    if method.name in PAPERS:
        method = replace(method, label=f"{method.label} with 1.0's extension")
    method = replace(method, retired=True, finds=None)
    if method.name.startswith("nmtree") and method.name in (*PAPERS, *OURS):
        builder = partial(SwitchedTree, **getattr(method.builder, "keywords", {}))  # its policy
        trace = NounTrace if config.appearance == "phrases" else Trace
        method = replace(method, builder=builder, trace=trace)
    if config.appearance == "none" and method.name != "siglip":
        return method
    others: dict[str, Any] = {"chain": ChainWithAppearance, "siglip": SimilarityAlone}
    builder = others.get(method.name, method.builder)
    return replace(method, builder=builder, preprocessing=_WITH_CROPS, finds=finds)


# Format 1's names of weights, by how they start.
_RENAMED = {
    "labels.": "dependencies.",
    "attend_pair.": "comp.attend.",
    "pair.": "comp.pair.",
    "exact.": "comp.",
    "labeller": "predictor",
}
# Format 2 has all of NMTree+'s evidence in one array. These are each source's columns.
_COLUMNS = {"similarity": slice(0, 6), "is_it": slice(6, 7), "holds_it": slice(7, 8)}


def upgrade_checkpoint(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Format 1 has the same content under other names. Its predictor may be saved in format 2."""
    if "labeller" in header:
        header["vocabularies"]["dependency"] = header["vocabularies"].pop("label")
        header["predictor"] = header.pop("labeller")
        for name, (old, new) in product(list(tensors), _RENAMED.items()):
            if name.startswith(old):
                tensors[name.replace(old, new, 1)] = tensors.pop(name)
    if header["predictor"]:
        weights = tensors.pop("predictor").numpy()
        header["predictor"] = CropPredictor(tuple(header["predictor"]), weights)


def _prepared_from_format_1(arrays: dict[str, np.ndarray], about: dict[str, Any]) -> None:
    """It has two other names, and lacks ids, image sizes and the truth behind detections."""
    arrays["dependency"] = arrays.pop("label")
    about["symbols"]["dependency"] = about["symbols"].pop("label")
    about["perturbation"] = about.pop("probe")
    about["expression_ids"] = [""] * len(about["texts"])
    counts, target = arrays["region_count"], arrays["target"]
    image = np.repeat(np.arange(len(counts)), counts)
    arrays["image_size"] = np.ones((len(counts), 2), np.int32)
    np.maximum.at(arrays["image_size"], image, np.ceil(arrays["boxes"][:, 2:]).astype(np.int32))
    arrays["true_box"] = np.full((len(target), 4), np.nan, np.float32)
    about["true_categories"] = [""] * len(target)
    if about["regions"] != "det":
        region = offsets(counts)[arrays["image"]] + target
        arrays["true_box"] = arrays["boxes"][region]
        if about["regions"] == "gt":
            names = about["symbols"]["category"]
            about["true_categories"] = [names[n] for n in arrays["category"][region]]


def upgrade_prepared(
    version: int, arrays: dict[str, np.ndarray], about: dict[str, Any]
) -> dict[str, Evidence]:
    """Changes both in place. Returns the evidence, which formats 1 and 2 keep among the arrays."""
    if version == 1:
        _prepared_from_format_1(arrays, about)
    whole, phrase, values, of_nodes, of_expressions, _ = (
        arrays.pop(name, np.zeros(0))
        for name in ("whole", "phrase", "evidence", "node_evidence", "whole_evidence", "found")
    )
    if len(arrays.get("named", ())):
        about["parser"] = PHRASES
    if len(whole):
        regions = arrays["region_count"][arrays["image"]]
        of_nodes = len(whole) + offsets(regions.repeat(arrays["node_count"]))[:-1]
        return {CROPS: Evidence(np.r_[whole, phrase][:, None], of_nodes, offsets(regions)[:-1])}
    if not len(of_nodes):
        return {}
    return {
        name: Evidence(values[:, columns], of_nodes, of_expressions)
        for name, columns in _COLUMNS.items()
    }


def runs_of_metrics(rows: "pd.DataFrame") -> list[dict[str, Any]]:
    """The entries of `runs.json`, for a results folder that has only `metrics.csv`.

    A run's name starts with its dataset.
    """
    return [
        {
            "name": name,
            "label": label(method, variant),
            "method": method,
            "dataset": name.rpartition(f"-{method}-")[0],
            "notes": {},
        }
        for method, variant, name in rows[["method", "variant", "run"]].drop_duplicates().values
    ]


def upgrade_record(content: dict[str, Any]) -> dict[str, Any]:
    """A run's or an evaluation's, with the fields that formats 1 and 2 lack."""
    if "method" not in content:
        return content
    method, config = content["method"], ModelConfig(**content["settings"]["model"])
    name, evidence = label(method, content["variant"], config), ""
    if is_available(method) and method != "siglip":
        evidence = configured(method, config).preprocessing.label
    added = dict.fromkeys(("code", "machine", "command", "finished"), "")
    added |= {"label": name, "evidence": evidence}
    return added | {"sizes": {}, "backbone": False, "departures": []} | content
