"""How a method reads an expression and its scene: its parser, and its evidence."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from nmtree.config import DataConfig
from nmtree.data.records import Regions, Scene, Thresholds
from nmtree.errors import InputError
from nmtree.language import parse
from nmtree.language.tree import Tree
from nmtree.models.batch import Examples
from nmtree.models.evidence import Evidence
from nmtree.models.ragged import offsets
from nmtree.runtime.store import Store

if TYPE_CHECKING:  # a prepared file trains without its libraries
    from nmtree.vision.encoders import Encoders

DEPENDENCY = "dependency"
type Fitted = Mapping[str, np.ndarray]
type Parser = Callable[[str], Tree]
type Scorer = Callable[[Scene, Tree], np.ndarray]


@dataclass(frozen=True)
class Reading:
    """The papers' way: spaCy's dependency trees, and no evidence. Other ways are subclasses."""

    evidence: tuple[str, ...] = ()  # the names of its sources
    evidence_label: ClassVar[str] = ""  # what a table adds to the name of the features
    thresholds: ClassVar[Thresholds] = Thresholds()

    @property
    def parser(self) -> str:
        """The kind of its trees. A model reads only the kind that it was trained on."""
        return DEPENDENCY

    def version(self) -> object:
        """Changes when the trees or the evidence would, for the same data and networks."""
        return parse.version()

    def parse(self, texts: Sequence[str], stores: type[Store]) -> list[Tree]:
        return parse.parse_cached(texts, stores)

    def further_words(self) -> list[str]:
        """For a new model's vocabulary, beside those of the training split."""
        return []

    def candidates(self, detected: Regions) -> Regions:
        """Those of a detector's regions that the model chooses among."""
        return detected

    def networks(self, config: DataConfig) -> list[str]:
        """The pretrained models behind its evidence. With any, a scene needs its photo."""
        return []

    def cost(self, config: DataConfig, training: float, evaluated: float) -> tuple[float, float]:
        """The GFLOP and the bytes of its evidence, roughly, for that many photos of each kind."""
        return 0, 0

    def fit(self, training: Sequence[Scene], config: DataConfig, encoders: "Encoders") -> Fitted:
        """What its evidence learns from the training photos. A checkpoint keeps it."""
        return {}

    def second_opinion(
        self,
        scenes: Sequence[Scene],
        probabilities: Sequence[np.ndarray],
        config: DataConfig,
        encoders: "Encoders",
        fitted: Fitted,
    ) -> list[np.ndarray]:
        """The probabilities (K, categories) of each scene's regions, given the region head's."""
        return list(probabilities)

    def gather(
        self,
        scenes: Sequence[Scene],
        trees: Sequence[Tree],
        config: DataConfig,
        encoders: "Encoders",
        fitted: Fitted,
    ) -> dict[str, Evidence]:
        """By the name of each source. There is a tree for each expression of `scenes`."""
        return {}

    def poor_match(self, data: Examples, rows: np.ndarray) -> float | None:
        """A value of its evidence that the targets of few of these expressions fall below."""
        return None


@dataclass(frozen=True)
class OwnReading(Reading):
    """A researcher's: plain functions of one expression."""

    scorers: tuple[Scorer, ...] = ()  # one for each name in `evidence`
    own_parser: Parser | None = None
    code: str = ""  # a hash of those

    @property
    def parser(self) -> str:
        return "own" if self.own_parser else DEPENDENCY

    def version(self) -> object:
        return super().version(), self.code

    def parse(self, texts: Sequence[str], stores: type[Store]) -> list[Tree]:
        if self.own_parser is None:
            return super().parse(texts, stores)
        return [_checked(self.own_parser(text), text) for text in texts]

    def gather(
        self,
        scenes: Sequence[Scene],
        trees: Sequence[Tree],
        config: DataConfig,
        encoders: "Encoders",
        fitted: Fitted,
    ) -> dict[str, Evidence]:
        asked = list(zip((s for s in scenes for _ in s.expressions), trees, strict=True))
        starts = offsets(np.array([len(scene.regions) for scene, t in asked for _ in t.words]))
        roots = offsets(np.array([len(tree.words) for tree in trees]))[:-1]
        roots += [list(tree.parents).index(-1) for tree in trees]
        return {
            name: Evidence(
                values=np.concatenate([_scored(name, scorer, *each) for each in asked]),
                of_nodes=starts[:-1],
                of_expressions=starts[roots],
            )
            for name, scorer in zip(self.evidence, self.scorers, strict=True)
        }


def _checked(tree: Tree, text: str) -> Tree:
    if not isinstance(tree, Tree) or len({len(field) for field in tree[:5]}) > 1:
        raise InputError(f"The parser must give a Tree with fields of one length, for {text!r}.")
    reached = [node for node, parent in enumerate(tree.parents) if parent == -1][:1]
    for above in reached:
        reached += [node for node, parent in enumerate(tree.parents) if parent == above]
    if not reached or len(reached) < len(tree.words):
        raise InputError(f"The parser's words must hang from one root, of parent -1, in {text!r}.")
    return tree


def _scored(name: str, scorer: Scorer, scene: Scene, tree: Tree) -> np.ndarray:
    """(N * K, C)."""
    values, wanted = (
        np.asarray(scorer(scene, tree), np.float32),
        (len(tree.words), len(scene.regions)),
    )
    if values.shape[:2] != wanted or values.ndim > 3 or not np.isfinite(values).all():
        raise InputError(
            f"The evidence {name} must give finite numbers for {wanted[0]} words and {wanted[1]} "
            f"regions on image {scene.id}. It gave the shape {values.shape}."
        )
    return np.concatenate(np.atleast_3d(values))
