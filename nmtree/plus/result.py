"""What `nmtree.ground` returns, and how that is worded."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nmtree.data.records import Scene
from nmtree.errors import InputError
from nmtree.explain.view import Step, View, picture
from nmtree.files import write_bytes, write_text
from nmtree.models.trace import Trace
from nmtree.plus.method import PhraseTrace
from nmtree.vision.masks import encode

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FIGURES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")


def percent(confidence: float) -> str:
    """Never rounded up to certainty."""
    return f"{min(confidence, 0.99):.0%}"


@dataclass(frozen=True, eq=False, kw_only=True)
class AnswerView(View):
    indices: Sequence[int] = ()
    mask: np.ndarray | None = None
    warning: str | None = None
    judges_presence: bool = False  # whether the model could have said "not found"
    headline: str = ""  # in place of "Found"
    confidence: float | None = None  # that the answer is right, where that is known
    confidences: Sequence[float] = ()  # that each of `indices` is meant

    def framed(self, step: Step) -> Sequence[int]:
        """At the root of a plural, all that are meant."""
        return self.indices if step is self.steps[0] and len(self.indices) > 1 else [step.region]

    def name(self, region: int, scores: Sequence[float] | np.ndarray | None = None) -> str:
        name, label = super().name(region, scores), self.regions.categories[region]
        if label and region in self.regions.proposed:
            return name.replace(f" {label}", f" proposed for \u201c{label}\u201d", 1)
        return name

    @property
    def verdict(self) -> str:
        if self.trace is None:
            return self.warning or ""
        count = len(self.indices)
        scores = self.trace.scores if self.confidence is None and count < 2 else None
        names = ", ".join(self.name(n, scores) for n in self.indices or [self.trace.index])
        sure = "" if self.confidence is None else f" Confidence: {percent(self.confidence)}."
        if not count:
            return f"{self.warning or ''}{sure} Best guess: {names}".strip()
        if self.judges_presence:
            found = f"Found {count}" if count > 1 else "Found"
            return f"{self.headline or found}: {names}.{sure}"
        among = super().verdict.partition(":")[0]
        return f"{among}: {names}. This model assumes that the thing is there.{sure}"

    def remarks(self, said: str = "") -> Iterator[str]:
        if self.warning and self.indices:
            yield self.warning
        nodes = self.trace.nodes if self.trace else []
        if closer := {r for node in nodes for r, added in enumerate(node.close_up or ()) if added}:
            yield f"Looked closer at {len(closer)} regions, each on its own crop."
        yield from super().remarks(self.warning or "")


@dataclass(frozen=True, eq=False)
class Grounding:
    """The answer for one expression. If there was no region at all, `box` and `index` are None."""

    text: str
    warning: str | None  # why it is not `found`, and any words that did not count
    _scene: Scene  # with the labels that the model saw
    _choices: int = 0  # its first regions could be the answer, and the others only a context
    _meant: dict[int, float] = field(default_factory=dict)
    trace: Trace | None = None  # its lists go on over `context_boxes`
    confidence: float = 0.0  # that the answer is right: that box, that set, or "not there"
    # If not, the model assumes that the thing is there, and its answer is only the best region.
    judges_presence: bool = False
    headline: str = ""  # in place of "Found", for a list that is ambiguous or partly found
    mask: np.ndarray | None = None  # (H, W) over all of `indices`, if asked for
    masks: tuple[np.ndarray, ...] = ()  # one for each of `indices`

    def __repr__(self) -> str:
        names = "text", "found", "box", "indices", "confidence", "warning"
        return f"Grounding({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    @property
    def found(self) -> bool:
        return bool(self._meant)

    @property
    def indices(self) -> tuple[int, ...]:
        """Every region meant: several for a plural, none if not found."""
        return tuple(self._meant)

    @property
    def confidences(self) -> tuple[float, ...]:
        """That each of `indices` is meant."""
        return tuple(self._meant.values())

    @property
    def index(self) -> int | None:
        """The best guess, also if not `found`: its place in `boxes`, `labels` and `scores`."""
        return next(iter(self._meant), self.trace.index) if self.trace else None

    @property
    def box(self) -> tuple[float, ...] | None:
        """Its pixel x1, y1, x2, y2."""
        return tuple(self.boxes[self.index].tolist()) if self.trace else None

    @cached_property
    def scores(self) -> np.ndarray:
        return np.array(self.trace.scores[: self._choices] if self.trace else [])

    @cached_property
    def boxes(self) -> np.ndarray:
        return self._scene.regions.boxes[: self._choices].copy()

    @property
    def labels(self) -> tuple[str, ...]:
        return self._scene.regions.categories[: self._choices]

    @property
    def context_boxes(self) -> np.ndarray:
        """Regions that a noun found beside the given boxes."""
        return self._scene.regions.boxes[self._choices :].copy()

    @property
    def context_labels(self) -> tuple[str, ...]:
        return self._scene.regions.categories[self._choices :]

    @property
    def proposed(self) -> tuple[int, ...]:
        """The regions that were proposed for a noun, and not detected. Contexts count on."""
        return self._scene.regions.proposed

    def _view(self) -> AnswerView:
        return AnswerView(
            expression=self.text,
            picture=picture(self._scene),
            regions=self._scene.regions,
            trace=self.trace,
            indices=self.indices,
            warning=self.warning,
            top_down=isinstance(self.trace, PhraseTrace),  # the papers' show their own scores
            judges_presence=self.judges_presence,
            headline=self.headline,
            mask=self.mask,
            confidence=self.confidence,
            confidences=self.confidences,
        )

    def to_json(self) -> str:
        """Everything but the photo; masks are in COCO's run-length form."""
        names = """text found box index indices warning labels context_labels confidence confidences
        proposed judges_presence headline scores boxes context_boxes"""
        plain = {"format": 1} | {name: getattr(self, name) for name in names.split()}
        plain["mask"] = None if self.mask is None else encode(self.mask)
        plain["masks"] = [encode(mask) for mask in self.masks]
        plain["trace"] = self.trace and asdict(self.trace)
        return json.dumps(plain, default=np.ndarray.tolist)

    def explain(self) -> str:
        """A few lines: what each phrase found, and how sure it was."""
        return self._view().text()

    def to_html(self) -> str:
        """A page on which pointing at a word lights its regions. It needs no network or script."""
        from nmtree.plus.page import as_html

        return as_html(self._view(), standalone=True)

    def figure(self) -> "Figure":
        """The answer and the reasoning behind it, as a matplotlib figure."""
        from nmtree.explain.figure import as_figure
        from nmtree.plus.page import add_tags

        view = self._view()
        figure = as_figure(view)
        add_tags(figure.axes[0], view)
        return figure

    def save(self, path: str | Path) -> None:
        """Write the figure (.png, .pdf, .svg, .jpg), the page (.html) or the JSON (.json)."""
        from nmtree.explain.style import encoded

        path = Path(path).expanduser()
        if path.suffix.lower() == ".json":
            write_text(path, self.to_json())
        elif path.suffix.lower() in (".html", ".htm"):
            write_text(path, self.to_html())
        elif path.suffix.lower() in _FIGURES:
            write_bytes(path, encoded(self.figure(), path.suffix[1:].lower()))
        else:
            formats = ", ".join([".html", ".json", *_FIGURES])
            raise InputError(f"Cannot save a figure as {path.name}; use one of {formats}.")

    def _repr_html_(self) -> str:
        from nmtree.plus.page import as_html

        return as_html(self._view())

    def _repr_png_(self) -> bytes:
        from nmtree.explain.style import encoded

        return encoded(self.figure())
