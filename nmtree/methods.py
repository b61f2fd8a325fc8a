"""The list of methods. The core learns of any method, the papers' or another, only from here."""

import re
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any

from torch import nn

from nmtree import config, provenance
from nmtree.errors import InputError, unknown
from nmtree.models import CMN, Chain, NMTree, Sizes, Trace
from nmtree.models.cmn import Localization
from nmtree.models.released import ReleasedTree
from nmtree.preprocessing import Parser, Preprocessing, Scorer, from_functions

type Builder = Callable[[Sizes, config.ModelConfig], nn.Module]


@dataclass(frozen=True)
class Method:
    name: str
    label: str
    builder: Builder
    paper: dict[str, Any] = field(default_factory=dict)  # its settings there, where not NMTree's
    settings: dict[str, Any] = field(default_factory=dict)  # part of it, whatever the profile says
    preprocessing: Preprocessing = Preprocessing()
    trace: type[Trace] = Trace
    runs: dict[str, dict[str, Any]] = field(default_factory=dict)  # further ones, by variant
    joint: bool = False  # under a profile's `joint`, it trains on all RefCOCO datasets together
    # (checkpoint, spec, rows) to whether it finds anything, for a model that may say "not found"
    finds: Callable[..., list[bool]] | None = None
    version: str = ""  # of a registered method; it stands for code that lies in no file of ours
    retired: bool = False  # an older release's architecture, which opens but does not train

    @property
    def paper_values(self) -> dict[str, Any]:
        return config.DEFAULTS | self.paper

    def code(self) -> str:
        """Changes with the code of its model, and of the training loop."""
        if self.version:
            return f"{provenance.code_digest('nmtree.models')}-{self.version}"
        parts = [getattr(self.builder, "func", self.builder), *getattr(self.builder, "args", ())]
        return provenance.code_digest(*(part.__module__ for part in parts))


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
_RELEASED_RECIPE = {"dropout": 0.5, "momentum": 0.8, "clip_value": 0.1, "loss_per_image": True}
_methods = {
    method.name: method
    for method in (
        Method("chain", "Chain", Chain),
        Method("nmtree_no_comp", "NMTree w/o Comp", partial(NMTree, policy="sum")),
        Method("nmtree_no_sum", "NMTree w/o Sum", partial(NMTree, policy="comp")),
        Method("nmtree_rule", "NMTree w/ Rule", partial(NMTree, policy="rule")),
        Method("nmtree", "NMTree", NMTree),
        Method("cmn_loc", "Localization alone", Localization, _CMN_RECIPE),
        Method("cmn_parser", "parser+CMN", partial(CMN, parser=True), _CMN_RECIPE),
        Method("cmn", "CMN", CMN, _CMN_RECIPE),
        Method("nmtree_released", "NMTree (released code)", ReleasedTree, _RELEASED_RECIPE),
    )
}

PAPERS = tuple(_methods)[:-1]
OURS = ("nmtree_plus",)
_IN_PLUS = (*OURS, "siglip")  # the second is a baseline of the first, with nothing to train
BUILT_IN = (*PAPERS[:5], "nmtree_released", *OURS, *PAPERS[5:])
SHIPPED = {"shipped": "nmtree_plus", "shipped:nmtree": "nmtree", "shipped:cmn": "cmn"}
# The forms that a table tells apart in any method, in the order of its rows.
VARIANTS = {
    "weak": "weak supervision",
    "strong": "strong supervision",
    "given": "given weights",
    "tuned": "fine-tuned",
    "": "",
}
MAIN_VARIANTS = ("", "weak", "given", "tuned")
ASIDE = "authors_recipe"  # a variant for the claims' notebook, which no table or selection has


def is_available(name: str) -> bool:
    return name in _methods or (name in _IN_PLUS and find_spec("nmtree.plus") is not None)


def canonical(name: object) -> str:
    """A method's name, however it is spelt: "NMTree-Rule" is nmtree_rule."""
    plain = str(name).strip().lower().replace("-", "_").replace("+", "_plus")
    if plain not in _methods and plain not in _IN_PLUS:
        raise unknown("method", name, dict.fromkeys([*BUILT_IN, *_methods]))
    return plain


def get(name: object) -> Method:
    plain = canonical(name)
    if plain in _methods:
        return _methods[plain]
    if not is_available(plain):
        raise InputError(f"{plain} needs the folder plus/, which this copy lacks.")
    from nmtree.plus.method import METHODS

    return METHODS[plain]


def configured(name: str, model: config.ModelConfig) -> Method:
    """A method as these settings make it. Some of them turn it into another model."""
    method = get(name)
    if model.phrases:
        from nmtree.plus.method import on_phrases

        return on_phrases(method, model)
    if model.exact_comp or model.appearance != "none" or name in _IN_PLUS:
        from nmtree.stored import switched

        return switched(method, model)
    return method


def label(method: str, variant: str = "", model: config.ModelConfig | None = None) -> str:
    """As tables show it. A stored run may name a method that is not at hand."""
    name = method
    if is_available(method):
        name = (configured(method, model) if model else get(method)).label
    return f"{name}, {VARIANTS.get(variant, variant.replace('_', ' '))}" if variant else name


def plain_name(name: object, of: str) -> str:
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
    version: object = None,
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
        version: a number or a text. Runs and evidence of the same name and version are reused;
            without one, they are made anew after each registration.
    """
    if plain_name(name, "A method's") in (*BUILT_IN, *_IN_PLUS):
        raise InputError(f"{name} is a built-in method. Give yours another name.")
    if not callable(builder) or isinstance(builder, nn.Module):
        raise InputError("The builder is a class or function of (sizes, config), not a model.")
    if not (isinstance(trace, type) and issubclass(trace, Trace)):
        raise InputError("trace must be a subclass of nmtree.models.Trace.")
    scorers = {plain_name(key, "A source's"): value for key, value in (evidence or {}).items()}
    if not all(map(callable, [*scorers.values(), parser or str])):
        raise InputError("A parser and each source of evidence must be functions.")
    identity = f"{name} {uuid.uuid4() if version is None else version}"
    _methods[name] = Method(
        name,
        str(label or name),
        builder,
        settings=config.checked(settings or {}, f"The settings of {name}"),
        preprocessing=from_functions(parser, scorers, identity),
        trace=trace,
        runs={
            plain_name(variant, "A run's"): config.checked(own, variant)
            for variant, own in (runs or {}).items()
        },
        version=identity,
    )
