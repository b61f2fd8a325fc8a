"""`nmtree calibrate`: fitting `ground`'s confidence and thresholds, on photos held out for it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit

from nmtree.checkpoint import Checkpoint
from nmtree.errors import InputError
from nmtree.plus import exam, inference, probes, rules
from nmtree.plus.confidence import Calibration, Logistic
from nmtree.plus.exam import Sheet
from nmtree.plus.examiner import signs_of
from nmtree.plus.ground import load_checkpoint
from nmtree.plus.kin import KIN, kin_signs
from nmtree.plus.questions import PLURALS, Probe
from nmtree.plus.signs import Attempt, Signs, Values
from nmtree.runtime import progress

_PRIOR = 1.0  # the precision of a weight on a standardised sign
_OUTCOMES = ("one_given", "one_detected", "one_unseen", "several", "nothing")
# For each claim: the share of false ones that may pass, and of true ones that may be refuted.
# An expression has several contexts, and each may raise a false alarm.
_TOLERANCES = {
    "category": (0.15, 0.15),
    "thing": (0.15, 0.08),
    "category_context": (0.15, 0.1),
    "thing_context": (0.15, 0.08),
    "colour": (0.3, 0.05),
}
_OF_CATEGORIES = ("glimpsed", "predicted", "all_labelled")  # signs that other things lack
_FALSE_IN = {
    "absent category": "head",
    "absent other noun": "head",
    "absent anchor": "context",
    "absent other anchor": "context",
    "absent attribute": "colour",
}
# Words that no one person goes by. Many a woman is called a girl, so those two are not opposed.
_OPPOSED = {"man": ("woman", "child"), "woman": ("man", "child"), "boy": ("woman", "girl")}
_OPPOSED |= {"girl": ("man", "boy"), "child": ("man", "woman")}

type Sample = list[tuple[Values, bool]]


class Case(NamedTuple):
    """One question that was put."""

    probe: Probe
    signs: Signs
    hits: np.ndarray  # (K, regions meant)
    kin: Sample


def _kin(attempt: Attempt, probe: Probe, regions: str) -> Sample:
    """The region that somebody called a man is one, and is no woman."""
    word = attempt.tree.words[attempt.root]
    if not (regions != "det" and probe.kind == exam.PEOPLES and probe.regions and word in KIN):
        return []
    name = next(name for name in _OPPOSED if KIN[name] == KIN[word])
    return [
        (kin_signs(attempt.looks, probe.regions[0], KIN[w]), w == name)
        for w in (name, *_OPPOSED[name])
    ]


def cases(checkpoint: Checkpoint, sheets: Sequence[Sheet]) -> Iterator[Case]:
    for sheet in progress(sheets, "photos"):
        for regions, seen, probe in probes.posed(checkpoint, sheet):
            if asked := inference.ask(
                checkpoint, seen, probe.text, regions != "det", probes.ON_DISK
            ):
                attempt = asked.attempt()
                kin = _kin(attempt, probe, regions) if asked.looks.can_see else []
                hits = probes.hits(asked.scene.regions.boxes, sheet.scene, probe)
                yield Case(probe, signs_of(attempt), hits, kin)


def fit_logistic(name: str, sample: Sample) -> Logistic:
    truth = np.array([is_true for _, is_true in sample], float)
    if len(set(truth)) < 2:
        raise InputError(f"These photos are too few to fit {name!r}: it needs both outcomes.")
    signs = pd.DataFrame([values for values, _ in sample]).astype(float).fillna(0)
    signs = signs.loc[:, signs.nunique() > 1]
    x = ((signs - signs.mean()) / signs.std()).to_numpy()

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights, logits = parameters[1:], parameters[0] + x @ parameters[1:]
        error = expit(logits) - truth
        value = (np.logaddexp(0, logits) - truth * logits).sum() + _PRIOR * weights @ weights / 2
        return value, np.append(error.sum(), error @ x + _PRIOR * weights)

    # An unknown word is never a good sign, whatever its few cases say.
    bounds = [(None, 0 if "unknown" in sign else None) for sign in ("bias", *signs)]
    bias, *scaled = minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds).x
    weights = np.array(scaled) / signs.std()
    return Logistic(weights.round(4).to_dict(), round(float(bias - weights @ signs.mean()), 4))


def _with_threshold(model: Logistic, sample: Sample, passing: float, refuted: float) -> Logistic:
    """The one at which both errors use the same part of their tolerance, if that is within both.

    Otherwise, false alarms keep to theirs.
    """
    chances = np.array([model(values) for values, _ in sample])
    truth = np.array([is_true for _, is_true in sample])
    below = chances < np.sort(chances)[:, None]
    alarms, misses = below[:, truth].mean(1) / refuted, (~below)[:, ~truth].mean(1) / passing
    worst = np.where(alarms <= 1, np.maximum(alarms, misses), np.inf)
    return replace(model, threshold=round(float(np.sort(chances)[worst.argmin()]), 4))


def samples(found: Sequence[Case]) -> dict[str, Sample]:
    """For the claims and the members. All claims of an expression that fits something are true."""
    by_model = defaultdict[str, Sample](list)
    for probe, signs, hits, kin in found:
        by_model["kin"] += kin
        for claim in signs.claims if probe.kind != "garbled" else ():
            is_false = _FALSE_IN.get(probe.kind) == claim.role
            if is_false or (probe.present and claim.role.is_needed):
                by_model[claim.check].append((claim.values, probe.present))
        for member in signs.members if probe.kind in PLURALS else ():
            by_model[rules.member_model(signs)].append((member.values, hits[member.region].any()))
    # Captions name few small things, so those of a category teach the model of other things too.
    for role in ("", "_context"):
        for values, is_true in by_model[f"category{role}"]:
            own = {name: value for name, value in values.items() if name not in _OF_CATEGORIES}
            by_model[f"any_thing{role}"].append((own, is_true))
    return by_model


def fit(found: Sequence[Case]) -> Calibration:
    """First what decides an answer, and then the confidence of the answers so decided."""
    by_model, calibration = samples(found), dict.fromkeys(_OUTCOMES, Logistic())
    for name in (*_TOLERANCES, "kin", "member", "counted"):
        calibration[name] = fit_logistic(name, by_model[name] + by_model[f"any_{name}"])
    for name, tolerances in _TOLERANCES.items():
        calibration[name] = _with_threshold(calibration[name], by_model[name], *tolerances)
    for probe, signs, hits, _ in found:
        indices = list(rules.decide(signs, calibration).indices)
        is_right = probes.is_right(hits[indices], probe)
        # Captions have no boxes, so of the finds of other nouns only the false could be marked.
        if is_right is not None and not (indices and "other" in probe.kind):
            name, values = rules.outcome(signs, calibration)
            by_model[name].append((values, is_right))
    return calibration | {name: fit_logistic(name, by_model[name]) for name in _OUTCOMES}


def of_plain_models(sheets: Sequence[Sheet]) -> list[Sheet]:
    """The questions that a model can answer which always picks one region."""
    kinds = *exam.WITH_ONE_ANSWER, "garbled"
    return [replace(s, asked=[(r, p) for r, p in s.asked if p.kind in kinds]) for s in sheets[::2]]


def calibrate(root: Path) -> Calibration:
    sheets = exam.sheets(root, exam.FIT)
    found = list(cases(load_checkpoint("shipped"), sheets))
    return fit([*found, *cases(load_checkpoint("shipped:nmtree"), of_plain_models(sheets))])
