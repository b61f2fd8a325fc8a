"""Datasets that share images may be trained on together, but never on what a run is scored on."""

import shutil
from dataclasses import replace
from functools import cache

import pytest

from nmtree.data.names import LEARNING
from nmtree.experiment import Study
from nmtree.experiment.plan import keyed
from nmtree.prepare.selection import annotated

JOINT = {"joint_training": True}


def expressions(spec):
    return [(scene.id, e.split) for scene in annotated(spec).scenes for e in scene.expressions]


@pytest.mark.parametrize("data", ["root", pytest.param("real_root", marks=pytest.mark.slow)])
@pytest.mark.parametrize("profile", ["layout", "photos", "plus", "paper_layout"])
def test_no_run_outside_paper_trains_on_an_image_that_it_is_scored_on(profile, data, request):
    read, checked = cache(expressions), 0
    jobs = Study(profile, data=request.getfixturevalue(data), seeds=1).jobs()
    for job in (job for job in jobs if job.trains):
        learned = {image for image, split in read(job.training) if split in LEARNING}
        for spec in {replace(each, regions="gt", perturbation="") for each in job.evaluations}:
            scored = {image for image, split in read(spec) if split not in job.unreported}
            assert learned and scored and not learned & scored, (job.label, spec.dataset)
            checked += 1
    assert checked


def test_refcocog_borrows_expressions_and_keeps_its_evaluation(root):
    own, joint = (
        expressions(Study("layout", "refcocog", "chain", root, settings=each).jobs()[0].training)
        for each in ("", JOINT)
    )
    training = [[row for row in each if row[1] == "train"] for each in (own, joint)]
    assert len(training[1]) > len(training[0]) and set(training[1]) == set(training[0])
    assert [row for row in own if row[1] != "train"] == [row for row in joint if row[1] != "train"]


def test_googles_split_borrows_nothing(root):
    own, joint = (
        Study("layout", "refcocog_google", "chain", root, settings=each).jobs()[0].training
        for each in ("", JOINT)
    )
    assert expressions(own) == expressions(joint)


def test_a_borrowed_dataset_is_part_of_the_runs_key(root, tmp_path):
    shutil.copytree(root, tmp_path / "data", ignore=shutil.ignore_patterns("refcoco+"))
    studies = [
        Study("layout", "refcocog", "chain", data, settings=JOINT)
        for data in (root, tmp_path / "data")
    ]
    assert len({next(keyed(study.jobs())).folder for study in studies}) == 2


def test_both_recipes_are_planned_on_refcocog_alone_and_in_no_selection(root):
    study = Study("photos", data=root)
    aside = [job for job in study.jobs() if job.variant]
    assert {job.dataset for job in aside} == {"refcocog"} and len(aside) == 9
    assert {(job.settings.model.dropout, job.settings.train.clip_value) for job in aside} == {
        (0.5, 0.1)
    }
    selected = study.select(["chain", "nmtree_released"], ["refcocog"], seeds=1).jobs()
    assert [(job.variant, job.settings.train.clip_value) for job in selected] == [("", 0)] * 2
