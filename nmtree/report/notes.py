"""What a table's figures must be read with: the sentences printed under it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import pandas as pd

from nmtree import config
from nmtree.data import names
from nmtree.experiment.measurements import RunSummary
from nmtree.metrics import LEAST_IMAGES

_FEATURES = {
    "layout": "the region's category and geometry, and no pixels; under true boxes the category "
    "is the true one, a help that the papers' models had only in part",
    "pixels": "the region's crop, shrunk to 10 x 10 pixels, and its geometry",
    "siglip": "the similarity of each crop to the words, by frozen SigLIP",
    "siglip2": "the region's vector from one pass of frozen SigLIP 2 over the photo, its category, "
    "and its geometry. A predicted category is read as probabilities",
    "owlvit": "with the scores of frozen SigLIP 2 and OWL-ViT for each region and phrase",
    "mattnet": "MAttNet's pool5 and fc7 files, and the region's geometry",
}
_FIGURE = re.compile(r"\d[\d.,]*")


def _about_figures(ours: pd.DataFrame) -> Iterator[str]:
    interval = "In brackets is the 95% interval of a bootstrap over images"
    if (ours.seeds > 1).any():
        yield (
            f"A figure with \u00b1 is the mean of {ours.seeds.max()} seeds and their standard "
            f"deviation. {interval}, averaged over the seeds."
        )
    if (ours.seeds == 1).any():
        yield f"A measured figure without \u00b1 is from one seed. {interval}."
    if (ours.note != "").any():
        yield f"\u2020 A pipeline check: fewer than {LEAST_IMAGES} images, and so no interval."
    for name in dict.fromkeys(part for each in ours.features for part in each.split("+")):
        if config.is_cnn(name):
            yield (
                f"Features {name}: from a frozen network trained on ImageNet, with the region's "
                "geometry. The papers' backbones for photos were trained for detection."
            )
        elif name in _FEATURES:
            yield f"Features {name}: {_FEATURES[name]}."


def _about_data(runs: Sequence[RunSummary]) -> Iterator[str]:
    for run in {run.dataset: run for run in runs}.values():
        if 0 < run.n_train < (run.n_train_official or 0):
            yield (
                f"The {names.title(run.dataset)} columns were trained on only {run.n_train:,} of "
                f"its {run.n_train_official:,} training expressions."
            )


def _of_the_runs(runs: Sequence[RunSummary]) -> Iterator[str]:
    """Each once. Where runs give other figures for the same thing, each figure names its rows."""
    places, labels, figures = defaultdict(list), defaultdict(list), defaultdict(set)
    for run in runs:
        for dataset, own in run.notes.items():
            place = "" if dataset in names.JOINTS else names.title(dataset)
            for note in own:
                places[note].append(place)
                labels[note].append(run.label)
                figures[place, _FIGURE.sub("", note)].add(note)
    for note, where in places.items():
        about = ", ".join(filter(None, dict.fromkeys(where))) or "Training"
        if any(len(figures[place, _FIGURE.sub("", note)]) > 1 for place in where):
            about += f" ({'; '.join(dict.fromkeys(labels[note]))})"
        yield f"{about}: {note}"


def _caveats(ours: pd.DataFrame, runs: Sequence[RunSummary]) -> Iterator[str]:
    if ((ours.regions == "det") & ours.dataset.isin(names.REFER)).any():
        yield (
            "A detector trained on COCO train2017, as DETR is, has seen these evaluation photos; "
            "the paper's had not. The candidates' recall is the ceiling of any accuracy on them."
        )
    chosen_on_val = any(run.n_train and not run.joint for run in runs)
    if chosen_on_val and "val" in set(ours.split[ours.dataset != "refcocog_google"]):
        yield "Each run keeps the epoch that is best on val, so only its test splits are unseen."
    if any(each.startswith("shared_size") for run in runs for each in run.departures):
        yield (
            "Under shared_size, that many frozen dimensions of each word's embedding and of each "
            "region lie in SigLIP 2's one space. The papers' words and regions were not aligned."
        )
    if ours.method.str.startswith("cmn").any():
        yield "CMN reads the same pruned words as NMTree; its paper keeps the determiners."
    if "cmn_parser" in set(ours.method):
        yield "parser+CMN takes its triplets from spaCy's parse; the paper used Stanford's parser."


def _departures(runs: Sequence[RunSummary]) -> Iterator[str]:
    """Each setting that is not the paper's; for all runs at once where they share it."""
    found: dict[str, set[str]] = defaultdict(set)
    for run in runs:
        if run.n_train:
            found[run.label].update(run.departures)
    shared = set.intersection(*found.values()) if found else set()
    if shared:
        yield f"Departures from the paper's settings: {', '.join(sorted(shared))}."
    further = defaultdict(list)
    for label, own in found.items():
        further[", ".join(sorted(own - shared))].append(label)
    for text, labels in further.items():
        if text:
            yield f"Further departures of {'; '.join(labels)}: {text}."


def notes(cells: pd.DataFrame, runs: Sequence[RunSummary]) -> list[str]:
    ours = cells[(cells.source == "measured") & cells.value.notna()]
    found = [*_about_figures(ours), *_about_data(runs), *_of_the_runs(runs), *_caveats(ours, runs)]
    if "refcocog_google" in set(cells.dataset):
        found.append("val* is the validation set of Google's split.")
    return [*found, *_departures(runs)]
