"""The examples of one prepared file, with the pictures and masks that its dataset has."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nmtree.data import names
from nmtree.data.records import Regions, Scene, Source
from nmtree.explain.example import Example
from nmtree.explain.tracer import Tracer
from nmtree.explain.view import picture
from nmtree.prepare.selection import select
from nmtree.prepare.spec import Spec
from nmtree.prepared import Prepared
from nmtree.vision import masks


@dataclass(eq=False)
class Gallery:
    """A `row` is an expression's number in the prepared file. Nothing is read before its use."""

    spec: Spec
    checkpoint: Any = None  # a run's
    answers: Any = None  # and its predictions on this file

    @cached_property
    def prepared(self) -> Prepared:
        return self.spec.load()

    @cached_property
    def tracer(self) -> Tracer:
        return Tracer(self.checkpoint, self.prepared)

    @cached_property
    def source(self) -> Source | None:
        """None for a file that came without its dataset."""
        return None if names.is_prepared(self.spec.dataset) else select(self.spec)

    def scene(self, row: int) -> Scene:
        """As the model met it."""
        data = self.prepared
        image = data.image[row]
        own = slice(*data.region_start[image : image + 2])
        categories = tuple(data.spelt("category", own))  # with the predicted ones
        if self.source:
            scene = self.source.scenes[image]
            return replace(scene, regions=replace(scene.regions, categories=categories))
        width, height = data.image_size[image].tolist()
        return Scene(data.images[image], width, height, Regions(data.boxes[own], categories))

    def example(self, row: int, with_masks: bool = False) -> Example:
        """Without an answer."""
        data, scene = self.prepared, self.scene(row)
        target, true_box = int(data.target[row]), data.true_box[row]
        example = Example(
            expression=data.texts[row],
            picture=picture(scene),
            regions=scene.regions,
            tree=data.tree(row),
            truth=target if target >= 0 else None,
            true_box=None if np.isnan(true_box).any() else true_box,
        )
        if not (with_masks and self.source and scene.regions.masks):
            return example
        asked = [(s.regions.masks, e) for s in self.source.annotated for e in s.expressions]
        annotated, expression = asked[row]
        *found, true_mask = (
            masks.decode(masks.run_lengths(mask, scene.width, scene.height))
            for mask in (*scene.regions.masks, annotated[expression.target] if annotated else None)
        )
        return replace(example, masks=found, true_mask=true_mask)
