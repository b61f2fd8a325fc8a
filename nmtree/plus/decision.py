"""`ground`'s fourth step: one decision among "not there", "this box" and "this set".

Small logistic models turn the features into probabilities. `notebooks/calibrate.ipynb` fits them.
"""

import functools
import math
from pathlib import Path
from typing import NamedTuple

from scipy.special import expit

from nmtree.errors import check_format
from nmtree.files import read_json
from nmtree.plus.features import Claim, Features, Values, log_odds

FORMAT = 2
SHIPPED = Path(__file__).parents[1] / "weights" / "confidence.json"

type Calibration = dict[str, Values]  # by model: the weight of each feature, and its "bias"


class Decision(NamedTuple):
    meant: dict[int, float]  # each region, with the probability that it is meant; none if not there
    confidence: float  # that just this is right
    doubted: list[Claim]  # what is not there, the least likely first


@functools.cache
def shipped() -> Calibration:
    content = read_json(SHIPPED)
    check_format(content.get("format"), FORMAT, SHIPPED)
    return content["models"]


def probability(weights: Values, values: Values) -> float:
    return float(expit(weights["bias"] + sum(weights.get(n, 0) * v for n, v in values.items())))


def likeliest_set(features: Features, models: Calibration) -> tuple[dict[int, float], Values]:
    """The regions that a plural means, which may be one; and the features of that whole set."""
    members, taken = {}, []
    for region, values in features.members.items():
        is_of_type = 1.0
        if region in features.person_types:
            is_of_type = probability(models["person_type"], features.person_types[region])
        belongs = probability(models["counted" if features.count else "member"], values)
        members[region] = is_of_type * belongs
        makes_up_the_count = features.count and values["kind"] > 0 and is_of_type > 0.5
        if members[region] > 0.5 or makes_up_the_count:
            taken.append(region)
    taken = taken or [max(members, key=members.__getitem__)]
    exact = math.prod(own if region in taken else 1 - own for region, own in members.items())
    values = {"exact": log_odds(exact), "is_short": len(taken) < features.count}
    return {n: members[n] for n in taken}, values | {"given": features.values["given"]}


def decide(features: Features, models: Calibration) -> Decision:
    """The thing is there if all claims hold, and is "not there" if that is the likelier."""
    holds = [probability(models[claim.model], claim.values) for claim in features.claims]
    there = math.prod(holds)
    if there < 0.5:
        least = max(0.5, min(holds))
        ranked = sorted(zip(holds, features.claims, strict=True), key=lambda pair: pair[0])
        return Decision({}, 1 - there, [claim for own, claim in ranked if own <= least])
    if not features.members:
        right = there * probability(models[features.model], features.values)
        return Decision({features.index: right}, right, [])
    members, values = likeliest_set(features, models)
    right = there * probability(models["set"], values)
    return Decision({n: max(there * own, right) for n, own in members.items()}, right, [])
