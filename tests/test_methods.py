"""The one interface of a method, and when its runs count as finished."""

import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import nmtree
from nmtree import InputError, methods, report
from nmtree.experiment import Study
from nmtree.fingerprint import code_fingerprint
from nmtree.models import CMN, Chain, Comp, NMTree, Output, Trace, Tree
from test_study import small


@dataclass
class Knobs:
    sharpness: float


HOLDERS = {
    "a dataclass": (Knobs, lambda held: held.sharpness),
    "a namespace": (lambda n: SimpleNamespace(sharpness=n), lambda held: held.sharpness),
    "a tensor": (torch.tensor, float),
    "an array": (lambda n: np.array([n]), lambda held: float(held[0])),
    "a set": (lambda n: {n}, max),
    "a NumPy number": (np.float32, float),
}
HELD, CALLS = None, []


def reading(value_of):
    class Sharp(Comp):
        def context(self, scores, regions):
            CALLS.append(len(scores))
            return regions.softmax(value_of(HELD) * scores)

    return partial(NMTree, comp=Sharp)


@pytest.mark.parametrize("holder", HOLDERS)
def test_the_hash_of_code_has_the_values_that_it_reads(holder, monkeypatch):
    hold, value_of = HOLDERS[holder]
    found = []
    for sharpness in (1.0, 1.0, 50.0):
        monkeypatch.setitem(globals(), "HELD", hold(sharpness))
        found.append(code_fingerprint(reading(value_of)))
    assert found[0] == found[1] != found[2]


def test_the_hash_of_a_bound_method_has_its_code_and_its_owner():
    class Steep(Knobs):
        def score(self, x):
            return self.sharpness * x

    before = code_fingerprint(Steep(1).score)
    assert before == code_fingerprint(Steep(1).score) != code_fingerprint(Steep(2).score)
    Steep.score.__code__ = (lambda self, x: self.sharpness + x).__code__
    assert code_fingerprint(Steep(1).score) != before


def test_a_registered_method_has_its_own_epochs_and_labels_and_the_papers_features(root):
    nmtree.register_method("brief", CMN, "Brief", {"epochs": 2}, runs={"no_small": {}})
    assert methods.label("brief", "no_small") == "Brief, no_small"
    (job, *_) = Study("paper", "shapes", "brief").plan.jobs()
    assert (job.settings.train.epochs, job.settings.train.max_steps) == (2, 0)
    study = Study("photos", "refcoco", data=root).select(methods=["nmtree", "brief"])
    assert {job.settings.data.shared_size for job in study.plan.jobs()} == {192}


def test_a_value_that_changes_after_registering_retrains_and_a_growing_list_does_not(
    work, monkeypatch, capsys
):
    monkeypatch.setitem(globals(), "HELD", Knobs(1))
    nmtree.register_method("sharp", reading(lambda held: held.sharpness))
    part = small("sharp")
    for sharpness, runs in ((1, 1), (1, 0), (50, 1), (50, 0)):
        HELD.sharpness = sharpness
        part.train()
        assert capsys.readouterr().out.count("Running") == runs and len(part.runs()) == 1
    assert CALLS


def test_a_model_that_draws_from_numpy_counts_as_trained(work):
    nmtree.register_method("noisy", reading(lambda _: 1 + np.random.rand()))
    part = small("noisy")
    part.train()
    assert len(part.runs()) == 1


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
            batch.sum_over_nodes(batch.evidence("hint")[:, 0]) + batch.whole_evidence("hint")[:, 0]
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
        ({"parser": in_a_row, "settings": {"appearance": "whole"}}, "appearance would replace"),
    ],
)
def test_bad_parts_are_refused(work, parts, cause):
    with pytest.raises(InputError, match=cause):
        nmtree.register_method("odd", Chain, **parts)
        small("odd").train()


def test_the_hash_of_a_built_in_model_is_the_same_in_any_process(shapes_study, photos_study):
    program = (
        "from nmtree import config, methods; from nmtree.fingerprint import *;"
        "on = [config.ModelConfig(phrases=p, exact_comp=p) for p in (False, True)];"
        "found = [methods.configured(m, c).builder for m in methods.BUILT_IN for c in on];"
        "found = code_fingerprint(found)"
    )
    exec(program, here := {})  # after some training, which must leave no mark on it
    printed = subprocess.check_output([sys.executable, "-c", f"{program}; print(found)"], text=True)
    assert printed.strip() == here["found"]
