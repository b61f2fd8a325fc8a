"""`ground`'s first step: the regions that an expression chooses among.

They are the caller's boxes or DETR's, and those that OWL-ViT proposes for the expression's nouns.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from scipy.special import expit

from nmtree.data.records import Scene, box_iou
from nmtree.plus.evidence import share_inside
from nmtree.plus.queries import PhraseTree
from nmtree.plus.tagging import is_english

# In the open detector's log-odds. A box must be this sure, and nearly as sure as the noun's best.
LEAST_LOGIT, _WITHIN_OF_BEST = -3.5, 1.2
_MOST_BOXES, _SAME_OBJECT, _DUPLICATE = 10, 0.6, 0.3
_INSIDE = 0.8  # of the inner box

# From a text to the open detector's boxes (Q, 4), and the log-odds (Q,) that each is its thing
type Search = Callable[[Scene, str], tuple[np.ndarray, np.ndarray]]
type Allowed = dict[int, np.ndarray]  # by the node of a noun: how far it can mean each region


def confident(boxes: np.ndarray, logits: np.ndarray, least: float) -> np.ndarray:
    """The boxes (n, 4) that pass, best first, each a different object."""
    from torchvision.ops import nms  # slow to load

    passing = np.flatnonzero(logits >= max(least, logits.max() - _WITHIN_OF_BEST))
    order = nms(torch.from_numpy(boxes[passing]), torch.from_numpy(logits[passing]), _DUPLICATE)
    found = boxes[passing[order.numpy()]]
    inside = share_inside(found, found)
    is_nested = np.tril(np.maximum(inside, inside.T) > _INSIDE, -1).any(1)
    return found[~is_nested][:_MOST_BOXES]


def with_proposals(
    scene: Scene, tree: PhraseTree, given: bool, search: Search
) -> tuple[Scene, Allowed]:
    """For the head noun and its landmarks. With `given` boxes, the head noun adds none.

    An article makes a name exact: "the red tie" is a tie, where RefCOCO's "red tie" is its wearer.
    Any other noun may also mean a region that was not proposed for it, the less so the surer the
    open detector is.
    """
    regions, root, has_article = scene.regions, tree.root, tree.has_article
    boxes, names, added = regions.boxes, list(regions.categories), list(regions.proposed)
    labels = {name for region, name in enumerate(names) if region not in added}
    own = dict[int, tuple[list, float]]()  # a noun's regions, and the share of all others
    for node, text in tree.things.items():
        category = tree.named[node]
        # The detector's own categories are looked for only where no box has or may have them.
        is_detected = category and labels & {category, ""}
        if is_detected or not (node == root or tree.is_landmark(node)):
            continue
        found, logits = search(scene, text)
        is_exact = node == root and has_article and not category and is_english(tree.words[root])
        matches = []
        for box in confident(found, logits, -np.inf if is_exact and not given else LEAST_LOGIT):
            overlap = box_iou(box[None], boxes)[0]
            wearers = np.isin(names, "person") & (share_inside(box[None], boxes)[0] > _INSIDE)
            if overlap.max(initial=0) >= _SAME_OBJECT:
                matches.append(overlap.argmax())
            elif node == root and not (has_article or category) and wearers.any():
                matches += [*np.flatnonzero(wearers)]
            elif not (given and node == root):
                matches.append(len(boxes))
                added.append(len(boxes))
                names.append(category or text)
                boxes = np.vstack([boxes, box])
        if matches and not category:
            own[node] = matches, 0 if is_exact else expit(LEAST_LOGIT - logits.max())
    allowed = {n: np.isin(range(len(boxes)), its).clip(rest) for n, (its, rest) in own.items()}
    if has_article and tree.category in labels and all(labels):
        allowed[root] = np.isin(names, tree.category)
    regions = replace(regions, boxes=boxes, categories=tuple(names), proposed=tuple(added))
    return replace(scene, regions=regions), allowed
