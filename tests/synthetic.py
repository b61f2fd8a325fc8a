"""Random forests over random regions, on which models are held to their references."""

import numpy as np

from nmtree.prepared import Prepared


def _parents(rng: np.random.Generator, length: int) -> np.ndarray:
    order, parents = rng.permutation(length), np.full(length, -1)
    for place in range(1, length):  # under one of the last few, as phrases nest
        parents[order[place]] = order[rng.integers(max(0, place - 3), place)]
    return parents


def forest(
    rng: np.random.Generator,
    images: int,
    regions: np.ndarray | None = None,
    lengths: np.ndarray | None = None,
) -> Prepared:
    """Shaped like RefCOCO: ten regions and seven expressions an image, of 3.4 words each.

    `regions` and `lengths` set the sizes of the first images and expressions instead.
    """
    region_count = rng.geometric(1 / 9, images).clip(max=74) + 1
    image = np.repeat(np.arange(images), 7)
    node_count = rng.negative_binomial(3, 3 / 5.4, len(image)) + 1
    for counts, given in ((region_count, regions), (node_count, lengths)):
        if given is not None:
            counts[: len(given)] = given
    nodes, total, candidates = node_count.sum(), region_count.sum(), region_count[image]
    location = rng.uniform(-1, 1, (total, 30)).astype(np.float32)
    location[:, :4] = np.sort(location[:, :4].reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    return Prepared(
        region_count=region_count,
        first_object=np.zeros(images, int),
        location=location,
        category=rng.integers(5, size=total),
        image=image,
        node_count=node_count,
        target=rng.integers(candidates),
        object=rng.integers(candidates),
        choices=np.zeros((len(image), 0), int),
        word=rng.integers(2000, size=nodes),
        tag=rng.integers(40, size=nodes),
        dependency=rng.integers(40, size=nodes),
        parent=np.concatenate([_parents(rng, length) for length in node_count]),
        role=rng.integers(3, size=nodes),
        image_size=np.ones((images, 2), int),
        boxes=location[:, :4],
        split=np.zeros(len(image), int),
        context=np.full(nodes, -1),
        features="layout",
        splits=["train"],
        symbols={"word": list(map(str, range(2000))), "dependency": ["prep", "amod"] * 20},
        images=[],
        texts=[],
        expression_ids=[],
    )
