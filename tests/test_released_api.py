"""Every call in the first release's `docs/api.md`, as a program of that time would make it."""

import inspect
import json
import re

import nbformat
import numpy as np
import pytest
from matplotlib.figure import Figure

import nmtree
import tiny_data
from nmtree import cli, report
from nmtree.experiment import Study, check_parameters
from nmtree.experiment.reproduce import notebooks

ARGUMENTS = "profile dataset method data seeds weights settings results".split()
SETTINGS = """features photo_side all_photos detector detector_side segmenter image_text candidates
vectors scenes held_out_photos word_size tag_size hidden_size attention_size pair_size dropout
temperature neighbours supervision exact_comp appearance standardize region_mlp position_waves
score_scale label_noise epochs max_steps images_per_step optimizer momentum learning_rate schedule
decay decay_epochs decay_steps weight_decay clip_norm xavier only_appearance precision threads"""
NOTEBOOKS = """01_prepare 02_train 03_table1 04_table2 05_table3 06_wordclouds 07_qualitative
08_cmn_shapes 09_cmn_photos 10_claims 11_report 12_nmtree_plus explore"""
STUDY_FLAGS = "--dataset d --profile p --method m --data d --set a=1"
RUN_FLAGS = f"{STUDY_FLAGS} --weights w --split s --export f --seeds 2 --jobs 2"


def test_grounding(plus_weights, hub, tmp_path):
    photo = tiny_data.save(tmp_path / "photo.jpg", tiny_data.photo(3))
    options = {"weights": plus_weights, "detector": hub["detector"], "segmenter": hub["segmenter"]}
    first, second = nmtree.ground(photo, ["the cat", "the cup"], masks=True, **options)
    assert (first.text, second.text, first.mask.shape) == ("the cat", "the cup", (64, 96))
    boxes = [[2, 5, 28, 40], [34, 5, 60, 40]]
    g = nmtree.ground(
        photo, "the man left of the dog", boxes=boxes, labels=["person", "dog"], **options
    )
    assert isinstance(g, nmtree.Grounding) and list(g.box) == boxes[g.index]
    assert np.array_equal(g.boxes, boxes) and g.labels == ("person", "dog") and len(g.scores) == 2
    members = "word tag label parent module scores context belief appearance phrase attention"
    assert all(hasattr(node, name) for node in g.trace.nodes for name in members.split())
    assert "whole" in g.trace.maps and g.trace.object is None and hasattr(g, "warning")
    assert isinstance(g.figure(), Figure) and json.loads(g.to_json())["index"] == g.index
    for name in ("out.png", "out.json"):
        g.save(tmp_path / name)
        assert (tmp_path / name).stat().st_size
    assert issubclass(nmtree.InputError, ValueError) and re.match(r"\d+\.", nmtree.__version__)


def test_a_study_and_its_reports(root, tmp_path):
    assert list(inspect.signature(Study).parameters)[:8] == ARGUMENTS
    study = Study("layout", "refcoco+", "nmtree", root, 1, "", tiny_data.SMALL, tmp_path)
    assert study.has_data() and len(study.prepare())
    assert study.train().equals(study.metrics()) and "val_accuracy" in study.curves()
    assert study.results.parent == tmp_path / "layout" and study.plan.profile.name == "layout"
    assert [path.name for path in study.checkpoints()] == ["checkpoint.pt"]
    tables = ["table1", "table2", "table3", "nmtree_plus", *(f"cmn_table{n}" for n in range(1, 5))]
    sections = [report.table(study, name) for name in tables]
    sections += [report.claims(study), report.write_metrics(study), report.write_report(study)]
    curves = report.save_figure(report.plot_curves(study.curves()), "curves", study.figure_folder())
    assert [path.name for path in curves.figures if path.exists()] == ["curves.png"]
    assert sections[0].frame.query("source == 'measured'").value.notna().sum() >= 3
    for section in sections:
        assert isinstance(section, report.Section) and section.text
    for name in ("README.md", "metrics.csv", "tables/table1.md", "figures/curves.pdf"):
        assert (study.results / name).exists()
    assert report.explore(study).children
    check_parameters({"In": ["a = 1", "# Parameters\na = 2\nPAPERMILL_INPUT_PATH = 'x'"]})
    with pytest.raises(nmtree.InputError, match="Unknown parameter 'b'"):
        check_parameters({"In": ["a = 1", "# Parameters\nb = 2"]})


@pytest.mark.parametrize(
    "command",
    [
        "reproduce layout --dataset d --method m --weights w --results r --dry-run --data d "
        "--set a=1 --seeds 2 --jobs 2",
        "download refcoco glove --photos --mirror u --dry-run --data d",
        f"prepare {STUDY_FLAGS}",
        f"train {RUN_FLAGS}",
        f"evaluate {RUN_FLAGS}",
        "ground p.jpg text -o out.png --json --box 1,2,3,4 --label a --masks --weights w "
        "--detector d --segmenter s",
        "benchmark --json --scaling --steps 2 --no-latency --data d --set a=1",
    ],
)
def test_commands_and_flags(command):
    assert cli._parser().parse_args(command.split()).command == command.split()[0]


def test_profiles_and_settings(tmp_path):
    from nmtree.config import DEFAULTS

    tiny_data.write_table(tmp_path)
    (tmp_path / "mine.toml").write_text(
        'extends = "layout"\ndatasets = ["refcoco+", "my table+.csv"]\n'
        'methods = ["chain", "nmtree"]\n'
        'seeds = 5\ndescription = ""\nnext = ""\noptional = []\nbackbones = []\ndetected = false\n'
        "joint = false\n[settings]\nhidden_size = 128\n"
        '[[overrides]]\nmethods = ["chain"]\nepochs = 6\n'
        '[[overrides]]\ndatasets = ["table", "refcoco_joint"]\ntuning = true\n'
    )
    study = Study(tmp_path / "mine.toml", settings={n: DEFAULTS[n] for n in SETTINGS.split()})
    assert repr(study).endswith("20 runs")


@pytest.mark.parametrize("name", NOTEBOOKS.split())
def test_notebook_parameters(name):
    cells = nbformat.read(notebooks() / f"{name}.ipynb", 4).cells
    (source,) = [cell.source for cell in cells if "parameters" in cell.metadata.get("tags", [])]
    assert set(re.findall(r"^(\w+) =", source, re.MULTILINE)) >= set(ARGUMENTS)
