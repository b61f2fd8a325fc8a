"""A researcher's own model and own loop beside ours."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import ttest_ind

import nmtree
import tiny_data
from nmtree import InputError, report
from nmtree.experiment import Study
from nmtree.models import Batch, losses
from test_ground import BOXES, PHOTO

BOX, TRUE_BOX = ["x1", "y1", "x2", "y2"], ["true_x1", "true_y1", "true_x2", "true_y2"]
KEY = ["dataset", "split", "image", "expression_id", "expression", *TRUE_BOX]


@pytest.fixture(scope="module")
def study(shapes_study):
    return shapes_study.select(["nmtree"], ["nested_shapes"])


def test_the_expressions_are_those_of_our_predictions(study, photos_study):
    for part, regions in ((study, "gt"), (photos_study.select(["chain"]), "gt_boxes")):
        ours = part.predictions().query(f"regions == '{regions}' and seed == 0 and variant == ''")
        pd.testing.assert_frame_equal(part.expressions()[KEY], ours[KEY].reset_index(drop=True))


def test_the_largest_box_beside_nmtree(study):
    boxes = study.candidates().eval("area = (x2 - x1) * (y2 - y1)")
    largest = boxes.loc[boxes.groupby("image").area.idxmax(), ["image", *BOX]]
    answers = study.expressions()[["expression_id", "image"]].merge(largest)
    mine = study.score(answers.sample(frac=1, random_state=0), "largest")
    ours = study.predictions().query("regions == 'gt'")
    assert list(mine)[:20] == list(ours)[:20]
    assert mine.correct.tolist() == (mine[BOX].to_numpy() == mine[TRUE_BOX]).all(axis=1).tolist()
    found = report.paired_difference(pd.concat([ours, mine]), "nmtree", "largest")
    assert found.difference == pytest.approx(100 * (ours.correct.mean() - mine.correct.mean()))
    assert found.ci_low < found.difference < found.ci_high and found.caveat == "one seed"


def test_our_own_answers_score_as_they_did_with_any_seeds(study):
    ours = study.predictions().query("regions == 'gt'")
    answers = pd.concat([ours, ours[ours.seed == 0].assign(seed=7)])[
        ["seed", "expression_id", *BOX]
    ]
    again = study.score(answers, "again")
    assert again.correct[again.seed < 7].tolist() == ours.correct.tolist()
    found = report.paired_difference(pd.concat([ours, again]), "again", "nmtree")
    by_seed = [100 * each.groupby("seed").correct.mean() for each in (again, ours)]
    wanted = ttest_ind(*by_seed, equal_var=False).confidence_interval()
    assert (found.seed_low, found.seed_high, found.seeds) == pytest.approx((*wanted, 2))


@pytest.mark.parametrize("method", ["chain", "nmtree", "cmn", "nmtree_plus"])
def test_a_plain_loop_trains_any_method(shapes_study, method):
    study = shapes_study.select([method], ["nested_shapes"])
    torch.manual_seed(0)
    model, loader, means = study.new_model(), study.loader("train"), []
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(4):
        total = []
        for batch in loader:
            loss = losses(model(batch), batch).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total.append(loss.item())
        means.append(np.mean(total))
    assert isinstance(batch, Batch) and len(total) == len(loader) and means[-1] < means[0]
    rows = study.score(study.answers(model), "own")
    assert len(rows) == len(study.expressions()) and rows.x1.notna().all() and model.training
    assert sum(map(len, study.loader("val"))) == (rows.split == "val").sum()


def test_the_answers_of_a_runs_model_are_its_predictions(photos_study):
    part = Study(
        photos_study.plan.profile.path,
        "refcoco",
        "nmtree",
        photos_study.plan.root,
        settings=photos_study.plan.settings,
    )
    (run,) = part.runs()
    wanted = run.predictions().query("regions == 'gt_boxes'")
    assert part.answers(run.model)[BOX].to_numpy() == pytest.approx(wanted[BOX].to_numpy())
    with pytest.raises(InputError, match="one method and one dataset"):
        photos_study.new_model()


def test_a_joint_model_answers_the_one_dataset_that_is_asked(photos_study):
    part = photos_study.select(["nmtree_plus"], ["refcoco"])
    rows = part.score(part.answers(part.new_model()), "own")
    assert len(rows) == len(part.expressions()) and rows.x1.notna().all()


def test_a_line_for_each_epoch_and_for_resuming(work, capsys, monkeypatch):
    study = Study(
        "demo",
        "nested_shapes",
        "chain",
        seeds=1,
        settings=tiny_data.SMALL | {"scenes": 40, "epochs": 2},
    )
    with monkeypatch.context() as patch:
        patch.setattr("nmtree.train.timedelta", lambda **_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            study.train()
    study.train()
    *_, resumed, last = capsys.readouterr().out.splitlines()
    assert resumed == "  nested_shapes-chain-seed0 resumes after epoch 1 of 2"
    loss, accuracy = study.curves()[["train_loss", "val_accuracy"]].iloc[-1]
    assert last.endswith(
        f"2 of 2: loss {loss:.3f}, validation accuracy {accuracy:.1f}%, 0:00:00 left"
    )


def test_the_papers_models_on_all_datasets_learn_from_no_evaluated_image(root, hub):
    settings = tiny_data.SMALL | hub | {"held_out_photos": 2}
    study = Study(dataset="refcoco_people", method="cmn", data=root, seeds=1, settings=settings)
    metrics = study.train()
    assert set(metrics.dataset) == {"refcoco", "refcoco+", "refcocog"}
    learned = {
        batch.data.image[row] for batch in study.loader("train") for row in batch.expressions
    }
    images = study.jobs()[0].training.load().images
    names = {images[image] for image in learned}
    assert names and not names & set(study.predictions().image)


def test_unknown_shipped_weights():
    with pytest.raises(InputError, match="Did you mean 'shipped:nmtree'"):
        nmtree.ground(PHOTO, "the dog", boxes=BOXES, weights="shipped:nmtre")
