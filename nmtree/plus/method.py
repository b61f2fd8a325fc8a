"""NMTree+ and its baselines as methods. The core knows no more of them than these records."""

from dataclasses import replace
from functools import partial
from typing import Any

from nmtree.config import ModelConfig
from nmtree.errors import InputError
from nmtree.methods import Method
from nmtree.plus.baselines import SimilarityAlone, WithEvidence
from nmtree.plus.model import NMTreePlus
from nmtree.plus.reading import TREES_ALONE, WITH_CLOSE_UPS, WITH_EVIDENCE
from nmtree.plus.trace import PhraseTrace
from nmtree.preprocessing import Preprocessing


def finds(*question: Any) -> list[bool]:
    from nmtree.plus import inference  # a prepared file trains without its libraries

    return inference.finds(*question)


METHODS = {
    "nmtree_plus": Method(
        "nmtree_plus",
        "NMTree+",
        NMTreePlus,
        settings={"phrases": True},
        trace=PhraseTrace,
        joint=True,
        finds=finds,
    ),
    "siglip": Method("siglip", "SigLIP alone", SimilarityAlone, settings={"phrases": True}),
}


def on_phrases(method: Method, config: ModelConfig) -> Method:
    """What a method is under the setting `phrases`: NMTree+ itself, or one of its baselines."""
    if method.preprocessing != Preprocessing():
        raise InputError(f"{method.name} has a parser or evidence, which phrases would replace.")
    has_evidence = config.appearance != "none"
    with_evidence = WITH_CLOSE_UPS if config.closer_look else WITH_EVIDENCE
    method = replace(method, preprocessing=with_evidence if has_evidence else TREES_ALONE)
    if method.name in METHODS:
        return method
    if config.exact_comp and method.name.startswith("nmtree"):
        from nmtree.stored import switched

        return switched(method, replace(config, appearance="none"))
    if has_evidence and method.name in ("chain", "cmn"):
        builder = partial(WithEvidence, method.builder)
        return replace(method, builder=builder, label=f"{method.label} with NMTree+'s evidence")
    return replace(method, label=f"{method.label} on NMTree+'s trees")
