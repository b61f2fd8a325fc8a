"""Which runs a profile asks for, and what each is trained and evaluated on."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nmtree.config import Settings
from nmtree.data.names import GENERATED, HELD_OUT, JOINED, JOINT, REFER, short
from nmtree.experiment.spec import PROBES, Spec
from nmtree.profiles import Profile

# CMN's own datasets have the rows of its tables; every other dataset has the profile's methods.
_CMN_ROWS = {
    "shapes": [("cmn_loc", ""), ("cmn", "")],
    "visual_genome": [(m, v) for m in ("cmn_loc", "cmn") for v in ("weak", "strong")],
    "visual7w": [("cmn_loc", ""), ("cmn_parser", ""), ("cmn", "")],
}
# method, variant: the variant that learned its structure, or None if it is that one
_ABLATIONS = {
    ("nmtree_plus", "no_appearance"): None,
    ("nmtree_plus", "no_switches"): None,
    ("chain", "no_appearance"): None,
    ("nmtree_plus", ""): "no_appearance",
    ("nmtree_plus", "whole_only"): "no_appearance",
    ("nmtree_plus", "no_exact_comp"): "no_switches",
    ("chain", "appearance"): "no_appearance",
    ("siglip", ""): None,
}
_VARIANTS: dict[str, dict[str, Any]] = {
    "weak": {"supervision": "weak"},
    "strong": {"supervision": "strong"},
    "no_appearance": {"appearance": "none"},
    "no_switches": {"appearance": "none", "exact_comp": False},
    "whole_only": {"appearance": "whole"},
    "no_exact_comp": {"exact_comp": False},
    "appearance": {"appearance": "phrases"},
}
_PROBED = ("chain", "nmtree", "nmtree_plus", "cmn")


@dataclass(frozen=True)
class Job:
    method: str
    variant: str
    dataset: str  # what it trains on
    seed: int
    settings: Settings
    start: "Job | Path | None" = None  # the weights it begins from

    @property
    def joint(self) -> bool:
        return self.dataset in (JOINT, HELD_OUT)

    @property
    def trains(self) -> bool:
        return bool(self.settings.train.epochs)

    @property
    def label(self) -> str:
        parts = short(self.dataset), self.method, self.variant, f"seed{self.seed}"
        return "-".join(part for part in parts if part)


def jobs(
    profile: Profile, datasets: list[str], methods: list[str], seeds: int, chosen: dict[str, Any]
) -> list[Job]:
    """Seed by seed, so that an interrupted profile has whole tables. `chosen` settings win."""

    def job(method: str, variant: str, dataset: str, seed: int, **extra: Any) -> Job:
        switch = {"exact_comp": True} if method == "nmtree_plus" else {}
        values = profile.values(method, dataset) | switch | _VARIANTS.get(variant, {})
        return Job(method, variant, dataset, seed, Settings.of(values | chosen | extra))

    def ablation(method: str, variant: str, seed: int) -> Job:
        if method == "siglip":
            return job(method, variant, HELD_OUT, seed, epochs=0)
        if (base := _ABLATIONS[method, variant]) is None:
            return job(method, variant, JOINT, seed)
        return replace(job(method, variant, HELD_OUT, seed), start=ablation(method, base, seed))

    planned = []
    joint = profile.joint and "nmtree_plus" in methods and set(datasets) & set(JOINED)
    for seed in range(seeds):
        if joint:
            rows = _ABLATIONS if len(methods) > 1 else [("nmtree_plus", "")]
            planned += [ablation(method, variant, seed) for method, variant in rows]
        for dataset in datasets:
            rows = [row for row in _CMN_ROWS.get(dataset, []) if row[0] in methods]
            if dataset not in _CMN_ROWS or (not rows and len(methods) == 1):
                rows = [(method, "") for method in methods]
            for method, variant in rows:
                if not (method == "nmtree_plus" and profile.joint and dataset in REFER):
                    planned.append(job(method, variant, dataset, seed))
                if method == "nmtree" and dataset in REFER:
                    planned += [
                        job(method, "", dataset, seed, features=b) for b in profile.backbones
                    ]
    return list(dict.fromkeys(planned))


def training_spec(job: Job, root: Path | None) -> Spec:
    regions = "choices" if job.dataset == "visual7w" else "gt"
    appearance = job.settings.model.appearance != "none" or job.method == "siglip"
    return Spec(job.dataset, root, job.settings.data, regions, appearance)


def evaluation_specs(job: Job, root: Path | None, detected: bool) -> list[Spec]:
    """True boxes first. A joint model meets all three datasets, on the photos that are there."""
    spec = training_spec(job, root)
    if job.joint:
        spec = replace(spec, training=False, appearance=True)
        kinds = ("gt", "gt_boxes", "det") if detected else ("gt", "gt_boxes")
        return [replace(spec, dataset=name, regions=kind) for name in JOINED for kind in kinds]
    specs, further = [spec], replace(spec, training=False)
    if job.dataset in (*REFER, GENERATED[0]):
        specs += [replace(further, regions="det")] * detected
        if job.method in _PROBED and not spec.appearance:
            specs += [replace(further, probe=probe) for probe in PROBES]
    return specs
