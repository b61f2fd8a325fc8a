"""A closer look: what SigLIP 2 makes of a noun's rivals, each on its own crop.

Other sources read every region. This one reads a few for each noun, and says how those differ
from each other. It says nothing of the rest, nor of a noun that has no rival or no word on looks.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nmtree.config import DataConfig
from nmtree.data.nouns import plural, synonyms
from nmtree.data.records import Scene
from nmtree.language import Tree
from nmtree.models.batch import Evidence
from nmtree.plus import crops
from nmtree.plus.phrases import LINK_HEADS, NOUN_HEADS
from nmtree.plus.queries import is_negated, named_categories, queries, whole_query
from nmtree.plus.sources.detection import IsIt
from nmtree.plus.sources.similarity import Similarity, common_phrases, likeness
from nmtree.plus.sources.source import Judge
from nmtree.preprocessing import Fitted

if TYPE_CHECKING:  # a prepared file trains without its libraries
    from nmtree.vision.encoders import Encoders

MOST_RIVALS, MOST_OF_A_CONTEXT, MOST_NOUNS = 6, 3, 3
# By logistic regression on 60 training photos of coco_small. What the whole square shows may be a
# neighbour's. And a close-up takes the place of part of the first look, which has its own trust.
_OF_THE_SQUARE, _OF_THE_FIRST_LOOK = 0.8, 0.35

type Rivals = dict[int, list[int]]  # by the node of a noun


class Asked(NamedTuple):
    scene: Scene
    tree: Tree
    rivals: Rivals


def _links(tree: Tree, noun: int) -> list[int]:
    below = (n for n, parent in enumerate(tree.parents) if parent == noun)
    return [n for n in below if tree.dependencies[n] in LINK_HEADS]


def described_nouns(tree: Tree) -> dict[int, int]:
    """The nouns that say more of their looks than a category, with the most rivals of each."""
    texts, named, found = queries(tree), named_categories(tree), dict[int, int]()
    for noun in (n for n, label in enumerate(tree.dependencies) if label in NOUN_HEADS):
        names, is_root = synonyms(named[noun] or ""), tree.parents[noun] < 0
        is_narrower = texts[noun] not in ("", *names, *map(plural, names))
        says_more = is_narrower or any(texts[link] for link in _links(tree, noun))
        if is_root and (says_more or whole_query(tree) != texts[noun]):
            found = {noun: MOST_RIVALS} | found
        elif says_more and named[noun]:
            found[noun] = MOST_OF_A_CONTEXT
    return dict([*found.items()][:MOST_NOUNS])


def at_first_look(scene: Scene, tree: Tree, first: dict[str, Evidence], start: int) -> Rivals:
    """Those of each noun's kind that look most like its words. `start` is the tree's first node.

    A dataset is prepared before there is a model to say which regions compete.
    """
    names, rivals = np.array(scene.regions.categories), {}

    def seen(source: str, node: int) -> np.ndarray:
        values, of_nodes, _ = first[source]
        row = of_nodes[start + node]
        return values[row : row + len(names)].mean(1, float) if row >= 0 else np.zeros(len(names))

    for noun, most in described_nouns(tree).items():
        own = [noun, *(link for link in _links(tree, noun) if not is_negated(tree, link))]
        fits = seen(IsIt.name, noun) / 2 + sum(seen(Similarity.name, node) for node in own)
        kind = named_categories(tree)[noun] or names[fits.argmax()]
        rivals[noun] = [n for n in np.argsort(-fits).tolist() if names[n] == kind][:most]
    return rivals


def _texts(tree: Tree, noun: int) -> dict[int | None, str]:
    """What a noun's rivals are compared with, by node; None stands for the whole expression."""
    texts = queries(tree)
    found: dict[int | None, str] = {node: texts[node] for node in (noun, *_links(tree, noun))}
    if tree.parents[noun] < 0:
        found[None] = whole_query(tree)
    return {node: text for node, text in found.items() if text}


def _scores(
    close: np.ndarray, first: np.ndarray, texts: np.ndarray, common: np.ndarray
) -> np.ndarray:
    """(T, R, 2), from R rivals' vectors of both looks. Over the rivals, the mean is 0."""
    seen = likeness(close, texts, common)
    seen[:, :, crops.ATTENDED] -= _OF_THE_SQUARE * seen[:, :, crops.SQUARE]
    before = likeness(first, texts, common).mean(2, keepdims=True)
    scores = seen[:, :, [crops.ATTENDED, crops.EVEN]] - _OF_THE_FIRST_LOOK * before
    return scores - scores.mean(1, keepdims=True)


class CloseUp(Judge):
    name = "close_up"
    views = 2
    first_trust = 1.0
    less_its_noun = True

    def of_rivals(
        self, asked: Sequence[Asked], config: DataConfig, encoders: "Encoders", fitted: Fitted
    ) -> Evidence:
        """For these expressions, one after another."""
        name, common = config.region_encoder, common_phrases(config, encoders, fitted)
        starts = np.cumsum([0, *(len(each.tree.words) for each in asked)])
        of_nodes, of_expressions = np.full(starts[-1], -1), np.full(len(asked), -1)
        nouns = [
            (number, scene, _texts(tree, noun), regions)
            for number, (scene, tree, rivals) in enumerate(asked)
            for noun, regions in rivals.items()
            if len(regions) > 1
        ]
        wanted = [(scene, region) for _, scene, _, regions in nouns for region in regions]
        close = iter(crops.vectors(name, wanted, encoders))
        store, keys = encoders.regions(name, config.tiles, [scene for _, scene, _, _ in nouns])
        said = [text for _, _, texts, _ in nouns for text in texts.values()]
        vectors = encoders.text_store(name, said, half=True).read_by_key(said)

        values, row = [np.zeros((0, self.views), np.float16)], 0
        for key, (number, scene, texts, regions) in zip(keys, nouns, strict=True):
            looks = np.stack([next(close) for _ in regions]), store.read([key])[0][regions]
            own = np.concatenate([vectors[text] for text in texts.values()])
            for node, scores in zip(texts, _scores(*looks, own, common), strict=True):
                if node is None:
                    of_expressions[number] = row
                else:
                    of_nodes[starts[number] + node] = row
                values.append(np.zeros((len(scene.regions), self.views), np.float16))
                values[-1][regions], row = scores, row + len(scene.regions)
        return Evidence(np.concatenate(values), of_nodes, of_expressions)
