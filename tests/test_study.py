"""What a researcher does with a study: select, read, open, and extend."""

import pickle
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import nmtree
import tiny_data
from nmtree import InputError, report
from nmtree.data.records import box_iou
from nmtree.experiment import Run, Study
from nmtree.models import Comp, NMTree

SETTINGS = tiny_data.SMALL | {"scenes": 40}
BOX, TRUE_BOX = ["x1", "y1", "x2", "y2"], ["true_x1", "true_y1", "true_x2", "true_y2"]


def small(*methods):
    return Study("demo", settings=SETTINGS).select(methods, ["nested_shapes"], seeds=1)


def test_a_selection_shares_runs_and_results(shapes_study):
    part = shapes_study.select(methods=["nmtree", "CMN"], datasets=["nested_shapes"], seeds=1)
    assert [(run.method, run.seed) for run in part.runs()] == [("nmtree", 0), ("cmn", 0)]
    assert part.results == shapes_study.results
    assert {run.dataset for run in shapes_study.select(["nmtree"]).runs()} == {"nested_shapes"}
    nothing = shapes_study.select(methods=[])
    assert nothing.train().empty and "correct" in nothing.predictions()
    with pytest.raises(InputError, match="Did you mean 'nmtree'"):
        shapes_study.select(["nmtre"])


def test_predictions_give_the_metrics(photos_study):
    keys = ["run", "dataset", "split", "regions"]
    rows = photos_study.predictions()
    ours = (100 * rows.groupby(keys).correct.mean()).reset_index()
    both = ours.merge(photos_study.metrics().query("metric == 'accuracy'"), on=keys, how="left")
    assert both.correct.tolist() == pytest.approx(both.value.tolist(), abs=1e-3)
    overlap = np.diag(box_iou(rows[BOX].to_numpy(), rows[TRUE_BOX].to_numpy()))
    assert (rows.correct == (overlap >= 0.5)).all() and rows.probability.between(0, 1).all()
    assert set(rows.true_category) == {"person", "dog", "car"}


def test_an_expression_keeps_its_datasets_id(photos_study, root):
    refs = pickle.loads((root / "refer" / "refcoco+" / "refs(unc).p").read_bytes())
    texts = {each["sent_id"]: each["sent"] for ref in refs for each in ref["sentences"]}
    rows = photos_study.select(["nmtree"]).predictions()
    assert [texts[number] for number in rows.expression_id] == rows.expression.tolist()


def test_the_assembly_has_a_row_for_each_inner_node(shapes_study):
    part = shapes_study.select(["nmtree"], seeds=1)
    (run,), nodes = part.runs(), part.assembly()
    image = nodes.image.iloc[0]
    rows = run.predictions().query("regions == 'gt' and image == @image")
    traced = [node for i in rows.example for node in run.example(i).trace.nodes]
    wanted = [[node.word, node.tag, node.module] for node in traced if node.module != "Single"]
    assert nodes[nodes.image == image][["word", "tag", "module"]].to_numpy().tolist() == wanted


@pytest.mark.parametrize("method", ["chain", "nmtree", "nmtree_plus", "cmn", "cmn_loc"])
def test_examples_and_tensors_agree_with_the_predictions(shapes_study, method):
    (run,) = shapes_study.select([method], ["nested_shapes"], seeds=1).runs()
    for row in run.predictions().iloc[[0, 77, -1]].itertuples():
        example, answer = run.example(row.example), run.tensors(row.example)["answer"]
        assert (example.expression, example.correct) == (row.expression, row.correct)
        assert (example.answer, example.truth) == (row.prediction, row.target)
        assert answer.softmax(0).max() == pytest.approx(row.probability, abs=1e-3)
    assert example._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="no example 99999"):
        run.example(99999)


def test_tensors_are_in_word_order(shapes_study):
    (run,) = shapes_study.select(["nmtree"], seeds=1).runs()
    words, e = run.example(2).tree.words, run.tensors(2)["e"]
    ids = torch.tensor([run.checkpoint.vocabularies["word"].index(word) for word in words])
    torch.testing.assert_close(e[:, :8], run.model.words(ids))
    assert isinstance(run.model.comp, Comp)


def test_a_runs_folder_opens_alone(shapes_study):
    (run,) = shapes_study.select(["nmtree"], seeds=1).runs()
    assert Run(run.folder).predictions().correct.sum() == run.predictions().correct.sum()
    old = Run(Path(__file__).with_name("stored") / "1")
    assert old.record.history and isinstance(old.model, torch.nn.Module)


def sharp(factor):
    class Sharp(Comp):
        def context(self, scores, regions):
            return regions.softmax(factor * scores)

    return partial(NMTree, comp=Sharp)


def test_a_registered_variant_trains_beside_nmtree(work, capsys):
    nmtree.register_method("sharp", sharp(1), "Sharp")
    part = small("nmtree", "sharp")
    part.train()
    rows = part.predictions().query("regions == 'gt'")
    assert report.paired_difference(rows, "sharp", "nmtree").difference == 0
    assert part.runs()[1].label == "Sharp" and type(part.runs()[1].model.comp).__name__ == "Sharp"

    nmtree.register_method("sharp", sharp(5), "Sharp")
    with pytest.warns(UserWarning, match="Left out.*sharp-seed0"):
        assert len(part.runs()) == 1
    capsys.readouterr()
    part.train()
    assert capsys.readouterr().out.count("Running") == 1
    assert part.curves().train_loss.nunique() == 2


@pytest.mark.parametrize(
    ("name", "builder", "cause"),
    [("nmtree", NMTree, "built-in"), ("../x", NMTree, "letters"), ("x", torch.nn.ReLU(), "model")],
)
def test_bad_methods_are_refused(name, builder, cause):
    with pytest.raises(InputError, match=cause):
        nmtree.register_method(name, builder, "x")


def test_force_retrains(work, capsys):
    part = small("cmn_loc")
    for force, runs in ((False, 1), (False, 0), (True, 1)):
        part.train(force=force)
        assert capsys.readouterr().out.count("Running") == runs
        written = part.checkpoints()[0].stat().st_mtime_ns
        if not runs:
            first = written
    assert written > first


@pytest.mark.parametrize("pattern", ["checkpoint.pt", "run.json", "*-gt-*.csv", "*-det-*.json"])
@pytest.mark.parametrize("deleted", [True, False])
def test_a_damaged_run_is_made_again(work, pattern, deleted):
    part = small("cmn_loc")
    wanted = part.train()
    path = next(part.runs()[0].folder.glob(pattern))
    if deleted:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:-40])
    with pytest.warns(UserWarning, match="missing or cut short"):
        assert part.runs() == []
    assert part.train().equals(wanted) and len(part.predictions())


def test_a_living_study_sees_a_change_to_its_table(tmp_path, work):
    table = tiny_data.write_table(tmp_path)
    study = Study("layout", table, "chain", seeds=1, settings=tiny_data.SMALL)
    study.train()
    shutil.copy(tiny_data.write_table(tmp_path / "more", images=11), table)
    assert study.runs() == []


def test_cmn_is_traced_where_choices_and_objects_are_different_regions(root, tmp_path):
    proposals = [{"image_id": n, "bbox": [x, 9, 20, 20]} for n in range(1, 9) for x in (5, 30, 60)]
    detector = tiny_data.save(tmp_path / "proposals.json", proposals)
    settings = tiny_data.SMALL | {"features": "layout", "detector": detector, "threads": 1}
    study = Study("layout", "visual7w", "cmn", root, 1, settings=settings)
    study.train()
    example = study.runs()[0].example(0)
    as_subject, as_object = example.trace.scores, example.trace.maps["paired object"]
    assert [score > 0 for score in as_subject] == [True] * 4 + [False] * 3
    assert [score > 0 for score in as_object] == [False] * 4 + [True] * 3
    assert as_object.index(max(as_object)) == example.trace.object and example.figure()
