"""The list of methods. The core learns of any method, the papers' or another, only from here."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any

from torch import nn

from nmtree import config
from nmtree.errors import InputError, unknown
from nmtree.fingerprint import code_fingerprint
from nmtree.models.chain import Chain
from nmtree.models.cmn import CMN, Localization
from nmtree.models.inputs import Sizes
from nmtree.models.nmtree import NMTree
from nmtree.models.trace import Trace
from nmtree.preprocessing import Parser, Preprocessing, Scorer, from_functions

type Builder = Callable[[Sizes, config.ModelConfig], nn.Module]


@dataclass(frozen=True)
class Row:
    """A run that a method asks for, and so a row of a table."""

    method: str
    variant: str = ""
    settings: dict[str, Any] = field(default_factory=dict)  # they win over the profile's
    trained_on: str = ""  # in place of the dataset that it was asked about
    prepared_with: dict[str, Any] = field(default_factory=dict)  # to share another row's files
    trains: bool = True


# From a dataset's name, the profile's `joint`, and whether other methods run too, to a method's
# rows. None stands for one ordinary run.
type Runs = Callable[[str, bool, bool], Sequence[Row] | None]


@dataclass(frozen=True)
class Method:
    name: str
    label: str
    builder: Builder
    paper: dict[str, Any] = field(default_factory=dict)  # its settings there, where not NMTree's
    settings: dict[str, Any] = field(default_factory=dict)  # part of it, whatever the profile says
    preprocessing: Preprocessing = Preprocessing()  # its parser and its evidence
    runs: Runs | None = None
    variants: dict[str, str] = field(default_factory=dict)  # the labels of those of its runs
    trace: type[Trace] = Trace
    table: str = ""  # "module:name" of the `Layout` of a table of its own, for one of `OURS`
    finds: str = ""  # and of a function that says which rows without a target it has an answer to
    code: str = ""  # of a registered method: the hash of its builder at that time

    @property
    def paper_values(self) -> dict[str, Any]:
        return config.DEFAULTS | self.paper


# CMN's Sections 3.1 to 3.4.
_CMN_RECIPE = {
    "hidden_size": 1000,
    "dropout": 0.5,
    "neighbours": False,
    "max_steps": 300_000,
    "images_per_step": 1,
    "optimizer": "sgd",
    "momentum": 0.95,
    "learning_rate": 0.005,
    "decay": 0.1,
    "decay_steps": 120_000,
    "xavier": True,
}
_PAPERS = (
    Method("chain", "Chain", Chain),
    Method("nmtree_no_comp", "NMTree w/o Comp", partial(NMTree, policy="sum")),
    Method("nmtree_no_sum", "NMTree w/o Sum", partial(NMTree, policy="comp")),
    Method("nmtree_rule", "NMTree w/ Rule", partial(NMTree, policy="rule")),
    Method("nmtree", "NMTree", NMTree),
    Method("cmn_loc", "Localization alone", Localization, _CMN_RECIPE),
    Method("cmn_parser", "parser+CMN", partial(CMN, parser=True), _CMN_RECIPE),
    Method("cmn", "CMN", CMN, _CMN_RECIPE),
)
_FURTHER: tuple[Method, ...] = ()  # built in, and no part of either paper's tables
_methods = {method.name: method for method in (*_PAPERS, *_FURTHER)}

# The outer rings, which are imported only when one of these is asked for.
_OUTSIDE = {
    "nmtree_plus": "nmtree.plus.method:NMTREE_PLUS",
    "siglip": "nmtree.plus.method:SIMILARITY",  # a row of its table, with nothing to train
}
# The first of these settings that is on hands a method to the function that says what it becomes.
SWITCHES = {
    "phrases": "nmtree.plus.method:on_phrases",
    "exact_comp": "nmtree.stored:switched",
    "appearance": "nmtree.stored:switched",
}
SHIPPED = {"shipped": "nmtree_plus", "shipped:nmtree": "nmtree", "shipped:cmn": "cmn"}

PAPERS = tuple(method.name for method in _PAPERS)
OURS = ("nmtree_plus",)
EVIDENCE_ALONE = ("siglip",)  # whose name already says what it reads
BUILT_IN = (*PAPERS[:5], *OURS, *PAPERS[5:], *(method.name for method in _FURTHER))
# The forms that a table tells apart in any method, in the order of its rows.
VARIANTS = {
    "weak": "weak supervision",
    "strong": "strong supervision",
    "given": "given weights",
    "tuned": "fine-tuned",
    "": "",
}
MAIN_VARIANTS = ("", "weak", "given", "tuned")


def _has_ring(home: str) -> bool:
    return find_spec(".".join(home.partition(":")[0].split(".")[:2])) is not None


def _from_outside(home: str, asked: str) -> Any:
    if not _has_ring(home):
        raise InputError(f"{asked} needs the folder {home.split('.')[1]}/, which this copy lacks.")
    return resolve_name(home)


def is_available(name: str) -> bool:
    return name in _methods or (name in _OUTSIDE and _has_ring(_OUTSIDE[name]))


def canonical(name: object) -> str:
    """A method's name, however it is spelt: "NMTree-Rule" is nmtree_rule."""
    plain = str(name).strip().lower().replace("-", "_").replace("+", "_plus")
    if plain not in _methods and plain not in _OUTSIDE:
        raise unknown("method", name, dict.fromkeys([*BUILT_IN, *_methods]))
    return plain


def get(name: object) -> Method:
    plain = canonical(name)
    return _methods[plain] if plain in _methods else _from_outside(_OUTSIDE[plain], plain)


def configured(name: str, model: config.ModelConfig) -> Method:
    """A method as these settings make it."""
    if name == "siglip" and not model.phrases:
        return _from_outside("nmtree.stored:switched", name)(get(name), model)
    for setting, home in SWITCHES.items():
        if setting in config.changed(model):
            return _from_outside(home, f"The setting {setting}")(get(name), model)
    return get(name)


def label(method: str, variant: str = "") -> str:
    """As tables show it. A stored run may name a method that is not at hand."""
    name = get(method).label if is_available(method) else method
    labels = dict(VARIANTS)
    if variant not in labels:  # the runs of ours include built-in baselines
        owners = [*OURS, method] if method in (*BUILT_IN, *_OUTSIDE) else [method]
        for owner in filter(is_available, owners):
            labels |= get(owner).variants
    return f"{name}, {labels.get(variant, variant)}" if variant else name


def _plain_name(name: object, of: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise InputError(f"{of} name has lower-case letters, digits and _, not {name!r}.")
    return name


def register_method(
    name: str,
    builder: Builder,
    label: str = "",
    settings: dict[str, Any] | None = None,
    *,
    parser: Parser | None = None,
    evidence: Mapping[str, Scorer] | None = None,
    runs: Mapping[str, dict[str, Any]] | None = None,
    trace: type[Trace] = Trace,
) -> None:
    """Make a model of your own a method that a `Study` can train, in this process.

    Args:
        name: lower-case letters, digits and underscores. Registering it again replaces it.
        builder: takes `(sizes, config)` and returns a torch module; a model's class will do.
        label: its name in tables and figures; by default `name`.
        settings: what it needs in place of the profile's, such as `{"dropout": 0.1}`.
        parser: from an expression to its `Tree`; by default the papers'.
        evidence: by name, functions from `(scene, tree)` to an array (N, K) or (N, K, C) over
            nodes and regions. The model reads one as `batch.evidence(name)`.
        runs: further runs, such as ablations: each one's `variant`, and its settings.
        trace: a subclass of `Trace`, which says how its nodes are shown.
    """
    if _plain_name(name, "A method's") in (*BUILT_IN, *_OUTSIDE):
        raise InputError(f"{name} is a built-in method. Give yours another name.")
    if not callable(builder) or isinstance(builder, nn.Module):
        raise InputError("The builder is a class or function of (sizes, config), not a model.")
    if not (isinstance(trace, type) and issubclass(trace, Trace)):
        raise InputError("trace must be a subclass of nmtree.models.Trace.")
    scorers = {_plain_name(key, "A source's"): value for key, value in (evidence or {}).items()}
    if not all(map(callable, [*scorers.values(), parser or str])):
        raise InputError("A parser and each source of evidence must be functions.")
    reading = from_functions(parser, scorers, code_fingerprint(parser, scorers))
    rows = [Row(name)]
    for variant, own in (runs or {}).items():
        rows.append(Row(name, _plain_name(variant, "A run's"), config.checked(own, variant)))
    _methods[name] = Method(
        name,
        str(label or name),
        builder,
        settings=config.checked(settings or {}, f"The settings of {name}"),
        preprocessing=reading,
        runs=(lambda *_: rows) if runs else None,
        trace=trace,
        code=code_fingerprint(builder),
    )
