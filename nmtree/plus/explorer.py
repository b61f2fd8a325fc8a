"""A page for JupyterLab: ask a model, or two, about an example or a photo of your own.

The widgets hold the state. Each change goes through `_go`, which then draws all anew.
"""

import functools
import io
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import ipywidgets as widgets
from PIL import Image

from nmtree import methods
from nmtree.checkpoint import Checkpoint
from nmtree.config import DataConfig
from nmtree.data import names
from nmtree.data.records import check_expression
from nmtree.errors import InputError
from nmtree.experiment import Study
from nmtree.explain.view import View
from nmtree.files import project_dir
from nmtree.plus.ground import load_checkpoint, scene_of
from nmtree.plus.inference import Grounder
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
        self._busy = False
        self._examples_of = ""  # the run whose examples are listed; the shipped model has none
        self._key: _Key | None = None
        self._flips = set[int]()
        self.photo: Image.Image | None = None  # it takes the example's place
        self._photo_name = ""

        models = [(label, name) for name, label in self._labels.items()]
        half, whole = {"width": "28em"}, {"width": "40em"}
        self.run = widgets.Dropdown(options=models, description="Model", layout=half)
        self.beside = widgets.Dropdown(
            options=[(_NO_MODEL, _NO_MODEL), *models], description="Beside", layout=half
        )
        self.example = widgets.Dropdown(description="Example", layout=whole)
        self.previous = widgets.Button(description="Previous")
        self.next = widgets.Button(description="Next")
        self.split = widgets.Dropdown(options=[_ALL_SPLITS], description="Split")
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

        self._on(self.run, self._choose_run)
        self._on(self.example, self._choose_example)
        self._on(self.path, self._choose_path)
        self._on(self.upload, self._take_upload)
        self._on(self.text, lambda _: self._flips.clear())
        for widget in (self.split, self.errors):
            self._on(widget, lambda _: None if self.photo else self._choose_example(self._key))
        for widget in (self.beside, self.top_down):
            self._on(widget, lambda _: None)
        self.previous.on_click(lambda _: self._go(self._move, -1))
        self.next.on_click(lambda _: self._go(self._move, 1))
        self._go(self._choose_run, self.run.value)

    def _on(self, widget: widgets.Widget, change: Callable) -> None:
        widget.observe(lambda event: self._go(change, event.new), "value")

    def _new_flip_button(self, node: int) -> widgets.ToggleButton:
        button = widgets.ToggleButton(tooltip="Flip between Sum and Comp", layout={"width": "auto"})
        self._on(button, lambda on: self._flips.add(node) if on else self._flips.discard(node))
        return button

    # The examples

    def _read_examples(self, name: str) -> dict[_Key | None, Any]:
        """A run's rows of `predictions()`, on its first kind of regions."""
        if name not in self._runs:
            return {}
        rows = self._runs[name].predictions()
        rows = rows[rows.regions == rows.groupby("dataset").regions.transform("first")]
        return {(row.dataset, row.image, row.expression_id): row for row in rows.itertuples()}

    def _listed(self) -> dict[_Key | None, Any]:
        """Those that the filters leave."""
        return {
            key: row
            for key, row in self._examples(self._examples_of).items()
            if self.split.value in (_ALL_SPLITS, row.split)
            and not (self.errors.value and row.correct)
        }

    def _checkpoint(self, name: str) -> Checkpoint:
        return self._runs[name].checkpoint if name in self._runs else load_checkpoint(name)

    def _knows_photos(self, name: str) -> bool:
        run = self._runs.get(name)
        return run is None or (run.dataset not in names.GENERATED and run.features != "layout")

    # The changes

    def _choose_example(self, key: _Key | None) -> None:
        """That one if the filters leave it, and otherwise their first."""
        rows = self._listed()
        self._key = key if key in rows else next(iter(rows), None)
        self.text.value = rows[self._key].expression if rows else ""
        self.run.value = self._examples_of or self.run.value
        self.photo, self.path.value = None, ""
        self._flips.clear()

    def _move(self, by: int) -> None:
        keys = list(self._listed())
        self._choose_example(
            keys[(keys.index(self._key) + by) % len(keys)] if self._key in keys else None
        )

    def _choose_run(self, name: str) -> None:
        self._flips.clear()
        if rows := self._examples(name):
            self._examples_of, split = name, self.split.value
            self.split.options = [_ALL_SPLITS, *dict.fromkeys(row.split for row in rows.values())]
            self.split.value = split if split in self.split.options else _ALL_SPLITS
            if not (self.photo or self._key in rows):
                self._choose_example(None)

    def _choose_photo(self, source: Any, name: str) -> None:
        self.photo, self._photo_name = read_photo(source, name), name
        self._flips.clear()
        row = self._examples(self._examples_of).get(self._key)
        if row and row.expression == self.text.value:  # a typed one stays
            self.text.value = ""
        if not self._knows_photos(self.run.value):
            self.run.value = SHIPPED

    def _choose_path(self, path: str) -> None:
        if path:
            self._choose_photo(_located(path), path)
        else:
            self._choose_example(self._key)

    def _take_upload(self, files: list[dict]) -> None:
        self.upload.value = ()  # so that the same file can come again
        self._choose_photo(io.BytesIO(files[-1]["content"]), files[-1]["name"])
        self.path.value = ""

    def _go(self, change: Callable, value: Any) -> None:
        if self._busy:  # a change is setting another widget
            return
        self._busy, self.status.value, is_changed = True, "Working\u2026", False
        try:
            change(value)
            is_changed = True
            self._draw_menu()
            self.status.value = plain(self._draw_answers())
        except InputError as error:
            self.status.value = plain(str(error))
            if is_changed:  # a refused change leaves the answer
                self.view.value, self.nodes.children = "", ()
        finally:
            self._busy = False

    # Drawing

    def _draw_menu(self) -> None:
        rows = self._listed()
        is_listed = self._key in rows and not self.photo
        place = list(rows).index(self._key) if is_listed else 0
        options = [(f"{n}: {row.expression}", key) for n, (key, row) in enumerate(rows.items(), 1)]
        self.example.options = options[max(0, place - _LISTED // 2) :][:_LISTED]
        self.example.value = self._key if is_listed else None
        count = f"{len(rows):,} {'errors' if self.errors.value else 'examples'}"
        self.count.value = f"{place + 1:,} of {count}" if is_listed else count
        self.split.disabled = self.errors.disabled = bool(self.photo)  # they filter examples

    def _view(self, name: str, flips: list[int]) -> View:
        text, row = check_expression(self.text.value), self._examples(name).get(self._key)
        if not self.photo and row and text == row.expression:
            return self._runs[name].example(row.example, flips)
        grounder = Grounder(self._checkpoint(name), given=not self.photo)
        if self.photo:
            scene = grounder.detect(scene_of(self.photo), DataConfig.detector)
        else:
            row = self._examples(self._examples_of)[self._key]
            scene = self._runs[self._examples_of].scene(row.example)
        view = grounder.answer(scene, text, flips)._view()
        if view.trace is None:
            raise InputError("No region was found in this picture.")
        # The confidence is calibrated on photos, and on the model's own assembly.
        return view if self.photo and not flips else replace(view, confidence=None)

    def _draw_flip_buttons(self, view: View) -> None:
        """Each has its word's place in the sentence, since a word may come several times."""
        can_flip = getattr(self._checkpoint(self.run.value).model, "comp", None)
        spans, buttons = spans_of_words(view), []
        for number, node in enumerate(view.trace.nodes if view.trace and can_flip else []):
            if node.module in ("Sum", "Comp"):
                _, end = spans.get(number, (0, 0))
                said = view.title[len(view.title) - len(view.expression) : end]
                button = self._flip_button(number)
                button.description = (
                    f"word {len(said.split()) or number + 1}, {node.word}: {node.module}"
                )
                button.value = number in self._flips
                button.button_style = "warning" if button.value else ""
                buttons.append(button)
        self.nodes.children = buttons

    def _draw_answers(self) -> str:
        """Returns the line of status."""
        if not (self.photo or self._key):
            raise InputError(
                "No example fits these filters." if self._examples_of else "Give a photo."
            )
        if self.photo and not self.text.value.strip():
            self.view.value = as_html(
                View(self._photo_name, self.photo, scene_of(self.photo).regions)
            )
            self.nodes.children = ()
            return "Type an expression, and press Enter."
        run, beside = self.run.value, self.beside.value
        views = {run: self._view(run, sorted(self._flips))}
        if beside not in (_NO_MODEL, run):
            views[beside] = self._view(beside, [])
        self._draw_flip_buttons(views[run])
        columns, status = "", f"On {self._photo_name}"
        for name, view in views.items():
            page = as_html(replace(view, top_down=self.top_down.value or view.top_down))
            columns += _COLUMN.format(plain(self._labels[name]), page)
            if not self._knows_photos(name):
                status += f". Warning: {self._labels[name]} has never seen a photo's pixels"
        self.view.value = f'<div style="display: flex; gap: 2em">{columns}</div>'
        return status if self.photo else ""


def explore(study: Study) -> widgets.Widget:
    """The page, over the study's finished runs and the shipped model."""
    return _Explorer(study)
