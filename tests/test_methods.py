"""The one interface of a method, and when its runs count as finished."""

from pathlib import Path

import numpy as np
import pytest

import nmtree
from nmtree import InputError, methods, report
from nmtree.experiment import Study
from nmtree.models import CMN, Chain, Output, Trace, Tree
from nmtree.plus.baselines import sum_over_nodes
from test_study import small

STORED = Path(__file__).with_name("stored")


def test_a_registered_method_has_its_own_epochs_and_labels_and_the_papers_features(root):
    nmtree.register_method("brief", CMN, "Brief", {"epochs": 2}, runs={"no_small": {}})
    assert methods.label("brief", "no_small") == "Brief, no small"
    (job, *_) = Study("paper", "shapes", "brief").jobs()
    assert (job.settings.train.epochs, job.settings.train.max_steps) == (2, 0)
    study = Study("photos", "refcoco", data=root).select(methods=["nmtree", "brief"])
    assert {job.settings.data.shared_size for job in study.jobs()} == {192}


@pytest.mark.parametrize(
    ("versions", "trained"), [((None, None), (1, 1)), ((1, 1, "b", 1), (1, 0, 1, 0))]
)
def test_a_registration_trains_and_gathers_anew_unless_it_has_a_known_version(
    work, capsys, versions, trained
):
    for version, runs in zip(versions, trained, strict=True):
        calls = []

        def hint(scene, tree, calls=calls):
            calls.append(scene.id)
            return is_the_target(scene, tree)

        nmtree.register_method("told", Told, evidence={"hint": hint}, version=version)
        for _ in range(2):
            small("told").train()
        assert capsys.readouterr().out.count("Running") == runs and bool(calls) == bool(runs)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("nmtree", "exact_comp=true"),
        ("nmtree", "appearance=phrases"),
        ("nmtree", "phrases=true; exact_comp=true"),
        ("chain", "appearance=whole; epochs=0"),
        ("nmtree_plus", "phrases=false"),
    ],
)
def test_the_architectures_of_release_1_do_not_train(method, settings):
    with pytest.raises(InputError, match="no longer trains"):
        Study("demo", "nested_shapes", method, settings=settings).train()


def test_their_files_are_evaluated_under_another_name_than_the_papers(work):
    data, weights = STORED / "1.0" / "prepared.h5", STORED / "1.0" / "chain_with_appearance.pt"
    study = Study(dataset=data, weights=weights, seeds=1, settings="epochs=0")
    assert len(study.train())
    assert study.runs()[0].label == "Chain with 1.0's extension, given weights"
    with pytest.raises(InputError, match="no longer trains"):
        Study(dataset=data, weights=weights).train()
    with pytest.raises(InputError, match="no longer trains"):
        Study(
            "demo", "shapes", weights="shipped:nmtree", settings="epochs=0;appearance=whole"
        ).jobs()


def test_ablations_run_only_where_they_are_asked_for(root, tmp_path):
    def planned(study):
        return [(job.method, job.variant) for job in study.select(seeds=1).jobs()]

    both = Study("photos", "refcoco", data=root).select(["nmtree_plus", "nmtree"])
    assert planned(both) == [("nmtree_plus", ""), ("nmtree", "")]
    assert "nmtree_plus" not in Study("photos", data=root).methods
    assert planned(Study("plus", method="nmtree_plus", data=root)) == [("nmtree_plus", "")]
    everything = planned(Study("plus", data=root))
    assert {("nmtree_plus", "no_close_ups"), ("nmtree_plus", "shipped")} < set(everything)
    assert len(everything) == len(set(everything))
    (tmp_path / "mine.toml").write_text(
        'extends = "demo"\nmethods = ["nmtree"]\ndatasets = ["nested_shapes"]\n'
        '[[runs]]\nmethod = "nmtree"\nvariant = "cold"\ntemperature = 0.1\n'
    )
    jobs = Study(tmp_path / "mine.toml", seeds=1).jobs()
    assert [(j.variant, j.settings.model.temperature) for j in jobs] == [("", 1), ("cold", 0.1)]


def test_rows_are_labelled_by_their_own_supervision(root):
    study = Study("paper", "visual_genome", "cmn", root, 1, settings="supervision=weak")
    assert [(job.variant, job.settings.model.supervision) for job in study.jobs()] == [
        ("weak",) * 2
    ]


def in_a_row(text):
    words = text.split()
    return Tree(
        words,
        ["X"] * len(words),
        ["next"] * len(words),
        range(-1, len(words) - 1),
        [0] * len(words),
    )


def is_the_target(scene, tree):
    return np.eye(len(scene.regions))[[scene.expressions[0].target] * len(tree.words)]


class Told(Chain):
    def forward(self, batch, trace=False):
        told = (
            sum_over_nodes(batch, batch.evidence("hint")[:, 0]) + batch.whole_evidence("hint")[:, 0]
        )
        return Output(super().forward(batch).scores + 100 * told)


class Shouted(Trace):
    @classmethod
    def phrases_of(cls, tree):
        return [word.upper() for word in tree.words]


def test_a_researchers_method_brings_its_parser_evidence_runs_and_trace(work):
    nmtree.register_method(
        "told",
        Told,
        "Told",
        parser=in_a_row,
        evidence={"hint": is_the_target},
        runs={"wide": {"region_mlp": 96}},
        trace=Shouted,
    )
    part = small("told")
    part.train()
    main, wide = part.runs()
    assert [run.model.regions.mlp[0].out_features for run in (main, wide)] == [64, 96]
    assert wide.label == "Told, wide"
    rows = main.predictions().query("regions == 'gt'").drop_duplicates("image")
    assert rows.correct.all() and (rows.words == rows.expression.str.split().str.len()).all()
    trace = main.example(0).trace
    assert " ".join(node.phrase for node in trace.nodes) == rows.expression[0].upper()
    assert (trace.method, trace.model, trace.structure) == ("told", "Told", "sequence")
    assert report.draw_examples(main, right=1, wrong=0)[0].figure()


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"evidence": {"hint": lambda scene, tree: np.zeros(3)}}, r"hint must give.*shape \(3,\)"),
        ({"evidence": {"a/b": is_the_target}}, "lower-case letters"),
        ({"evidence": {"hint": 3}}, "must be functions"),
        ({"parser": str.split}, "must give a Tree"),
        ({"parser": lambda text: Tree(["a", "b"], "XX", "xx", [1, 0], [0, 0])}, "one root"),
        ({"runs": {"wide": {"hiden_size": 3}}}, "Did you mean 'hidden_size'"),
        ({"trace": dict}, "subclass"),
        ({"parser": in_a_row, "settings": {"phrases": True}}, "phrases would replace"),
        ({"parser": in_a_row, "settings": {"appearance": "whole"}}, "no longer trains"),
    ],
)
def test_bad_parts_are_refused(work, parts, cause):
    with pytest.raises(InputError, match=cause):
        nmtree.register_method("odd", Chain, **parts)
        small("odd").train()
