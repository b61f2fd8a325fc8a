"""The examples of one prepared file, with the pictures and masks that its dataset has."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from nmtree.data import names
from nmtree.data.records import Regions, Scene, Source
from nmtree.explain.example import Example
from nmtree.explain.view import picture
from nmtree.prepare.selection import select
from nmtree.prepare.spec import Spec
from nmtree.vision import masks


class Gallery:
    """A `row` is an expression's number in the prepared file."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self.prepared = spec, spec.load()

    @cached_property
    def _selection(self) -> Source | None:
        """None for a file that came without its dataset."""
        return None if names.is_prepared(self._spec.dataset) else select(self._spec)

    def scene(self, row: int) -> Scene:
        """As the model met it."""
        arrays, image = self.prepared, self.prepared.image[row]
        first = arrays.region_count[:image].sum()
        own = slice(first, first + arrays.region_count[image])
        categories = tuple(self.prepared.spelt("category", own))  # with the predicted ones
        if self._selection:
            scene = self._selection.scenes[image]
            return replace(scene, regions=replace(scene.regions, categories=categories))
        regions = Regions(arrays.boxes[own], categories)
        width, height = arrays.image_size[image].tolist()
        return Scene(self.prepared.images[image], width, height, regions)

    def images_with_pictures(self) -> set[str]:
        return {s.id for s in self._selection.scenes if s.picture} if self._selection else set()

    def example(self, row: int, with_masks: bool = False) -> Example:
        """Without an answer."""
        scene, target = self.scene(row), int(self.prepared.target[row])
        true_box = self.prepared.true_box[row]
        example = Example(
            expression=self.prepared.texts[row],
            picture=picture(scene),
            regions=scene.regions,
            tree=self.prepared.tree(row),
            truth=target if target >= 0 else None,
            true_box=None if np.isnan(true_box).any() else true_box,
        )
        if not (with_masks and self._selection and scene.regions.masks):
            return example
        images = self.prepared.image
        annotated = self._selection.annotated[images[row]]
        expression = annotated.expressions[row - np.searchsorted(images, images[row])]
        true = annotated.regions.masks[expression.target] if annotated.regions.masks else None
        *found, true_mask = (
            masks.decode(masks.run_lengths(mask, scene.width, scene.height))
            for mask in (*scene.regions.masks, true)
        )
        return replace(example, masks=found, true_mask=true_mask)
