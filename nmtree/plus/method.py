"""NMTree+ as a method: its parser, evidence, builder, runs and trace. The core knows no more."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from nmtree.config import ModelConfig
from nmtree.data import names
from nmtree.errors import InputError
from nmtree.methods import Builder, Method, Row
from nmtree.models.chain import Chain
from nmtree.models.cmn import CMN
from nmtree.models.nmtree import NMTree
from nmtree.plus.baselines import SimilarityAlone, WithEvidence
from nmtree.plus.model import NMTreePlus
from nmtree.plus.reading import TREES_ALONE, WITH_CLOSE_UPS, WITH_EVIDENCE
from nmtree.plus.trace import PhraseTrace
from nmtree.preprocessing import Preprocessing

# NMTree+ does not read `exact_comp`. It is what remains of the method if `phrases` is turned off,
# which then gives release 1.0's model.
_SETTINGS = {"phrases": True, "exact_comp": True}
_FINDS = "nmtree.plus.inference:finds"
_BASELINES: dict[str, Builder] = {
    "chain": partial(WithEvidence, Chain),
    "cmn": partial(WithEvidence, CMN),
}


def _row(method: str, variant: str = "", **settings: object) -> Row:
    """Every row has NMTree+'s data, words and evidence, but for what it takes away."""
    return Row(method, variant, _SETTINGS | settings, names.JOINT, {"appearance": "phrases"})


_MAIN = _row("nmtree_plus")
_ABLATIONS = (
    replace(_row("nmtree_plus", "no_relations"), trained_on=names.JOINT_PEOPLE),
    replace(_row("nmtree_plus", "no_small"), trained_on=names.JOINT_LARGE),
    replace(
        _row("nmtree_plus", "no_close_ups", closer_look=False), prepared_with={"closer_look": True}
    ),
    _row("nmtree_plus", "no_depth", depth=False),
    _row("nmtree_plus", "no_counting", counting=False),
    _row("nmtree_plus", "no_context_loss", context_loss=0.0),
    _row("nmtree_plus", "no_appearance", appearance="none"),
    _row("chain", "appearance"),
    _row("cmn", "appearance"),
    replace(_row("siglip"), trains=False),
)
_VARIANTS = {
    "no_relations": "people's expressions alone",
    "no_small": "no coco_small",
    "no_close_ups": "no close-ups",
    "no_depth": "no depth cues",
    "no_counting": "no counting",
    "no_context_loss": "no side loss",
    "no_appearance": "no appearance",
    "appearance": "same data and evidence",
}


def _runs(dataset: str, joint: bool, beside_others: bool) -> Sequence[Row] | None:
    """On the RefCOCO datasets together; beside other methods, with its ablations."""
    if dataset == names.JOINT_PEOPLE:
        return _ABLATIONS[:1]
    if not (joint and dataset in names.ON_COCO):
        return None
    if dataset not in (*names.JOINED, names.RELATIONS):
        return ()
    return (_MAIN, *_ABLATIONS) if beside_others else (_MAIN,)


def on_phrases(method: Method, config: ModelConfig) -> Method:
    """What a method is under the setting `phrases`: NMTree+ itself, or one of its baselines."""
    if method.preprocessing != Preprocessing():
        raise InputError(f"{method.name} has a parser or evidence, which phrases would replace.")
    has_evidence = config.appearance != "none"
    with_evidence = WITH_CLOSE_UPS if config.closer_look else WITH_EVIDENCE
    method = replace(method, preprocessing=with_evidence if has_evidence else TREES_ALONE)
    if method.name == "nmtree_plus":
        return replace(method, builder=NMTreePlus, trace=PhraseTrace, finds=_FINDS)
    if has_evidence and method.name in _BASELINES:
        return replace(method, builder=_BASELINES[method.name])
    if config.exact_comp and method.name.startswith("nmtree"):  # a released pair of settings
        from nmtree.stored import switched

        return switched(method, replace(config, appearance="none"))
    return method


# `on_phrases` completes these two, since what they read depends on the settings.
NMTREE_PLUS = Method(
    "nmtree_plus",
    "NMTree+",
    NMTree,
    settings=_SETTINGS,
    runs=_runs,
    variants=_VARIANTS,
    table="nmtree.plus.table:LAYOUT",
)
SIMILARITY = Method("siglip", "SigLIP alone", SimilarityAlone)
