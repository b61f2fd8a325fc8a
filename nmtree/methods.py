"""Every method, declared once: its name, its label in tables, its builder and its settings."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import nn

from nmtree import config
from nmtree.errors import InputError, unknown
from nmtree.models.chain import Chain
from nmtree.models.cmn import CMN, Localization
from nmtree.models.inputs import Sizes
from nmtree.plus import recipe, switches
from nmtree.plus.baselines import SimilarityAlone, WithEvidence

type Builder = Callable[[Sizes, config.ModelConfig], nn.Module]


@dataclass(frozen=True)
class Method:
    name: str
    label: str
    builder: Builder
    paper: dict[str, Any] = field(default_factory=dict)  # its settings there, where not NMTree's
    settings: dict[str, Any] = field(default_factory=dict)  # part of it, whatever the profile says
    with_evidence: Builder | None = None  # as a baseline for NMTree+

    def builder_for(self, model: config.ModelConfig) -> Builder:
        has_evidence = model.phrases and model.appearance != "none"
        return self.with_evidence if self.with_evidence and has_evidence else self.builder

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
_BUILT_IN = (
    Method("chain", "Chain", switches.chain, with_evidence=partial(WithEvidence, Chain)),
    Method("nmtree_no_comp", "NMTree w/o Comp", partial(switches.tree, policy="sum")),
    Method("nmtree_no_sum", "NMTree w/o Sum", partial(switches.tree, policy="comp")),
    Method("nmtree_rule", "NMTree w/ Rule", partial(switches.tree, policy="rule")),
    Method("nmtree", "NMTree", switches.tree),
    Method("nmtree_plus", "NMTree+", recipe.build, settings=recipe.SETTINGS),
    Method("cmn_loc", "Localization alone", Localization, _CMN_RECIPE),
    Method("cmn_parser", "parser+CMN", partial(CMN, parser=True), _CMN_RECIPE),
    Method("cmn", "CMN", CMN, _CMN_RECIPE, with_evidence=partial(WithEvidence, CMN)),
)
BUILT_IN = tuple(method.name for method in _BUILT_IN)
# A row of NMTree+'s ablation table, which has nothing to train.
_SIMILARITY = Method("siglip", "SigLIP alone", SimilarityAlone)
_methods = {method.name: method for method in (*_BUILT_IN, _SIMILARITY)}


def register_method(
    name: str, builder: Builder, label: str = "", settings: dict[str, Any] | None = None
) -> None:
    """Make a model of your own a method that a `Study` can train, in this process.

    Args:
        name: lower-case letters, digits and underscores. Registering it again replaces it.
        builder: takes `(sizes, config)` and returns a torch module; a model's class will do.
        label: its name in tables and figures; by default `name`.
        settings: what it needs in place of the profile's, such as `{"dropout": 0.1}`.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise InputError(f"A method's name has lower-case letters, digits and _, not {name!r}.")
    if name in BUILT_IN or name == _SIMILARITY.name:
        raise InputError(f"{name} is a built-in method. Give yours another name.")
    if not callable(builder) or isinstance(builder, nn.Module):
        raise InputError("The builder is a class or function of (sizes, config), not a model.")
    own = config.checked(settings or {}, f"The settings of {name}")
    _methods[name] = Method(name, str(label or name), builder, settings=own)


def get(name: object) -> Method:
    """A method, however its name is spelt: "NMTree+" is nmtree_plus."""
    plain = str(name).strip().lower().replace("-", "_").replace("+", "_plus")
    if plain not in _methods:
        raise unknown("method", name, [known for known in _methods if known != _SIMILARITY.name])
    return _methods[plain]


# The forms of a method that a table tells apart, in the order of its rows.
VARIANTS = {
    "weak": "weak supervision",
    "strong": "strong supervision",
    **{row.variant: row.label for row in recipe.ABLATIONS if row.variant},
    "given": "given weights",
    "tuned": "fine-tuned",
    "": "",
}
MAIN_VARIANTS = ("", "weak", "given", "tuned")


def label(method: str, variant: str = "") -> str:
    """As tables show it. A stored run may name a method that is not registered here."""
    name = _methods[method].label if method in _methods else method
    return f"{name}, {VARIANTS.get(variant, variant)}" if variant else name
