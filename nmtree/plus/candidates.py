"""`ground`'s first step: the regions that an expression chooses among.

They are the caller's boxes or DETR's, and those that OWL-ViT proposes for the expression's nouns.
"""

from dataclasses import replace

import numpy as np
import torch

from nmtree.checkpoint import Checkpoint
from nmtree.config import DataConfig
from nmtree.data.records import Regions, Scene, box_iou, share_inside
from nmtree.language import Tree
from nmtree.plus import open_vocabulary
from nmtree.plus.phrases import ordinal
from nmtree.plus.queries import (
    has_article,
    is_several,
    named_categories,
    root_of,
    says_where,
    things_to_find,
)
from nmtree.plus.reading import WITH_CLOSE_UPS, merged, only, sure
from nmtree.vision.encoders import Encoders

_DETECTOR_SIDE, _DETECTOR_SIDE_FOR_A_CLOSER_LOOK = 480, 640
# In the open detector's log-odds. A box must be this sure, and nearly as sure as the noun's best.
_LEAST_LOGIT, _WITHIN_OF_BEST = -3.5, 1.2
_DOUBT = 4  # the power of a detector's score, chosen on coco_small's val and V-COCO's actions
_MOST_BOXES, _SAME_OBJECT, _DUPLICATE = 10, 0.6, 0.3

type Allowed = dict[int, np.ndarray]  # by the node of a noun: how far it can mean each region


def detect(checkpoint: Checkpoint, scene: Scene, detector: str, encoders: Encoders) -> Scene:
    """With the detector's boxes; for a model with a closer look, also the doubtful ones."""
    reading = checkpoint.declared.preprocessing
    looks_closer = reading is WITH_CLOSE_UPS
    side = _DETECTOR_SIDE_FOR_A_CLOSER_LOOK if looks_closer else _DETECTOR_SIDE
    (found,) = encoders.detections(detector, side, [scene], reading.thresholds)
    return replace(scene, regions=merged(found) if looks_closer else reading.candidates(found))


def only_sure(scene: Scene) -> Scene:
    regions = scene.regions
    return replace(scene, regions=only(regions, sure(regions))) if regions.scores else scene


def _counts(tree: Tree) -> bool:
    """Whether one box too many would change the answer: "the third cup", or "the cups"."""
    return is_several(tree) or any(map(ordinal, tree.words))


def _is_of_its_category(tree: Tree, regions: Regions) -> bool:
    """ "The red tie" is a tie. Without the article, RefCOCO's players mean its wearer."""
    category = named_categories(tree)[root_of(tree)]
    labels = [name for n, name in enumerate(regions.categories) if n not in regions.proposed]
    return (has_article(tree) or category == "person") and category in labels and all(labels)


def kept_detections(scene: Scene, tree: Tree) -> Scene:
    """The detector's sure boxes, and the doubtful ones that this expression has a use for.

    Those are the answer's rivals; and as mere proposals, those of a noun that has no sure box.
    """
    detected, named = scene.regions, named_categories(tree)
    if not detected.scores:
        return scene
    names, kept = detected.categories, sure(detected)
    lacking = set(named.values()) - {names[n] for n in kept}
    if not _counts(tree) and _is_of_its_category(tree, only(detected, kept)):
        kept = sorted({*kept, *(n for n, name in enumerate(names) if name == named[root_of(tree)])})
    found = only(detected, [*kept, *(n for n, name in enumerate(names) if name in lacking)])
    return replace(scene, regions=replace(found, proposed=tuple(range(len(kept), len(found)))))


def weights(regions: Regions, tree: Tree) -> np.ndarray:
    """(K,): how far each region counts as a thing. For a rank or a place, a sure one is whole."""
    found = np.ones(len(regions))
    found[: len(regions.scores)] = np.array(regions.scores) ** _DOUBT
    if _counts(tree) or says_where(tree):
        found[sure(regions)] = 1
    return found


def proposed(
    scene: Scene, texts: list[str], config: DataConfig, encoders: Encoders
) -> tuple[np.ndarray, np.ndarray]:
    """The open detector's boxes (Q, 4), and the log-odds (T, Q) that each is what a text names."""
    store, keys = open_vocabulary.proposals(config.open_detector, [scene], encoders)
    queries = open_vocabulary.queries(config.open_detector, texts, encoders).read(texts)
    boxes, logits = open_vocabulary.scored(store.read(keys)[0], np.concatenate(queries))
    return boxes * np.array([scene.width, scene.height] * 2, np.float32), logits


def confident(boxes: np.ndarray, logits: np.ndarray, least: float) -> np.ndarray:
    """The boxes (n, 4) that pass, best first, each a different object."""
    from torchvision.ops import nms  # slow to load

    passing = np.flatnonzero(logits >= max(least, logits.max() - _WITHIN_OF_BEST))
    order = nms(torch.from_numpy(boxes[passing]), torch.from_numpy(logits[passing]), _DUPLICATE)
    found = boxes[passing[order.numpy()]]
    inside = share_inside(found, found)
    is_nested = np.tril(np.maximum(inside, inside.T) > 0.8, -1).any(1)
    return found[~is_nested][:_MOST_BOXES]


def _least(tree: Tree, node: int, given: bool) -> float:
    is_answer = node == root_of(tree) and not (given or named_categories(tree)[node])
    return -np.inf if is_answer else _LEAST_LOGIT


def with_proposals(
    scene: Scene, tree: Tree, given: bool, config: DataConfig, encoders: Encoders
) -> tuple[Scene, Allowed]:
    """With `given` boxes, what is added can only be a context, so the root adds nothing."""
    regions, named, root = scene.regions, named_categories(tree), root_of(tree)
    boxes, names, added = regions.boxes, list(regions.categories), list(regions.proposed)
    own = dict[int, list[int]]()
    if _is_of_its_category(tree, regions):
        own[root] = [n for n, name in enumerate(names) if name == named[root]]
    # The detector's own categories are looked for only where no box has or may have them.
    labels = {name for n, name in enumerate(names) if n not in added}
    for node, text in things_to_find(tree).items():
        if named[node] and labels & {named[node], ""}:
            continue
        found, (logits,) = proposed(scene, [text], config, encoders)
        for box in confident(found, logits, _least(tree, node, given)):
            overlap = box_iou(box[None], boxes)[0]
            if overlap.max(initial=0) >= _SAME_OBJECT:
                region = int(overlap.argmax())
            elif given and node == root:
                continue
            else:
                region = len(boxes)
                boxes = np.concatenate([boxes, box[None]])
                names.append(named[node] or text)
                added.append(region)
            if not named[node]:
                own.setdefault(node, []).append(region)
    regions = replace(regions, boxes=boxes, categories=tuple(names), proposed=tuple(added))
    shares = weights(regions, tree)
    allowed = {node: shares * np.isin(range(len(boxes)), each) for node, each in own.items()}
    return replace(scene, regions=regions), allowed
