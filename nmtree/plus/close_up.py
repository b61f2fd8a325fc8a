"""A closer look: what SigLIP 2 makes of a noun's rivals, each on its own crop.

Other sources read every region. This one reads a few for each noun, and says how those differ
from each other. It says nothing of the rest, nor of a noun that has no rival or no word on looks.

A crop is an unstretched square, and a region's vectors are pooled from the patches that its box
covers. That tells rivals apart better than the vector of a tight crop does.
"""

from collections.abc import Sequence
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np

from nmtree.config import DataConfig
from nmtree.data.nouns import plural, synonyms
from nmtree.data.records import Scene
from nmtree.files import digest
from nmtree.language import Tree
from nmtree.models.batch import Evidence
from nmtree.plus import evidence
from nmtree.plus.evidence import CLOSE_UP, IS_IT, SIMILARITY, common_phrases, likeness, searched
from nmtree.plus.phrases import LINK_HEADS
from nmtree.plus.queries import children, is_negated, named_categories, queries, whole_query
from nmtree.preprocessing import Fitted
from nmtree.vision.hub import revision

if TYPE_CHECKING:  # a prepared file trains without its libraries
    from nmtree.vision.encoders import Encoders

MOST_RIVALS, MOST_OF_A_CONTEXT, MOST_NOUNS = 6, 3, 3
# A crop's views: the region with the pooling head's own attention, the region evenly, the square.
ATTENDED, EVEN, SQUARE = range(3)
_SIDE = 1.1  # of the square, in the box's longer sides
_BATCH = 4
# By logistic regression on 60 training photos of coco_small. What the whole square shows may be a
# neighbour's. And a close-up takes the place of part of the first look, which has its own trust.
_OF_THE_SQUARE, _OF_THE_FIRST_LOOK = 0.8, 0.35

type Crop = tuple[Scene, int]  # a photo, and one of its regions
type Rivals = dict[int, list[int]]  # by the node of a noun


def _square(scene: Scene, region: int) -> np.ndarray:
    """As far as it lies in the photo."""
    start, end = scene.regions.boxes[region].reshape(2, 2)
    half = max(_SIDE * (end - start).max() / 2, 1)
    corners = np.concatenate([(start + end) / 2 - half, (start + end) / 2 + half])
    return corners.round().clip(0, [scene.width, scene.height] * 2)


def _encode(name: str, wanted: Sequence[Crop]) -> list[np.ndarray]:
    from nmtree.data.photos import pixels
    from nmtree.vision import one_pass

    found = []
    for part in batched(wanted, _BATCH):
        pictures = [pixels(scene).crop(tuple(_square(scene, region))) for scene, region in part]
        for (scene, region), grid in zip(part, one_pass.quick_grids(name, pictures), strict=True):
            start, end = _square(scene, region).reshape(2, 2)
            box = (scene.regions.boxes[region].reshape(2, 2) - start) / np.maximum(end - start, 1)
            own, whole = one_pass.pool(name, (grid, grid), np.array([box.ravel(), [0, 0, 1, 1]]))
            found.append(np.stack([own[0], own[1], whole[0]]))
    return found


def crops(name: str, wanted: Sequence[Crop], encoders: "Encoders") -> list[np.ndarray]:
    """(3, D) for each. A new one costs about as much as the first look at a photo."""
    keys = [
        digest(encoders.key(scene, with_boxes=False), scene.regions.boxes[region].round().tolist())
        for scene, region in wanted
    ]
    store = encoders.stores.named("close_ups", 2, revision(name))
    store.fill(dict(zip(keys, wanted, strict=True)), lambda part: _encode(name, part), chunk=64)
    return store.read(keys)


def described_nouns(tree: Tree) -> dict[int, int]:
    """The nouns that say more of their looks than a category, with the most rivals of each."""
    texts, found = queries(tree), dict[int, int]()
    for noun, category in named_categories(tree).items():
        names = synonyms(category)
        is_narrower = texts[noun] not in ("", *names, *map(plural, names))
        says_more = is_narrower or any(texts[link] for link in children(tree, noun, *LINK_HEADS))
        if tree.parents[noun] < 0 and (says_more or whole_query(tree) != texts[noun]):
            found = {noun: MOST_RIVALS} | found
        elif says_more and category:
            found[noun] = MOST_OF_A_CONTEXT
    return dict([*found.items()][:MOST_NOUNS])


def of_rivals(
    asked: Sequence[tuple[Scene, Tree, Rivals]],
    config: DataConfig,
    encoders: "Encoders",
    fitted: Fitted,
) -> Evidence:
    """For these expressions, one after another. Over a noun's rivals, the mean is 0."""
    name, common = config.region_encoder, common_phrases(config, encoders, fitted)
    # Where the rows of each expression start, and after them those of each node.
    starts = np.full(len(asked) + sum(len(tree.words) for _, tree, _ in asked), -1)
    nouns, first = [], len(asked)
    for number, (scene, tree, rivals) in enumerate(asked):
        for noun, regions in rivals.items():
            texts = {
                first + n: queries(tree)[n] for n in (noun, *children(tree, noun, *LINK_HEADS))
            }
            if tree.parents[noun] < 0:
                texts[number] = whole_query(tree)
            if len(regions) > 1:
                nouns.append((scene, {at: text for at, text in texts.items() if text}, regions))
        first += len(tree.words)

    close = iter(crops(name, [(s, n) for s, _, regions in nouns for n in regions], encoders))
    store, keys = encoders.regions(name, config.tiles, [scene for scene, _, _ in nouns])
    said = [text for _, texts, _ in nouns for text in texts.values()]
    vectors = encoders.text_store(name, said, half=True).read_by_key(said)
    values, row = [np.zeros((0, 2), np.float16)], 0
    for key, (scene, texts, regions) in zip(keys, nouns, strict=True):
        own = np.concatenate([vectors[text] for text in texts.values()])
        seen = likeness(np.stack([next(close) for _ in regions]), own, common)
        seen[:, :, ATTENDED] -= _OF_THE_SQUARE * seen[:, :, SQUARE]
        before = likeness(store.read([key])[0][regions], own, common).mean(2, keepdims=True)
        scores = seen[:, :, :SQUARE] - _OF_THE_FIRST_LOOK * before
        for at, of_text in zip(texts, scores - scores.mean(1, keepdims=True), strict=True):
            values.append(np.zeros((len(scene.regions), 2), np.float16))
            values[-1][regions] = of_text
            starts[at] = row
            row += len(scene.regions)
    return Evidence(np.concatenate(values), starts[len(asked) :], starts[: len(asked)])


def over_views(source: Evidence, start: int, regions: int) -> np.ndarray:
    """(K,): the mean of the rows that start there; zeros for -1."""
    return (
        source.values[start : start + regions].mean(1, float) if start >= 0 else np.zeros(regions)
    )


def at_first_look(scene: Scene, tree: Tree, first: dict[str, Evidence], start: int) -> Rivals:
    """Those of each noun's kind that look most like its words. `start` is the tree's first node."""
    names, rows, rivals = scene.regions.categories, first[IS_IT].of_nodes[start:], {}
    for noun, most in described_nouns(tree).items() if scene.picture and names else ():
        links = (n for n in children(tree, noun, *LINK_HEADS) if not is_negated(tree, n))
        fits = over_views(first[IS_IT], rows[noun], len(names)) / 2
        fits += sum(over_views(first[SIMILARITY], rows[n], len(names)) for n in (noun, *links))
        kind = named_categories(tree)[noun] or names[fits.argmax()]
        rivals[noun] = [n for n in np.argsort(-fits).tolist() if names[n] == kind][:most]
    return rivals


def gather(
    scenes: Sequence[Scene],
    trees: Sequence[Tree],
    config: DataConfig,
    encoders: "Encoders",
    fitted: Fitted,
) -> dict[str, Evidence]:
    """All evidence of a dataset, which is prepared before a model can say who competes."""
    first, asked, start = evidence.gather(scenes, trees, config, encoders, fitted), [], 0
    owners = (s for s in searched(scenes, config.searched_photos) for _ in s.expressions)
    for scene, tree in zip(owners, trees, strict=True):
        asked.append((scene, tree, at_first_look(scene, tree, first, start)))
        start += len(tree.words)
    return first | {CLOSE_UP: of_rivals(asked, config, encoders, fitted)}
