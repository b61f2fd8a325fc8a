"""A page for JupyterLab: type an expression, see the tree, flip a node, browse the errors."""

import functools
import html
import io
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ipywidgets as widgets
import numpy as np
from PIL import Image

from nmtree.config import DataConfig
from nmtree.data.names import GENERATED
from nmtree.data.photos import Loaded, read_photo
from nmtree.data.records import Regions, Scene, check_expression
from nmtree.errors import InputError
from nmtree.experiment.study import Study
from nmtree.explanation import figures
from nmtree.explanation.panels import View
from nmtree.explanation.sketch import picture
from nmtree.explanation.style import png
from nmtree.grounding import inference
from nmtree.training.checkpoint import Checkpoint
from nmtree.vision.detectors import find_shapes

_LISTED = 300  # examples in the menu


class _Explorer(widgets.VBox):
    def __init__(self, study: Study) -> None:
        runs = sorted(study.runs(), key=lambda run: run.method != "nmtree_plus")
        self._runs = {run.folder.name: run for run in runs if run.method != "siglip"}
        self._rows = functools.cache(lambda name: self._runs[name].predictions())
        self._photo: Image.Image | None = None
        self._trace: Callable[[list[int]], Any] | None = None
        self._busy = False

        wide = widgets.Layout(width="46em")
        self.run = widgets.Dropdown(
            options=[*self._runs, "shipped"], description="Run", layout=wide
        )
        self.example = widgets.Dropdown(description="Example", layout=wide)
        self.errors = widgets.Checkbox(description="Only errors", indent=False)
        self.upload = widgets.FileUpload(accept="image/*", description="Photo")
        self.text = widgets.Text(description="Expression", continuous_update=False, layout=wide)
        self.nodes = widgets.Box(layout=widgets.Layout(flex_flow="row wrap"))
        self.status = widgets.HTML()
        self.figure = widgets.Image(
            layout=widgets.Layout(max_width="100%", align_self="flex-start")
        )
        rows = [self.run, self.upload], [self.example, self.errors]
        super().__init__(
            [*map(widgets.HBox, rows), self.text, self.nodes, self.status, self.figure]
        )
        actions = (self.run, self._list), (self.errors, self._list), (self.example, self._pick)
        for widget, action in (*actions, (self.upload, self._open), (self.text, self._ask)):
            widget.observe(functools.partial(self._handle, action), "value")
        self._handle(self._list)

    def _handle(self, action: Callable[[], None], _change: Any = None) -> None:
        if self._busy:  # one widget is setting another
            return
        self._busy = True
        try:
            self._say("Working\u2026")
            action()
        except InputError as error:
            self._say(str(error))
            self.nodes.children, self.figure.layout.display = (), "none"
        finally:
            self._busy = False

    def _say(self, text: str) -> None:
        self.status.value = html.escape(text).replace("$", "<span>$</span>")

    def _list(self) -> None:
        if self.run.value == "shipped":
            self.example.options = []
            return self._ask()
        rows = self._rows(self.run.value)
        rows = rows[~rows.correct] if self.errors.value else rows
        texts = rows.expression[:_LISTED].items()
        self.example.options = [(f"{row}: {text}", row) for row, text in texts]
        self.example.index = 0 if len(rows) else None
        return self._pick() if self._photo is None else self._ask()

    def _pick(self) -> None:
        if self.example.value is None:
            raise InputError("This run has no errors.")
        self._photo = None
        self.text.value = self._rows(self.run.value).expression[self.example.value]
        self._ask()

    def _open(self) -> None:
        if self.upload.value:
            self._photo = read_photo(io.BytesIO(self.upload.value[-1]["content"]))
            self._ask()

    def _ask(self) -> None:
        run = self._runs.get(self.run.value)
        row, text = self.example.value, self.text.value
        if self._photo is not None:
            scene = Scene(
                "photo", *self._photo.size, Regions(np.zeros((0, 4)), ()), (), Loaded(self._photo)
            )
            if run and run.dataset in GENERATED:
                found = find_shapes(self._photo)
            else:
                found = inference.detect(scene, DataConfig.detector)
            scene = replace(scene, regions=found)
        elif run and row is not None:
            scene = run.scene(row)
        else:
            raise InputError("Upload a photo, and type an expression.")
        if not len(scene.regions):
            raise InputError("No region was found in this picture.")
        if run and self._photo is None and text == self._rows(self.run.value).expression[row]:
            self._trace, self._view = (
                lambda flip: run.example(row, flip).trace,
                run.example(row).view,
            )
        else:
            checkpoint = run.checkpoint if run else Checkpoint.load("shipped")
            encoded = inference.encode(checkpoint, scene, [check_expression(text)])
            self._trace = functools.partial(encoded.tracer.trace, 0)
            self._view = View(picture(scene), scene.regions.boxes)
        self._flips = {}
        trace: Any = self._trace([])
        for number, node in enumerate(trace.nodes):
            if node.module in ("Sum", "Comp") and trace.method != "nmtree_no_comp":
                button = widgets.ToggleButton(tooltip="Flip between Sum and Comp")
                button.observe(functools.partial(self._handle, self._draw), "value")
                self._flips[number] = button
        self.nodes.children = list(self._flips.values())
        self._draw()

    def _draw(self) -> None:
        assert self._trace is not None
        trace = self._trace([number for number, button in self._flips.items() if button.value])
        for number, button in self._flips.items():
            button.description = f"{trace.nodes[number].word}: {trace.nodes[number].module}"
            button.button_style = "warning" if button.value else ""
        self.figure.value = png(figures.draw(trace, self._view, trace.text))
        self.figure.layout.display = None
        self._say(
            f"\u201c{trace.text}\u201d: region {trace.index}, p = {trace.scores[trace.index]:.3f}"
        )


def explore(study: Study) -> widgets.Widget:
    """The page, over the study's finished runs and the shipped model."""
    return _Explorer(study)
