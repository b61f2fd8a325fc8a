"""A researcher's own model and own loop beside ours."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import ttest_ind

import nmtree
import tiny_data
from nmtree import InputError, report
from nmtree.cli import main
from nmtree.experiment import Study
from nmtree.experiment.cache import load_prepared
from nmtree.models import Batch, losses
from test_ground import BOXES, PHOTO

BOX, TRUE_BOX = ["x1", "y1", "x2", "y2"], ["true_x1", "true_y1", "true_x2", "true_y2"]
KEY = ["dataset", "split", "image", "expression_id", "expression", *TRUE_BOX]


@pytest.fixture(scope="module")
def study(shapes_study):
    return shapes_study.select(["nmtree"], ["nested_shapes"])


@pytest.fixture(scope="module")
def perfect(study):
    asked = study.expressions()
    return asked.rename(columns=dict(zip(TRUE_BOX, BOX, strict=True)))[["expression_id", *BOX]]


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


def test_half_an_overlap_is_right(study, perfect):
    for share, right in ((0.5, True), (0.49, False)):
        cut = perfect.assign(x2=perfect.x1 + share * (perfect.x2 - perfect.x1))
        assert (study.score(cut, "cut").correct == right).all()


def test_a_missing_answer_is_a_miss_and_is_counted(study, perfect):
    answers = perfect[3:].copy()
    answers.loc[3, BOX] = np.nan
    with pytest.warns(UserWarning, match=f"4 of {len(perfect)} .*: {perfect.expression_id[0]}, "):
        rows = study.score(answers, "most")
    assert rows.correct.tolist() == [False] * 4 + [True] * (len(perfect) - 4)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda a: pd.concat([a, a[:2]]), "2 ids are repeated"),
        (lambda a: a.assign(expression_id=a.expression_id.mask(a.index == 1, 10**6)), "1000000"),
        (lambda a: a.set_axis(["expression_id", *"xywh"], axis=1), "x2 = x . w"),
        (lambda a: a.assign(x2=a.x2 - a.x1, y2=a.y2 - a.y1), "reversed, as x, y, w, h"),
        (lambda a: a.assign(**a[BOX] / 400), "normalised"),
        (lambda a: a.assign(**a[BOX] / a[BOX].max().max() * 1000), "thousandths"),
        (lambda a: a.assign(x1=a.y1, y1=a.x1, x2=a.y2, y2=a.x2), "y1, x1, y2, x2"),
        (lambda a: a.assign(x1=a.x1.mask(a.index == 4)), "row 5: x1 is '', not a number"),
        (lambda a: a.drop(columns="expression_id"), "expressionid"),
        (lambda a: a[:0], "no rows"),
        (lambda a: a.to_numpy(), "DataFrame or a file"),
    ],
)
def test_answers_that_cannot_be_meant_are_named(study, perfect, change, cause):
    with pytest.raises(InputError, match=cause):
        study.score(change(perfect), "mine")


def test_files_as_people_save_them(study, perfect, tmp_path):
    perfect.to_csv(tmp_path / "a.csv", sep=";", decimal=",", encoding="utf-16")
    perfect.astype(float).to_csv(tmp_path / "b.tsv", sep="\t", index=False)
    perfect.to_json(tmp_path / "c.jsonl", orient="records", lines=True)
    with warnings.catch_warnings(action="error"):
        for answers in (*tmp_path.iterdir(), perfect.set_index("expression_id")):
            assert study.score(answers, "mine").correct.all()


def test_datasets_that_share_ids_are_told_by_name(root):
    both = Study("layout", data=root).select(["chain"], ["refcoco", "refcoco+"])
    answers = both.expressions().rename(columns=dict(zip(TRUE_BOX, BOX, strict=True)))
    assert both.score(answers, "mine").groupby("dataset").correct.all().tolist() == [True, True]
    with pytest.raises(InputError, match="add the column dataset"):
        both.score(answers.drop(columns="dataset"), "mine")
    with pytest.raises(InputError, match=r"not among the expressions: \d+ of refcoco\+"):
        both.select(datasets=["refcoco"]).score(answers.query("dataset == 'refcoco+'"), "mine")


def test_from_a_shell(root, tmp_path, capsys):
    asked = Study(dataset="refcoco", data=root).expressions().query("split != 'testB'")
    asked.rename(columns=dict(zip(TRUE_BOX, BOX, strict=True))).to_csv(tmp_path / "mine.csv")
    command = ["evaluate", "--dataset", "refcoco", "--data", str(root)]
    command += ["--predictions", str(tmp_path / "mine.csv")]
    assert main(command) == 0
    printed = capsys.readouterr().out
    found = dict(re.findall(r"mine +refcoco +(\w+) +gt +accuracy +([\d.]+)", printed))
    assert {split: float(value) for split, value in found.items()} == pytest.approx(
        {"val": 100, "testA": 100, "testB": 0, "pooled": 66.667}
    )
    assert "9 of 27 expressions are missing" in printed
    assert main([*command, "--split", "val"]) == 0 and "missing" not in capsys.readouterr().out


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
        patch.setattr("nmtree.train._progress_line", lambda *_: 1 / 0)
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
    images = load_prepared(study.plan.jobs()[0].training).images
    names = {images[image] for image in learned}
    assert names and not names & set(study.predictions().image)


def test_unknown_shipped_weights():
    with pytest.raises(InputError, match="Did you mean 'shipped:nmtree'"):
        nmtree.ground(PHOTO, "the dog", boxes=BOXES, weights="shipped:nmtre")
