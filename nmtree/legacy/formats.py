"""From the files of earlier releases to today's, as they are read. Nothing is written back."""

from typing import Any

import numpy as np
from torch import Tensor

from nmtree.legacy.similarity import CROPS, as_evidence
from nmtree.models.evidence import Evidence
from nmtree.models.ragged import offsets
from nmtree.plus.reading import PHRASES

# Format 1's names of weights, by how they start.
_RENAMED = {
    "labels.": "dependencies.",
    "attend_pair.": "comp.attend.",
    "pair.": "comp.pair.",
    "exact.": "comp.",
    "labeller": "predictor",
}
# Format 2 has all of NMTree+'s evidence in one array. These are each source's columns.
_COLUMNS = {"similarity": slice(0, 6), "is_it": slice(6, 7), "holds_it": slice(7, 8)}


def upgrade_checkpoint(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Format 1 has the same content under other names."""
    header["vocabularies"]["dependency"] = header["vocabularies"].pop("label")
    header["predictor"] = header.pop("labeller")
    for name in list(tensors):
        for old, new in _RENAMED.items():
            if name.startswith(old):
                tensors[new + name.removeprefix(old)] = tensors.pop(name)


def _prepared_from_format_1(arrays: dict[str, np.ndarray], about: dict[str, Any]) -> None:
    """It has two other names, and lacks ids, image sizes and the truth behind detections."""
    arrays["dependency"] = arrays.pop("label")
    about["symbols"]["dependency"] = about["symbols"].pop("label")
    about["perturbation"] = about.pop("probe")
    about["expression_ids"] = [""] * len(about["texts"])
    counts, target = arrays["region_count"], arrays["target"]
    image = np.repeat(np.arange(len(counts)), counts)
    arrays["image_size"] = np.ones((len(counts), 2), np.int32)
    np.maximum.at(arrays["image_size"], image, np.ceil(arrays["boxes"][:, 2:]).astype(np.int32))
    arrays["true_box"] = np.full((len(target), 4), np.nan, np.float32)
    about["true_categories"] = [""] * len(target)
    if about["regions"] != "det":
        region = offsets(counts)[arrays["image"]] + target
        arrays["true_box"] = arrays["boxes"][region]
        if about["regions"] == "gt":
            names = about["symbols"]["category"]
            about["true_categories"] = [names[n] for n in arrays["category"][region]]


def upgrade_prepared(
    version: int, arrays: dict[str, np.ndarray], about: dict[str, Any]
) -> dict[str, Evidence]:
    """Changes both in place. Returns the evidence, which formats 1 and 2 keep among the arrays."""
    if version == 1:
        _prepared_from_format_1(arrays, about)
    whole, phrase, values, of_nodes, of_expressions, _ = (
        arrays.pop(name, np.zeros(0))
        for name in ("whole", "phrase", "evidence", "node_evidence", "whole_evidence", "found")
    )
    if len(arrays.get("named", ())):
        about["parser"] = PHRASES
    if len(whole):
        regions = arrays["region_count"][arrays["image"]]
        return {CROPS: as_evidence(whole, phrase, regions, arrays["node_count"])}
    if not len(of_nodes):
        return {}
    return {
        name: Evidence(values[:, columns], of_nodes, of_expressions)
        for name, columns in _COLUMNS.items()
    }
