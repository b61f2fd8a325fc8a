"""A closer look: what SigLIP 2 makes of a noun's rivals, each on its own crop.

Other sources read every region. This one reads a few for each noun, and says how those differ
from each other. It says nothing of the rest, nor of a noun that has no rival or no word on looks.

A crop is an unstretched square, and a region's vectors are pooled from the patches that its box
covers. That tells rivals apart better than the vector of a tight crop does.

Crops and OWL-ViT also give a second opinion on the category of a box that has no label. In one pass
over a photo, an umbrella shares its patches with the person under it.
"""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np

from nmtree.config import DataConfig
from nmtree.data.nouns import caption, plural, synonyms
from nmtree.data.records import Scene, box_iou
from nmtree.files import digest
from nmtree.language import Tree
from nmtree.models.batch import Evidence
from nmtree.plus import evidence, open_vocabulary
from nmtree.plus.evidence import likeness
from nmtree.plus.grammar import LINK_HEADS
from nmtree.plus.queries import PhraseTree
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
QUERIES = "category_queries"  # the open detector's vector of each name, as a checkpoint keeps it
# By logistic regression on 270 training photos, each with a region head that had not seen it.
_OF_THE_HEAD, _OF_THE_DETECTOR, _OF_THE_CROP = 0.52, 1.87, 1.25
_IN_DOUBT, _MOST_CROPS = 0.55, 4  # the best category's probability; and for one photo
_LEAST = 1e-6

type Crop = tuple[Scene, int]  # a photo, and one of its regions
type Rivals = dict[int, list[int]]  # by the node of a noun


def _encode(name: str, wanted: Sequence[Crop]) -> Iterator[np.ndarray]:
    from nmtree.data.photos import pixels
    from nmtree.vision import one_pass

    for part in batched(wanted, _BATCH):
        pictures, within = [], []
        for scene, region in part:
            box = scene.regions.boxes[region].reshape(2, 2)
            half = max(_SIDE * (box[1] - box[0]).max() / 2, 1)
            square = (box.mean(0) + [[-half], [half]]).round().clip(0, [scene.width, scene.height])
            pictures.append(pixels(scene).crop(tuple(square.flat)))
            within.append((box - square[0]) / (square[1] - square[0]).clip(1))
        for box, grid in zip(within, one_pass.quick_grids(name, pictures), strict=True):
            own, whole = one_pass.pool(name, (grid, grid), np.array([box.ravel(), [0, 0, 1, 1]]))
            yield np.stack([own[0], own[1], whole[0]])


def crops(name: str, wanted: Sequence[Crop], encoders: "Encoders") -> list[np.ndarray]:
    """(3, D) for each. A new one costs about as much as the first look at a photo."""
    keys = [
        digest(encoders.key(scene, with_boxes=False), scene.regions.boxes[region].round().tolist())
        for scene, region in wanted
    ]
    store = encoders.stores.named("close_ups", 2, revision(name))
    store.fill(dict(zip(keys, wanted, strict=True)), lambda part: _encode(name, part), chunk=64)
    return store.read(keys)


def described_nouns(tree: PhraseTree) -> dict[int, int]:
    """The nouns that say more of their looks than a category, with the most rivals of each."""
    texts, found = tree.queries, dict[int, int]()
    for noun, category in tree.named.items():
        names = synonyms(category)
        is_narrower = texts[noun] not in ("", *names, *map(plural, names))
        says_more = is_narrower or any(texts[link] for link in tree.children(noun, *LINK_HEADS))
        if noun == tree.root and (says_more or texts[-1] != texts[noun]):
            found = {noun: MOST_RIVALS} | found
        elif says_more and category:
            found[noun] = MOST_OF_A_CONTEXT
    return dict([*found.items()][:MOST_NOUNS])


def of_rivals(
    asked: Sequence[tuple[Scene, PhraseTree, Rivals]],
    config: DataConfig,
    encoders: "Encoders",
    fitted: Fitted,
) -> Evidence:
    """For these expressions, one after another. Over a noun's rivals, the mean is 0."""
    name, common = config.region_encoder, evidence.common_phrases(config, encoders, fitted)
    keys, nouns, rows = [], [], {}
    for number, (scene, tree, rivals) in enumerate(asked):
        keys.append([(number, node) for node in range(len(tree.queries))])
        for noun, regions in rivals.items():
            nodes = noun, *tree.children(noun, *LINK_HEADS), -1 if noun == tree.root else noun
            if len(regions) > 1:
                texts = {keys[-1][node]: tree.queries[node] for node in nodes if tree.queries[node]}
                nouns.append((scene, texts, regions))

    close = iter(crops(name, [(s, n) for s, _, regions in nouns for n in regions], encoders))
    store, _ = encoders.regions(name, config.tiles, [scene for scene, _, _ in nouns])
    said = [text for _, texts, _ in nouns for text in texts.values()]
    vectors = encoders.text_store(name, said, half=True).read_by_key(said)
    for scene, texts, regions in nouns:
        own, (first,) = (
            [vectors[text] for text in texts.values()],
            store.read([encoders.key(scene)]),
        )
        seen = likeness(np.stack([next(close) for _ in regions]), own, common)
        seen[..., ATTENDED] -= _OF_THE_SQUARE * seen[..., SQUARE]
        before = likeness(first[regions], own, common).mean(2, keepdims=True)
        scores = seen[..., :SQUARE] - _OF_THE_FIRST_LOOK * before
        for key, of_text in zip(texts, scores, strict=True):
            rows[key] = np.zeros((len(first), 2))
            rows[key][regions] = of_text - of_text.mean(0)
    return evidence.collected(rows, keys, 2)


def over_views(source: Evidence, node: int, scene: Scene) -> np.ndarray:
    """(K,): the mean of a node's rows, or for -1 the first expression's; zeros if it has none."""
    start, count = (
        source.of_nodes[node] if node >= 0 else source.of_expressions[0],
        len(scene.regions),
    )
    return source.values[start:][:count].mean(1, float) if start >= 0 else np.zeros(count)


def at_first_look(scene: Scene, tree: PhraseTree, first: dict[str, Evidence], start: int) -> Rivals:
    """Those of each noun's kind that look most like its words. `start` is the tree's first node."""
    names, rivals = scene.regions.categories, {}
    for noun, most in described_nouns(tree).items() if scene.picture and names else ():
        links = (n for n in tree.children(noun, *LINK_HEADS) if not tree.is_negated(n))
        fits = over_views(first[evidence.IS_IT], start + noun, scene) / 2
        fits += sum(
            over_views(first[evidence.SIMILARITY], start + n, scene) for n in (noun, *links)
        )
        kind = tree.named[noun] or names[fits.argmax()]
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
    for scene, tree in evidence.with_scenes(trees, scenes, config):
        asked.append((scene, tree, at_first_look(scene, tree, first, start)))
        start += len(tree.words)
    return first | {evidence.CLOSE_UP: of_rivals(asked, config, encoders, fitted)}


def fit(training: Sequence[Scene], config: DataConfig, encoders: "Encoders") -> Fitted:
    """Beside the evidence's: the open detector's vector of each of the region head's names."""
    names = sorted({name for scene in training for name in scene.regions.categories} - {""})
    vectors = open_vocabulary.queries(config.open_detector, [*map(caption, names)], encoders)
    own = {QUERIES: np.vstack([*vectors.values()])} if names else {}
    return {**evidence.fit(training, config, encoders), **own}


def corrected(
    scenes: Sequence[Scene],
    probabilities: Sequence[np.ndarray],
    config: DataConfig,
    encoders: "Encoders",
    fitted: Fitted,
) -> list[np.ndarray]:
    """For each scene, (K, names), from the region head's."""
    from scipy.special import softmax

    found = list(probabilities)
    if QUERIES not in fitted:
        return found
    seen = {
        n: s for n, s in enumerate(evidence.searched(scenes, config.searched_photos)) if s.picture
    }
    proposals = open_vocabulary.proposals(config.open_detector, [*seen.values()], encoders)
    doubtful = []
    for rows, (number, scene) in zip(proposals, seen.items(), strict=True):
        boxes, logits = open_vocabulary.scored(rows, fitted[QUERIES])
        is_it = evidence.detected(logits, box_iou(scene.relative_boxes, boxes)).T
        of_head = np.log(found[number].astype(float) + _LEAST)
        found[number] = softmax(_OF_THE_HEAD * of_head + _OF_THE_DETECTOR * is_it, axis=1)
        sure = found[number].max(1)
        unlabelled = (n for n in sure.argsort() if not scene.regions.categories[n])
        doubtful += [(number, n) for n in unlabelled if sure[n] < _IN_DOUBT][:_MOST_CROPS]

    close = crops(config.region_encoder, [(seen[s], n) for s, n in doubtful], encoders)
    names = fitted["name_vectors"].astype(np.float32)
    average = fitted["mean"].astype(np.float32).reshape(2, -1).mean(0)
    for (number, region), views in zip(doubtful, close, strict=True):
        of_crop = _OF_THE_CROP * evidence.COSINE_UNIT * names @ (views[EVEN] - average)
        found[number][region] = softmax(np.log(found[number][region]) + of_crop)
    return found
