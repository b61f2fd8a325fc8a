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
import pandas as pd
from PIL import Image

from nmtree import methods
from nmtree.data import names
from nmtree.data.records import Scene, check_expression
from nmtree.errors import InputError
from nmtree.experiment import Study
from nmtree.explain.example import picture
from nmtree.explain.view import View
from nmtree.files import project_dir
from nmtree.plus import inference
from nmtree.plus.ground import load_checkpoint, scene_of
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
    text: str | None = None  # None for the example's own
    flips: frozenset[int] = frozenset()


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


class _Explorer(widgets.VBox):
    def __init__(self, study: Study) -> None:
        runs = sorted(study.runs(), key=lambda run: run.method != "nmtree_plus")
        trained = (run for run in runs if run.method != "siglip")
        self._runs = {run.folder.name: run for run in trained}
        self._predictions = functools.cache(self._read_predictions)
        self._drawing = False
        models = [
            (f"{r.label}, {r.dataset}, seed {r.seed}", name) for name, r in self._runs.items()
        ]
        models += [
            (f"shipped: {methods.label(m)} for photos", n) for n, m in methods.SHIPPED.items()
        ]

        def wide(ems: int) -> dict[str, Any]:
            return {"layout": widgets.Layout(width=f"{ems}em", max_width="95%")}

        self.run = widgets.Dropdown(options=models, description="Model", **wide(28))
        self.beside = widgets.Dropdown(
            options=[(_NO_MODEL, _NO_MODEL), *models], description="Beside", **wide(28)
        )
        self.example = widgets.Dropdown(description="Example", **wide(40))
        self.previous, self.next = (
            widgets.Button(description=t, **wide(7)) for t in ("Previous", "Next")
        )
        self.split = widgets.Dropdown(description="Split", **wide(16))
        self.errors = widgets.Checkbox(description="Only errors", indent=False, **wide(9))
        self.count, self.status, self.view = widgets.HTML(), widgets.HTML(), widgets.HTML()
        self.path = widgets.Text(
            description="Photo", placeholder="a path", continuous_update=False, **wide(40)
        )
        self.upload = widgets.FileUpload(accept="image/*", description="Upload", **wide(10))
        self.text = widgets.Text(description="Expression", continuous_update=False, **wide(54))
        self.nodes = widgets.Box(layout=widgets.Layout(flex_flow="row wrap"))
        rows = [
            [self.run, self.beside],
            [self.example, self.previous, self.next],
            [self.split, self.errors, self.count],
            [self.path, self.upload, widgets.HTML(f"<small>{_UPLOAD_LIMIT}</small>")],
        ]
        lines = [widgets.Box(row, layout=widgets.Layout(flex_flow="row wrap")) for row in rows]
        super().__init__([*lines, self.text, self.nodes, self.status, self.view])

        changes: dict[Any, Callable[[Any], State]] = {
            self.run: self._with_run,
            self.beside: lambda name: replace(self.state, beside=name),
            self.example: self._at,
            self.split: lambda split: self._filtered(split=split),
            self.errors: lambda only: self._filtered(only_errors=only),
            self.path: lambda path: self._with_photo(path and _located(path), path),
            self.upload: lambda files: self._with_photo(
                io.BytesIO(files[-1]["content"]), files[-1]["name"]
            ),
            self.text: lambda text: replace(self.state, text=text, flips=frozenset()),
        }
        for widget, change in changes.items():
            widget.observe(
                lambda event, change=change: self._go(lambda: change(event.new)), "value"
            )
        self.previous.on_click(lambda _: self._go(lambda: self._moved(-1)))
        self.next.on_click(lambda _: self._go(lambda: self._moved(1)))
        self.state = State(models[0][1])
        self._go(lambda: self._with_run(self.state.run))

    # The examples

    def _read_predictions(self, name: str) -> pd.DataFrame:
        rows = self._runs[name].predictions()
        rows = rows[rows.regions == rows.groupby("dataset").regions.transform("first")]
        return rows.assign(key=list(zip(rows.dataset, rows.image, rows.expression_id, strict=True)))

    def _rows(self, state: State) -> pd.DataFrame:
        """Those that the filters leave."""
        if not state.examples_of:
            return pd.DataFrame(columns=["key", "split", "expression", "example"])
        rows = self._predictions(state.examples_of)
        rows = rows if state.split == _ALL_SPLITS else rows[rows.split == state.split]
        return rows[~rows.correct] if state.only_errors else rows

    def _place(self, state: State) -> int | None:
        keys = self._rows(state).key.tolist()
        return keys.index(state.example) if state.example in keys else None

    # From one state to the next

    def _at(self, example: _Key | None, state: State | None = None) -> State:
        state = state or self.state
        run = state.examples_of or state.run
        return replace(
            state, run=run, example=example, photo=None, photo_name="", text=None, flips=frozenset()
        )

    def _listed(self, state: State) -> State:
        """At its example if the filters leave it, and otherwise at their first."""
        keys = self._rows(state).key.tolist()
        return self._at(state.example if state.example in keys else next(iter(keys), None), state)

    def _filtered(self, **change: Any) -> State:
        state = replace(self.state, **change)
        return state if state.photo else self._listed(state)

    def _moved(self, by: int) -> State:
        keys, place = self._rows(self.state).key.tolist(), self._place(self.state)
        return self._at(keys[0 if place is None else (place + by) % len(keys)] if keys else None)

    def _with_run(self, name: str) -> State:
        state = replace(self.state, run=name, flips=frozenset())
        if name in methods.SHIPPED:
            return state
        rows = self._predictions(name)
        split = state.split if state.split in set(rows.split) else _ALL_SPLITS
        state = replace(state, examples_of=name, split=split)
        return state if state.photo or state.example in set(rows.key) else self._listed(state)

    def _knows_photos(self, name: str) -> bool:
        run = self._runs.get(name)
        return run is None or (run.dataset not in names.GENERATED and run.features != "layout")

    def _with_photo(self, source: Any, name: str) -> State:
        if not name:
            return self._listed(self.state)
        photo, state = read_photo(source, name), self.state
        model, text = state.run if self._knows_photos(state.run) else SHIPPED, state.text or ""
        return replace(state, run=model, photo=photo, photo_name=name, text=text, flips=frozenset())

    def _go(self, change: Callable[[], State]) -> None:
        if self._drawing:  # the state is setting a widget
            return
        self._drawing = True
        try:
            self._say("Working\u2026")
            try:
                self.state = change()
            except InputError:  # the state stays, and so does its answer
                self._draw_controls(self.state, keep_path=True)
                raise
            self._draw_controls(self.state)
            self.view.value, self.nodes.children = "", ()
            self._draw_answers(self.state)
        except InputError as error:
            self._say(str(error))
        finally:
            self._drawing = False

    # Drawing a state

    def _say(self, text: str) -> None:
        self.status.value = str(plain(text))

    def _own_row(self, state: State, run: str) -> Any:
        rows = self._predictions(run) if run in self._runs and not state.photo else None
        found = (
            [] if rows is None else [row for row in rows.itertuples() if row.key == state.example]
        )
        return found[0] if found else None

    def _text_of(self, state: State) -> str:
        row = self._own_row(state, state.examples_of)
        return state.text if state.text is not None else row.expression if row else ""

    def _draw_controls(self, state: State, keep_path: bool = False) -> None:
        rows, place = self._rows(state), None if state.photo else self._place(state)
        first = max(0, (place or 0) - _LISTED // 2)
        near = enumerate(rows.iloc[first : first + _LISTED].itertuples(), first + 1)
        self.example.options = [(f"{number}: {row.expression}", row.key) for number, row in near]
        self.example.index = None if place is None else place - first
        splits = self._predictions(state.examples_of).split.unique() if state.examples_of else []
        self.split.options = [_ALL_SPLITS, *splits]
        self.run.value, self.split.value, self.text.value = (
            state.run,
            state.split,
            self._text_of(state),
        )
        kind = "errors" if state.only_errors else "examples"
        self.count.value = (
            f"{len(rows):,} {kind}" if place is None else f"{place + 1:,} of {len(rows):,} {kind}"
        )
        self.upload.value = ()  # so that the same file can come again
        self.split.disabled = self.errors.disabled = state.photo is not None  # they filter examples
        if self.path.value != state.photo_name and not keep_path:
            self.path.value = ""

    def _view(self, state: State, name: str, flips: list[int]) -> View:
        run, text = self._runs.get(name), check_expression(self._text_of(state))
        if run and (row := self._own_row(state, name)) and text == row.expression:
            return run.example(row.example, flips).view()
        checkpoint = run.checkpoint if run else load_checkpoint(name)
        scene: Scene
        if state.photo:
            scene = scene_of(state.photo)
            scene = replace(scene, regions=inference.detect(checkpoint, scene))
        else:
            scene = self._runs[state.examples_of].scene(
                self._own_row(state, state.examples_of).example
            )
        replied = inference.reply(checkpoint, scene, text, given=not state.photo, flip=flips)
        if replied is None:
            raise InputError("No region was found in this picture.")
        regions, answer = replied[0].scene.regions, replied[1]
        return View(
            text,
            picture(scene),
            regions.boxes,
            answer.labels,
            answer.trace,
            answer.indices,
            answer.warning,
            # It is calibrated on photos, and on the model's own assembly.
            confidence=answer.confidence if state.photo and not flips else None,
            confidences=answer.confidences,
            proposed=regions.proposed,
        )

    def _flip_button(self, state: State, number: int, view: View) -> widgets.ToggleButton:
        """It has the word's place in the sentence, since a word may come several times."""
        assert view.trace is not None
        node, (_, end) = view.trace.nodes[number], spans_of_words(view).get(number, (0, 0))
        place = len(view.title[view.expression_at : end].split()) or number + 1
        button = widgets.ToggleButton(
            value=number in state.flips,
            description=f"word {place}, {node.word}: {node.module}",
            tooltip="Flip between Sum and Comp",
            button_style="warning" if number in state.flips else "",
            layout=widgets.Layout(width="auto"),
        )
        flipped = replace(state, flips=state.flips ^ {number})
        button.observe(lambda _: self._go(lambda: flipped), "value")
        return button

    def _draw_answers(self, state: State) -> None:
        if not state.photo and state.example is None:
            raise InputError(
                "No example fits these filters." if state.examples_of else "Give a photo."
            )
        if state.photo and not self._text_of(state).strip():
            scene = scene_of(state.photo)
            self.view.value = as_html(View(state.photo_name, state.photo, scene.regions.boxes, ()))
            return self._say("Type an expression, and press Enter.")
        views = {state.run: self._view(state, state.run, sorted(state.flips))}
        if state.beside not in (_NO_MODEL, state.run):
            views[state.beside] = self._view(state, state.beside, [])
        labels = {name: label for label, name in self.run.options}
        columns = (_COLUMN.format(plain(labels[n]), as_html(view)) for n, view in views.items())
        self.view.value = f'<div style="display: flex; gap: 2em">{"".join(columns)}</div>'
        trace = views[state.run].trace
        nodes = trace.nodes if trace and trace.method != "nmtree_no_comp" else []
        inner = [n for n, node in enumerate(nodes) if node.module in ("Sum", "Comp")]
        self.nodes.children = [self._flip_button(state, n, views[state.run]) for n in inner]
        if not state.photo:
            return self._say("")
        blind = [labels[name] for name in views if not self._knows_photos(name)]
        warnings = [f". Warning: {label} has never seen a photo's pixels" for label in blind]
        return self._say(f"On {state.photo_name}{''.join(warnings)}")


def explore(study: Study) -> widgets.Widget:
    """The page, over the study's finished runs and the shipped model."""
    return _Explorer(study)
