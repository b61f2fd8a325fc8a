"""The regions for one expression: a detector's, and those found for the expression's own nouns."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from nmtree.config import DataConfig
from nmtree.data.records import Regions, Scene, box_iou, share_inside
from nmtree.language.tree import Tree
from nmtree.plus import open_vocabulary
from nmtree.plus.queries import has_article, named_categories, things_to_find
from nmtree.vision.encoders import Encoders

# In the open detector's log-odds. A box must be this sure, and nearly as sure as the noun's best.
_LEAST_LOGIT, _WITHIN_OF_BEST = -3.5, 1.2
_MOST_BOXES, _SAME_OBJECT, _DUPLICATE = 10, 0.6, 0.3


class Candidates(NamedTuple):
    regions: Regions  # the known ones first
    of_nouns: dict[int, list[int]]  # by node: the only regions that a noun can mean, where known


def _confident(boxes: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """The boxes (n, 4) that pass, best first, each a different object."""
    from torchvision.ops import nms  # slow to load

    passing = np.flatnonzero(logits >= max(_LEAST_LOGIT, logits.max() - _WITHIN_OF_BEST))
    order = nms(torch.from_numpy(boxes[passing]), torch.from_numpy(logits[passing]), _DUPLICATE)
    found = boxes[passing[order.numpy()]]
    inside = share_inside(found, found)
    is_nested = np.tril(np.maximum(inside, inside.T) > 0.8, -1).any(1)
    return found[~is_nested][:_MOST_BOXES]


def _of_the_root(tree: Tree, regions: Regions) -> dict[int, list[int]]:
    """ "The red tie" is a tie. Without the article, RefCOCO's players mean its wearer."""
    root = tree.parents.index(-1)
    own = [n for n, name in enumerate(regions.categories) if name == named_categories(tree)[root]]
    return {root: own} if own and has_article(tree) and "" not in regions.categories else {}


def for_nouns(
    scene: Scene, tree: Tree, config: DataConfig, encoders: Encoders, given: bool
) -> Candidates:
    """With `given` boxes, what is added can only be a context, so the root adds nothing."""
    wanted, named = things_to_find(tree), named_categories(tree)
    regions = scene.regions
    # The detector's own categories are looked for only where it found none of them.
    wanted = {
        n: text for n, text in wanted.items() if not named[n] or named[n] not in regions.categories
    }
    if given and "" in regions.categories:  # a box without a label may be of any category
        wanted = {node: text for node, text in wanted.items() if not named[node]}
    of_nouns = _of_the_root(tree, regions)
    if not wanted:
        return Candidates(regions, of_nouns)
    store, keys = open_vocabulary.proposals(config.open_detector, [scene], encoders)
    proposals, texts = open_vocabulary.Proposals.of(store.read(keys)[0]), list(wanted.values())
    queries = open_vocabulary.queries(config.open_detector, texts, encoders).read(texts)
    logits = proposals.logits(np.concatenate(queries))
    in_pixels = proposals.boxes * np.array([scene.width, scene.height] * 2, np.float32)
    boxes, names, added = regions.boxes, list(regions.categories), []
    for (node, text), own in zip(wanted.items(), logits, strict=True):
        for box in _confident(in_pixels, own):
            overlap = box_iou(box[None], boxes)[0]
            if overlap.max(initial=0) >= _SAME_OBJECT:
                region = int(overlap.argmax())
            elif given and tree.parents[node] < 0:
                continue
            else:
                region, boxes = len(boxes), np.concatenate([boxes, box[None]])
                names.append(named[node] or text)
                added.append(region)
            if not named[node]:
                of_nouns.setdefault(node, []).append(region)
    found = replace(regions, boxes=boxes, categories=tuple(names), proposed=tuple(added))
    return Candidates(found, of_nouns)
