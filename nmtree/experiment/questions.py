"""What a study asks of any model, and how another model's answers become rows like ours."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from nmtree import metrics
from nmtree.data import names
from nmtree.data.records import Expression, Regions, Scene
from nmtree.errors import InputError
from nmtree.evaluate import BOX, TRUE_BOX
from nmtree.experiment.answers import judged
from nmtree.experiment.plan import Job
from nmtree.experiment.run import PREDICTIONS, joined, with_numeric_ids
from nmtree.prepare.spec import Spec
from nmtree.prepared import Prepared

ASKED = [
    *("dataset", "split", "image", "expression_id", "expression"),
    *(*TRUE_BOX, "true_category", "width", "height"),
]


def _from_file(prepared: Prepared) -> list[Scene]:
    """Each image with its candidates, and then a region for each expression's true box."""
    scenes = []
    if not prepared.true_box.size or np.isnan(prepared.true_box).all():
        raise InputError(f"This prepared file of {prepared.dataset} lacks the true boxes.")
    ends, categories = np.cumsum(prepared.region_count)[:-1], prepared.spelt("category")
    of_images = np.split(
        np.arange(len(prepared.image)), np.cumsum(np.bincount(prepared.image))[:-1]
    )
    each = zip(np.split(prepared.boxes, ends), np.split(categories, ends), of_images, strict=True)
    for image, (boxes, own, rows) in enumerate(each):
        regions = Regions(
            np.concatenate([boxes, prepared.true_box[rows]]),
            (*own, *(prepared.true_categories[row] for row in rows)),
            proposed=tuple(range(len(boxes), len(boxes) + len(rows))),
        )
        said = tuple(
            Expression(
                prepared.texts[row],
                prepared.splits[prepared.split[row]],
                target,
                id=prepared.expression_ids[row],
            )
            for row, target in zip(rows, regions.proposed, strict=True)
        )
        width, height = prepared.image_size[image].tolist()
        scenes.append(Scene(prepared.images[image], width, height, regions, said))
    return scenes


@dataclass(frozen=True)
class Questions:
    """Those of one dataset."""

    dataset: str
    regions: str  # the kind that our models answer them on first
    scenes: list[Scene]  # with the evaluation expressions alone, each with its id
    official: dict[str, int]

    @classmethod
    def of(cls, spec: Spec, every_split: bool) -> "Questions":
        if names.is_prepared(spec.dataset):
            prepared = Prepared.load(Path(spec.dataset))
            found = cls(prepared.dataset, prepared.regions, _from_file(prepared), prepared.official)
        else:
            from nmtree.prepare.selection import annotated  # a prepared file does without it

            chosen = annotated(spec)
            found = cls(names.short(spec.dataset), spec.regions, chosen.scenes, chosen.official)
        scenes, row = [], 0
        for scene in found.scenes:
            said = tuple(
                replace(e, id=number) if e.id == "" else e
                for number, e in enumerate(scene.expressions, row)
                if every_split or e.split not in names.LEARNING
            )
            scenes += [replace(scene, expressions=said)] if said else []
            row += len(scene.expressions)
        return replace(found, scenes=scenes)

    def expressions(self) -> pd.DataFrame:
        rows = [
            (
                *(self.dataset, e.split, scene.id, str(e.id), e.text),
                *scene.truth(e)[0].astype(float).round(2),
                *(scene.truth(e)[1], scene.width, scene.height),
            )
            for scene in self.scenes
            for e in scene.expressions
        ]
        return with_numeric_ids(pd.DataFrame(rows, columns=ASKED))

    def candidates(self) -> pd.DataFrame:
        rows = [
            (self.dataset, scene.id, *box, scene.regions.categories[number])
            for scene in self.scenes
            for number, box in enumerate(scene.regions.boxes.astype(float).round(2).tolist())
            if number not in scene.regions.proposed
        ]
        return pd.DataFrame(rows, columns=["dataset", "image", *BOX, "category"])


def questions_of(jobs: list[Job], datasets: list[str]) -> list[Questions]:
    """Each dataset's, as its first job is evaluated. A file that nothing trains on is all asked."""
    first: dict[str, Questions] = {}
    for job in sorted(jobs, key=lambda job: job.joint):
        for spec in job.evaluations:
            if spec.dataset not in first and (spec.dataset in datasets or job.dataset in datasets):
                first[spec.dataset] = Questions.of(
                    spec, names.is_file(spec.dataset) and not job.trains
                )
    if not first:
        raise InputError("This study has no run, and so no expressions.")
    return [*first.values()]


def scored(
    questions: list[Questions],
    answers: pd.DataFrame | str | Path,
    method: str,
    split: str = "",
    box_format: str | None = None,
    box_unit: str | None = None,
) -> pd.DataFrame:
    """Rows with the columns of `Run.predictions`."""
    if not isinstance(method, str) or not method.strip():
        raise InputError('Name the method, as in study.score(answers, "mine").')
    parts = [each.expressions().assign(regions=each.regions) for each in questions]
    asked = pd.concat(parts, ignore_index=True)
    splits = list(asked.split.unique())
    wanted = asked.split.isin(names.split_names(split, splits) if split else splits)
    rows = judged(asked, answers, wanted, box_format, box_unit).drop(columns=["width", "height"])
    run = method + "-seed" + rows.seed.astype(str)
    own = {"method": method, "variant": "", "features": "", "category": "", "example": -1}
    return joined([rows.assign(run=run, **own)], PREDICTIONS)


def metrics_of(questions: list[Questions], rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of `metrics.csv` for what `scored` gave; also of the answered expressions alone."""
    found = []
    for each in questions:
        for _, own in rows[rows.dataset == each.dataset].groupby("run"):
            splits = sorted(own.split.unique(), key=names.split_order)
            about = metrics.Measured(each.dataset, each.regions, splits, each.official)
            run = own[["method", "variant", "features", "seed", "run"]].iloc[0].to_dict()
            found += [run | row for row in metrics.measure(own, about, pooled=True)]
            if not own.answered.all():
                part = metrics.measure(own[own.answered], about, pooled=True)
                found += [run | row | {"metric": f"{row['metric']}_answered"} for row in part]
    return metrics.as_frame(found)
