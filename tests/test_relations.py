"""`coco_relations`: its answers against a plain solver, and its splits."""

from random import Random

import numpy as np
import pytest

from nmtree.data import family, names
from nmtree.data.catalog import Dataset, read_family
from nmtree.data.records import Regions, Scene
from nmtree.data.relations import KINDS, wording
from nmtree.data.relations.descriptions import Describer
from nmtree.plus.nouns import CATEGORY_OF


def scene(seed):
    rng = np.random.default_rng(seed)
    corners, sides = rng.uniform(0, 500, (11, 2)), rng.uniform(30, 110, (11, 2))
    categories = (*["cup"] * 4, "dog", "dog", "cat", "cat", "cat", "car", "person")
    boxes = np.hstack([corners, corners + sides]).astype(np.float32)
    return Scene(str(seed), 640, 640, Regions(boxes, categories))


def solve(thing, regions):
    """The regions that fit, by centres and areas alone. None for a relation that needs more."""
    centre, sides = (
        (regions.boxes[:, :2] + regions.boxes[:, 2:]) / 2,
        regions.boxes[:, 2:] - regions.boxes[:, :2],
    )
    keys = {"left": centre[:, 0], "right": -centre[:, 0], "top": centre[:, 1]}
    keys |= {"bottom": -centre[:, 1], "smallest": sides.prod(1), "largest": -sides.prod(1)}
    own = [n for n, name in enumerate(regions.categories) if name == thing.box.category]
    if relation := thing.relation:
        anchors = solve(relation.anchors[0], regions)
        if anchors is None or relation.name not in (*keys, "closest", "farthest"):
            return None
        (anchor,) = anchors
        own = [n for n in own if n != anchor]
        if relation.name in keys:
            key = keys[relation.name]
            own = [n for n in own if (key[n] < key[anchor]) != relation.negated]
            if relation.directly:
                assert len(own) > 1
                own = [max(own, key=key.__getitem__)]
        else:
            own.sort(key=lambda n: np.hypot(*centre[n] - centre[anchor]))
            own = [(own if relation.name == "closest" else own[::-1])[relation.rank]]
    if selection := thing.selection:
        own.sort(key=keys.get(selection.order, keys["left"]).__getitem__)
        rank = len(own) // 2 if selection.order == "middle" else selection.rank
        return own[1:] if selection.negated else [own[rank]]
    return own


@pytest.mark.parametrize("kind", sorted({*KINDS, "deep"} - {"between", "next", "with", "on"}))
def test_an_expression_has_one_answer_and_needs_its_relation(kind):
    solved = 0
    for seed in range(40):
        own = scene(seed)
        thing = Describer(own, Random(seed)).describe(kind)
        if thing and (answers := solve(thing, own.regions)) is not None:
            assert answers == [thing.box.region]
            assert own.regions.categories.count(thing.box.category) > 1
            solved += 1
    assert solved >= 3


def test_the_context_nouns_are_where_it_says():
    for seed in range(30):
        own, rng = scene(seed), Random(seed)
        if thing := Describer(own, rng).describe("two_hops"):
            text, contexts, starts = wording.worded(thing, rng, unseen=seed % 2 == 1)
            named = [CATEGORY_OF[text[start:].split()[0]] for start in starts]
            assert len(named) == 2 and named == [own.regions.categories[n] for n in contexts]


def test_unseen_phrasings_are_in_no_table_of_training():
    tables = wording.WORDS["phrasings"].values()
    seen, unseen = ({each for own in tables for each in own[side]} for side in ("seen", "unseen"))
    assert len(unseen) > 40 and not seen & unseen


def test_it_is_seeded_and_trains_on_no_evaluated_image(root, work):
    first = Dataset(names.RELATIONS, root).read().scenes
    for shard in work.rglob("*.h5"):
        shard.unlink()
    again = Dataset(names.RELATIONS, root).read().scenes
    assert [s.expressions for s in first] == [s.expressions for s in again]
    trained = {s.id for s in first if s.expressions[0].split == "train"}
    assert trained and not trained & family.evaluated_images(list(read_family(root).values()))
