"""The logistic models that turn signs into probabilities, and the file that holds them."""

import functools
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from scipy.special import expit

from nmtree.errors import check_format
from nmtree.files import read_json, write_text

FORMAT = 1
SHIPPED = Path(__file__).parents[1] / "weights" / "confidence.json"


@dataclass(frozen=True)
class Logistic:
    weights: dict[str, float] = field(default_factory=dict)  # by sign
    bias: float = 0.0
    threshold: float = 0.5  # the probability below which `ground` takes it for false

    def __call__(self, values: Mapping[str, float]) -> float:
        terms = (weight * values.get(name, 0) for name, weight in self.weights.items())
        return float(expit(self.bias + sum(terms)))


type Calibration = dict[str, Logistic]


@functools.cache
def shipped() -> Calibration:
    content = read_json(SHIPPED)
    check_format(content.get("format"), FORMAT, SHIPPED)
    return {name: Logistic(**model) for name, model in content["models"].items()}


def save(calibration: Calibration, path: Path) -> None:
    models = {name: asdict(model) for name, model in calibration.items()}
    write_text(path, json.dumps({"format": FORMAT, "models": models}, indent=1) + "\n")
