"""A page for JupyterLab: ask a model, or two, about an example or a photo of your own.

All that the page shows follows from one `State`. A widget only proposes the next one.
"""

import functools
import io
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import numpy as np
from PIL import Image

from nmtree import methods
from nmtree.checkpoint import Checkpoint
from nmtree.config import DataConfig
from nmtree.data import names
from nmtree.data.records import Regions, check_expression
from nmtree.errors import InputError
from nmtree.experiment import Study
from nmtree.explain.view import View
from nmtree.files import project_dir
from nmtree.plus.candidates import detect
from nmtree.plus.ground import load_checkpoint, scene_of
from nmtree.plus.inference import IN_MEMORY, Grounder
from nmtree.plus.page import as_html, plain, spans_of_words
from nmtree.plus.photos import check_not_an_address, read_photo

SHIPPED, _NO_MODEL, _ALL_SPLITS = "shipped", "none", "all"
_LISTED = 50  # examples in the menu, around the chosen one
_UPLOAD_LIMIT = (
    "Jupyter drops an upload over 10 MB (100 MB under ./run_all.sh lab). "
    "Give a larger photo by its path."
)
_COLUMN = '<div style="flex: 1 1 0; min-width: 0"><b>{}</b>{}</div>'

type _Key = tuple[str, str, object]  # of an example in any run: its dataset, image and id


@dataclass(frozen=True)
class State:
    run: str
    beside: str = _NO_MODEL
    examples_of: str = ""  # the run whose examples are listed; the shipped model has none
    split: str = _ALL_SPLITS
    only_errors: bool = False
    example: _Key | None = None
    photo: Image.Image | None = None  # it takes the example's place
    photo_name: str = ""
    text: str = ""
    flips: frozenset[int] = frozenset()
    top_down: bool = False


def _located(typed: str) -> Path:
    """A path counts from the notebook's folder, or from the root of Jupyter's file browser."""
    check_not_an_address(text := typed.strip().strip("\"'"))
    path, root = Path(text).expanduser(), os.environ.get("JUPYTER_SERVER_ROOT")
    folders = list(dict.fromkeys([Path.cwd(), Path(root) if root else project_dir()]))
    tried = [*(folder / path for folder in folders), folders[-1] / text.lstrip("/")]
    if found := next(filter(os.path.isfile, tried), None):
        return found
    raise InputError(
        f"There is no photo {text}. Paths count from {' or '.join(map(str, folders))}."
    )


def _row(*children: widgets.Widget) -> widgets.Box:
    return widgets.Box(children, layout={"flex_flow": "row wrap"})


class _Explorer(widgets.VBox):
    def __init__(self, study: Study) -> None:
        runs = sorted(study.runs(), key=lambda run: run.method != "nmtree_plus")
        self._runs = {r.folder.name: r for r in runs if r.method != "siglip"}
        self._labels = {n: f"{r.label}, {r.dataset}, seed {r.seed}" for n, r in self._runs.items()}
        for name, method in methods.SHIPPED.items():
            self._labels[name] = f"shipped: {methods.label(method)} for photos"
        self._examples = functools.cache(self._read_examples)
        self._flip_button = functools.cache(self._new_flip_button)  # a new one would lose the focus
        self._drawing = False

        models = [(label, name) for name, label in self._labels.items()]
        half, whole = {"width": "28em"}, {"width": "40em"}
        self.run = widgets.Dropdown(options=models, description="Model", layout=half)
        self.beside = widgets.Dropdown(
            options=[(_NO_MODEL, _NO_MODEL), *models], description="Beside", layout=half
        )
        self.example = widgets.Dropdown(description="Example", layout=whole)
        self.previous = widgets.Button(description="Previous")
        self.next = widgets.Button(description="Next")
        self.split = widgets.Dropdown(description="Split")
        self.errors = widgets.Checkbox(description="Only errors")
        self.path = widgets.Text(
            description="Photo", placeholder="a path", continuous_update=False, layout=whole
        )
        self.upload = widgets.FileUpload(accept="image/*", description="Upload")
        self.text = widgets.Text(description="Expression", continuous_update=False, layout=whole)
        self.top_down = widgets.Checkbox(description="Top-down view (ours)")
        self.nodes = _row()
        self.count, self.status, self.view = widgets.HTML(), widgets.HTML(), widgets.HTML()
        controls = [
            _row(self.run, self.beside),
            _row(self.example, self.previous, self.next),
            _row(self.split, self.errors, self.count),
            _row(self.path, self.upload, widgets.HTML(f"<small>{_UPLOAD_LIMIT}</small>")),
            _row(self.text, self.top_down),
        ]
        super().__init__([*controls, self.nodes, self.status, self.view])

        self._on(self.run, self._with_run)
        self._on(self.beside, lambda name: replace(self.state, beside=name))
        self._on(self.example, lambda key: self._listed(replace(self.state, example=key)))
        self._on(self.split, lambda split: self._filtered(split=split))
        self._on(self.errors, lambda only: self._filtered(only_errors=only))
        self._on(self.path, lambda path: self._with_photo(path and _located(path), path))
        self._on(self.upload, self._with_upload)
        self._on(self.text, lambda text: replace(self.state, text=text, flips=frozenset()))
        self._on(self.top_down, lambda wanted: replace(self.state, top_down=wanted))
        self.previous.on_click(lambda _: self._go(self._moved, -1))
        self.next.on_click(lambda _: self._go(self._moved, 1))
        self.state = State(self.run.value)
        self._go(self._with_run, self.run.value)

    def _on(self, widget: widgets.Widget, change: Callable[[Any], State]) -> None:
        widget.observe(lambda event: self._go(change, event.new), "value")

    def _new_flip_button(self, node: int) -> widgets.ToggleButton:
        button = widgets.ToggleButton(tooltip="Flip between Sum and Comp", layout={"width": "auto"})
        self._on(button, lambda _: replace(self.state, flips=self.state.flips ^ {node}))
        return button

    # The examples

    def _read_examples(self, name: str) -> dict[_Key | None, Any]:
        """A run's rows of `predictions()`, on its first kind of regions."""
        if name not in self._runs:
            return {}
        rows = self._runs[name].predictions()
        rows = rows[rows.regions == rows.groupby("dataset").regions.transform("first")]
        return {(row.dataset, row.image, row.expression_id): row for row in rows.itertuples()}

    def _keys(self, state: State) -> list[_Key | None]:
        """Of those that the filters leave."""
        return [
            key
            for key, row in self._examples(state.examples_of).items()
            if state.split in (_ALL_SPLITS, row.split) and not (state.only_errors and row.correct)
        ]

    def _splits(self, name: str) -> list[str]:
        return [_ALL_SPLITS, *dict.fromkeys(row.split for row in self._examples(name).values())]

    def _checkpoint(self, name: str) -> Checkpoint:
        return self._runs[name].checkpoint if name in self._runs else load_checkpoint(name)

    def _knows_photos(self, name: str) -> bool:
        run = self._runs.get(name)
        return run is None or (run.dataset not in names.GENERATED and run.features != "layout")

    # From one state to the next

    def _listed(self, state: State) -> State:
        """At its example if the filters leave it, and otherwise at their first."""
        keys = self._keys(state) or [None]
        key = state.example if state.example in keys else keys[0]
        row = self._examples(state.examples_of).get(key)
        text = row.expression if row else ""
        run = state.examples_of or state.run
        return replace(
            state, run=run, example=key, photo=None, photo_name="", text=text, flips=frozenset()
        )

    def _filtered(self, **change: Any) -> State:
        state = replace(self.state, **change)
        return state if state.photo else self._listed(state)

    def _moved(self, by: int) -> State:
        state, keys = self.state, self._keys(self.state)
        if state.example in keys:
            state = replace(state, example=keys[(keys.index(state.example) + by) % len(keys)])
        return self._listed(state)

    def _with_run(self, name: str) -> State:
        state = replace(self.state, run=name, flips=frozenset())
        if name in methods.SHIPPED:
            return state
        split = state.split if state.split in self._splits(name) else _ALL_SPLITS
        state = replace(state, examples_of=name, split=split)
        return (
            state if state.photo or state.example in self._examples(name) else self._listed(state)
        )

    def _with_photo(self, source: Any, name: str) -> State:
        state = self.state
        if not name:
            return self._listed(state)
        row = self._examples(state.examples_of).get(state.example)
        return replace(
            state,
            run=state.run if self._knows_photos(state.run) else SHIPPED,
            photo=read_photo(source, name),
            photo_name=name,
            text="" if row and row.expression == state.text else state.text,  # keep a typed one
            flips=frozenset(),
        )

    def _with_upload(self, files: list[dict[str, Any]]) -> State:
        return self._with_photo(io.BytesIO(files[-1]["content"]), files[-1]["name"])

    def _go(self, change: Callable[[Any], State], value: Any) -> None:
        if self._drawing:  # the state is setting a widget
            return
        self._drawing = True
        self.status.value = "Working\u2026"
        before = self.state
        try:
            self.state = change(value)
            self.path.value = self.path.value if self.path.value == self.state.photo_name else ""
            self.status.value = plain(self._draw_answers(self.state))
        except InputError as error:
            self.status.value = plain(str(error))
            if self.state is not before:  # a refused change leaves the state, and its answer
                self.view.value, self.nodes.children = "", ()
        finally:
            self._draw_controls(self.state)
            self._drawing = False

    # Drawing a state

    def _draw_controls(self, state: State) -> None:
        rows, keys = self._examples(state.examples_of), self._keys(state)
        is_listed = state.example in keys and not state.photo
        place = keys.index(state.example) if is_listed else 0
        first = max(0, place - _LISTED // 2)
        near = enumerate(keys[first : first + _LISTED], first + 1)
        self.example.options = [(f"{number}: {rows[key].expression}", key) for number, key in near]
        self.example.index = place - first if is_listed else None
        count = f"{len(keys):,} {'errors' if state.only_errors else 'examples'}"
        self.count.value = f"{place + 1:,} of {count}" if is_listed else count
        self.split.options = self._splits(state.examples_of)
        self.split.value = state.split
        self.split.disabled = self.errors.disabled = state.photo is not None  # they filter examples
        self.run.value = state.run
        self.text.value = state.text
        self.upload.value = ()  # so that the same file can come again

    def _view(self, state: State, name: str, flips: list[int]) -> View:
        run, text = self._runs.get(name), check_expression(state.text)
        row = None if state.photo else self._examples(name).get(state.example)
        if run and row and text == row.expression:
            return run.example(row.example, flips)
        checkpoint = self._checkpoint(name)
        if state.photo:
            scene = scene_of(state.photo)
            scene = detect(checkpoint, scene, DataConfig.detector, IN_MEMORY)
        else:
            row = self._examples(state.examples_of)[state.example]
            scene = self._runs[state.examples_of].scene(row.example)
        answer = Grounder(checkpoint, given=not state.photo).answer(scene, text, flips)
        if answer.trace is None:
            raise InputError("No region was found in this picture.")
        view = answer._view()
        # The confidence is calibrated on photos, and on the model's own assembly.
        return view if state.photo and not flips else replace(view, confidence=None)

    def _draw_flip_buttons(self, state: State, view: View) -> None:
        """Each has its word's place in the sentence, since a word may come several times."""
        can_flip = getattr(self._checkpoint(state.run).model, "comp", None)
        nodes = view.trace.nodes if view.trace and can_flip else []
        spans, buttons = spans_of_words(view), []
        for number, node in enumerate(nodes):
            if node.module in ("Sum", "Comp"):
                _, end = spans.get(number, (0, 0))
                place = (
                    len(view.title[len(view.title) - len(view.expression) : end].split())
                    or number + 1
                )
                button = self._flip_button(number)
                button.description = f"word {place}, {node.word}: {node.module}"
                button.value = number in state.flips
                button.button_style = "warning" if button.value else ""
                buttons.append(button)
        self.nodes.children = buttons

    def _draw_answers(self, state: State) -> str:
        """Returns the line of status."""
        if not state.photo and state.example is None:
            raise InputError(
                "No example fits these filters." if state.examples_of else "Give a photo."
            )
        if state.photo and not state.text.strip():
            self.view.value = as_html(
                View(state.photo_name, state.photo, Regions(np.zeros((0, 4)), ()))
            )
            self.nodes.children = ()
            return "Type an expression, and press Enter."
        views = {state.run: self._view(state, state.run, sorted(state.flips))}
        if state.beside not in (_NO_MODEL, state.run):
            views[state.beside] = self._view(state, state.beside, [])
        self._draw_flip_buttons(state, views[state.run])
        columns, status = "", f"On {state.photo_name}"
        for name, view in views.items():
            page = as_html(replace(view, top_down=state.top_down or view.top_down))
            columns += _COLUMN.format(plain(self._labels[name]), page)
            if not self._knows_photos(name):
                status += f". Warning: {self._labels[name]} has never seen a photo's pixels"
        self.view.value = f'<div style="display: flex; gap: 2em">{columns}</div>'
        return status if state.photo else ""


def explore(study: Study) -> widgets.Widget:
    """The page, over the study's finished runs and the shipped model."""
    return _Explorer(study)
