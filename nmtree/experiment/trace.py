"""One forward pass as plain data, indexed by node, for figures and for JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from nmtree._device import default_device
from nmtree.errors import InputError
from nmtree.experiment.checkpoint import Checkpoint
from nmtree.experiment.prepared import Prepared
from nmtree.language.tree import Tree, noun_phrases
from nmtree.models.batch import MODULES, SINGLE, Batch, Output
from nmtree.models.loss import decide


@dataclass(frozen=True)
class Node:
    """One word. Each list has a probability for every region, or is None if it does not apply."""

    word: str
    tag: str
    label: str
    parent: int  # -1 at the root
    module: str | None = None  # Single, Sum or Comp; None for a model without a tree
    scores: list[float] | None = None  # what the node passes up
    context: list[float] | None = None  # a Comp's beta (Eq. 12)
    belief: list[float] | None = None  # the region it stands for, given the whole expression
    phrase: str | None = None  # a noun's own words, where their appearance is scored
    appearance: list[float] | None = None  # how well each crop fits those words
    attention: dict[str, float] = field(default_factory=dict)  # Chain's one, or CMN's three


@dataclass(frozen=True)
class Trace:
    method: str
    text: str
    nodes: list[Node]
    scores: list[float]  # a probability for each region
    index: int  # the chosen region
    object: int | None = None  # CMN's object for it
    maps: dict[str, list[float]] = field(default_factory=dict)  # whole; CMN's subject and object


def _softmax(values: np.ndarray) -> list[float]:
    return torch.from_numpy(values).softmax(0).tolist()


@torch.no_grad()
def forward(
    checkpoint: Checkpoint, prepared: Prepared, row: int, flip: Sequence[int] = ()
) -> tuple[Batch, Output]:
    """The ordinary pass over one expression, with the nodes `flip` given their other module."""
    checkpoint.check_fits(prepared)
    device = default_device()
    batch = Batch(prepared.examples(checkpoint.vocabularies, device), np.array([row]), device)
    model = checkpoint.model.to(device).eval()
    if not flip:
        return batch, model(batch, trace=True)
    flippable = (
        set(np.argsort(batch.place)[batch.middle]) if getattr(model, "has_comp", 0) else set()
    )
    if wrong := set(flip) - flippable:
        raise InputError(f"Node {min(wrong)} cannot be flipped: only a Sum or a Comp can.")
    marked = np.isin(np.arange(len(batch.place)), batch.place[list(flip)])
    return batch, model(batch, trace=True, flip=batch.send(marked))


def explain(
    checkpoint: Checkpoint, prepared: Prepared, row: int, tree: Tree, flip: Sequence[int] = ()
) -> Trace:
    batch, output = forward(checkpoint, prepared, row, flip)
    values = {name: tensor.float().cpu().numpy() for name, tensor in output.trace.items()}
    count = len(batch.regions)
    maps = {k[4:]: v.reshape(-1, count) for k, v in values.items() if k.startswith("map_")}
    parts = [k[5:] for k, v in values.items() if k.startswith("node_") and v.ndim == 1]
    phrases = noun_phrases(tree) if checkpoint.config.appearance == "phrases" else None
    nodes = []
    for number, place in enumerate(batch.place):
        module = int(values["node_module"][place]) if "module" in parts else None
        phrase = phrases[number] if phrases and "phrase" in maps else ""
        has_context = module not in (None, SINGLE) and maps["context"][place].any()
        node = Node(
            *(tree.words[number], tree.tags[number], tree.labels[number], tree.parents[number]),
            module=None if module is None else MODULES[module],
            scores=_softmax(maps["scores"][place]) if "scores" in maps else None,
            context=maps["context"][place].tolist() if has_context else None,
            belief=maps["belief"][place].tolist() if "belief" in maps else None,
            phrase=phrase or None,
            appearance=_softmax(maps["phrase"][place]) if phrase else None,
            attention={p: float(values[f"node_{p}"][place]) for p in parts if p != "module"},
        )
        nodes.append(node)
    (best,), (other,) = decide(output, batch)
    scores = np.where(batch.is_choice, output.scores.float().cpu().numpy(), -np.inf)
    at_root = {k[5:]: _softmax(v) for k, v in values.items() if k.startswith("root_")}
    text, paired = prepared.about["texts"][row], int(other) if other >= 0 else None
    return Trace(checkpoint.method, text, nodes, _softmax(scores), int(best), paired, at_root)
