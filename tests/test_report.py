import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nmtree import InputError, report
from nmtree.experiment import Study
from nmtree.files import work_dir
from nmtree.metrics import compare
from nmtree.report import markup
from nmtree.report.layouts import table_names
from nmtree.report.markup import escape


def test_without_runs_every_table_says_what_to_run(tmp_path, work):
    study = Study("layout", results=tmp_path)
    for name in table_names():
        section = report.table(study, name)
        ours = section.frame[section.frame.source == "measured"]
        assert len(ours) and ours.value.isna().all() and set(ours.note) == {"not run"}
        assert "not run" in section.text and f"`{ours.command.iloc[0]}`" in section.text
    assert "| 85.65 | 85.63 | 85.08 |" in (study.results / "tables" / "table1.md").read_text()


def test_cells_are_means_over_seeds(shapes_study):
    section, metrics = report.table(shapes_study, "table1"), shapes_study.metrics()
    query = (
        "method == 'nmtree' and dataset == 'nested_shapes' and split == 'test' and regions == 'gt'"
    )
    (cell,) = section.frame.query(query).itertuples()
    seeds = metrics.query(f"{query} and metric == 'accuracy'").value
    assert (cell.value, cell.sd, cell.seeds) == pytest.approx(
        (seeds.mean(), seeds.std(), 2), abs=0.01
    )
    assert cell.ci_low < cell.value < cell.ci_high
    assert "pipeline check" in section.text and "position_waves = " in section.text


def test_tables_of_photos_carry_their_caveats(photos_study):
    text = report.table(photos_study, "table1").text
    for caveat in (
        "9 of 10,834",
        "one pass of frozen SigLIP 2",
        "has seen these evaluation photos",
        "Candidates' recall",
    ):
        assert caveat in text
    section = report.table(photos_study, "nmtree_plus")
    assert "coco_relations test" in section.text and "coco_relations pooled" not in section.text
    plus = section.frame
    assert plus[plus.value.notna() & (plus.source == "measured")].label.nunique() == 11
    assert set(plus.regions[plus.source == "published"]) == {"gt_boxes", "det"}


def test_photos_stay_out_of_results(photos_study):
    paths = report.qualitative(photos_study).figures
    assert paths and all(path.is_relative_to(work_dir()) for path in paths)
    report.write_report(photos_study)
    for path in filter(lambda p: p.is_file(), photos_study.results.rglob("*")):
        assert str(work_dir().parent).encode() not in path.read_bytes()


def test_figures_and_the_report(shapes_study):
    for part in (report.qualitative, report.wordclouds, report.cmn_shapes, report.learning_curves):
        paths = part(shapes_study).figures
        assert paths and all(path.with_suffix(".pdf").exists() for path in paths)
    report.write_report(shapes_study)
    text = (shapes_study.results / "README.md").read_text()
    assert "Explanations are true" in text and "(figures/wordclouds.png)" in text
    assert "Guessing among the cells" in text
    contexts = pd.read_csv(shapes_study.results / "metrics.csv").query(
        "metric == 'context_accuracy'"
    )
    assert set(contexts.method) == {"nmtree", "nmtree_plus", "cmn"}


def test_verdicts():
    images, rng = pd.Series(np.arange(400) // 2), np.random.default_rng(0)
    good, fair, poor = ([rng.random(400) < p for _ in range(3)] for p in (0.9, 0.5, 0.2))
    assert compare(images, good, fair).verdict == "holds"
    assert compare(images, poor, fair).verdict == "fails"
    assert compare(images, fair, fair[::-1]).verdict == "cannot tell"
    assert compare(images, [good[0], good[1], poor[0]], fair).verdict == "cannot tell"
    assert compare(images % 19, good, fair).verdict == "cannot tell"


def test_a_verdict_from_one_seed_says_so(shapes_study):
    rows = shapes_study.predictions().query("dataset == 'nested_shapes' and regions == 'gt'")
    rows = rows.assign(correct=rows.method == "nmtree")
    assert report.paired_difference(rows, "nmtree", "chain").verdict == "holds"
    alone = report.paired_difference(rows[rows.seed == 0], "nmtree", "chain")
    assert (alone.verdict, alone.caveat, alone.difference) == ("holds", "one seed", 100)


def test_tables_fit_a_notebook():
    for path in (Path(__file__).parents[1] / "results").glob("*/tables/*table*.md"):
        rules = [line for line in path.read_text().splitlines() if line.startswith("| --")]
        assert max(line.count("|") - 1 for line in rules) <= 9


def test_the_committed_scorecard_follows_from_the_committed_results(tmp_path):
    committed = Path(__file__).parents[1] / "results"
    shutil.copytree(committed, tmp_path, dirs_exist_ok=True)
    (tmp_path / "README.md").unlink()
    report.scorecard(tmp_path)
    assert (tmp_path / "README.md").read_text() == (committed / "README.md").read_text()


def test_text_stays_text_in_markdown():
    assert not set("<>|$*`[") & set(escape("<b>$x$ | *y* `z` [a](b)"))


def test_an_unknown_table(shapes_study):
    with pytest.raises(InputError, match="table1"):
        report.table(shapes_study, "table 1")


@pytest.mark.parametrize("profile", ["demo", "layout", "photos"])
def test_committed_results_are_redrawn_and_never_count_as_training(tmp_path, work, profile):
    committed = Path(__file__).parents[1] / "results" / profile
    shutil.copytree(committed, tmp_path / profile, ignore=shutil.ignore_patterns("tables"))
    study = Study(profile, results=tmp_path)
    section = report.table(study, "table1")
    wanted = pd.read_csv(committed / "tables" / "table1.csv").query("n > 0")
    keys = ["method", "dataset", "split", "regions"]
    both = wanted.merge(section.frame.query("n > 0"), on=keys, how="left")
    assert len(both) >= 30 and both.value_y.tolist() == pytest.approx(both.value_x, abs=0.002)
    assert f"{profile}/metrics.csv: nothing was trained" in section.text
    report.write_report(study)
    assert (study.results / "metrics.csv").read_bytes() == (committed / "metrics.csv").read_bytes()
    assert study.runs() == [] and study.metrics().empty


def test_a_redrawn_table_keeps_its_notes(shapes_study, monkeypatch, tmp_path):
    report.write_metrics(shapes_study)
    trained = report.table(shapes_study, "table1")
    monkeypatch.setenv("NMTREE_WORK", str(tmp_path))
    assert report.table(shapes_study, "table1").text.startswith(trained.text + "\n\nThese figures")


def test_a_note_names_its_rows_where_they_have_different_figures(shapes_study):
    measurements = shapes_study.measurements()
    runs = [
        replace(run, notes={run.dataset: [f"{7 + (run.method == 'chain')} photos.", "All 9."]})
        for run in measurements.runs
        if run.method in ("chain", "nmtree")
    ]
    measurements = measurements.only(runs)
    text = report.lay_out("table1", report.over_seeds(measurements.metrics), measurements).text
    assert "(Chain): 8 photos." in text and "(NMTree): 7 photos." in text
    assert "shapes: All 9." in text


def test_the_library_lays_out_the_values_that_it_is_given(shapes_study):
    measurements = shapes_study.measurements()
    cells = report.over_seeds(measurements.metrics).assign(value=12.3)
    assert set(report.lay_out("table1", cells, measurements).frame.query("n > 0").value) == {12.3}


def test_every_table_compiles_as_latex(shapes_study, tmp_path):
    report.write_report(shapes_study)
    tables = [path.read_text() for path in (shapes_study.results / "tables").glob("*.tex")]
    odd = markup.Grid("50% & $5", ["[a]", "b_c"], [["\\input{x} ~^ caf\u00e9 \u732b", "*1 (2)"]])
    tables.append(markup.latex("#1", [odd], ["--data <DIR> | {"]))
    assert len(tables) == 10 and all(text.isascii() and r"\toprule" in text for text in tables)
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex on PATH")
    tables += [
        path.read_text() for path in Path(__file__).parents[1].glob("results/*/tables/*.tex")
    ]
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "all.tex").write_text("\\clearpage\n".join([start, *tables, r"\end{document}"]))
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "all.tex"]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0
    log = (tmp_path / "all.log").read_text(errors="replace")
    assert re.findall(r"Overfull .hbox \((?:[2-9]|\d\d+)\..*|Float too large.*", log) == []


@pytest.mark.parametrize("dataset", ["nested_shapes", "refcoco"])
@pytest.mark.parametrize(
    ("comps", "shares", "verdict"),
    [
        ({"to", "left", "of", "circle", "is"}, (100, 100), "cannot tell"),
        ({"to", "of"}, (200 / 3, 0), "holds"),
        ({"left", "of"}, (100 / 3, 50), "fails"),
    ],
)
def test_figure_3_is_a_contrast_by_one_rule(dataset, comps, shares, verdict):
    tags = {"is": "VBZ", "to": "IN", "left": "NN", "of": "IN", "circle": "NN"}
    run = {"method": "nmtree", "variant": "", "split": "test", "dataset": dataset}
    nodes = pd.DataFrame(
        run
        | {"seed": seed, "image": image, "word": word, "tag": tag}
        | {"module": "Comp" if word in comps else "Sum"}
        for seed in range(2)
        for image in range(30)
        for word, tag in tags.items()
    )
    (found,) = report.judge_claims(nodes, nodes).itertuples()
    assert (found.value, found.against) == pytest.approx(shares, abs=0.01)
    assert found.verdict == verdict


@pytest.mark.parametrize(
    ("dataset", "images", "ahead", "words"),
    [
        ("refcoco", 2000, 0, "smaller than published"),
        ("refcoco", 2000, 20, "holds, but smaller than published"),
        ("refcoco", 2000, 200, "holds"),
        ("refcoco", 100, 0, "cannot tell"),
        ("coco_relations", 2000, 0, "cannot tell"),
    ],
)
def test_a_difference_is_tested_against_the_published_one(dataset, images, ahead, words):
    number = np.arange(images)
    shared = {"dataset": dataset, "split": "testA", "variant": "", "image": number, "words": 1}
    right = {"nmtree": number >= 5, "chain": number < images - 5 - ahead}
    rows = pd.concat(
        pd.DataFrame(shared | {"depth": 1, "method": method, "seed": seed, "correct": correct})
        for method, correct in right.items()
        for seed in range(2)
    )
    verdicts = report.judge_claims(rows, rows[:0])
    if dataset == "refcoco":
        assert verdicts.published.iloc[0] == pytest.approx((85.63 + 85.08 - 82.21 - 82.16) / 2)
    text = report.lay_out_claims(verdicts).text
    assert f"| {words} |" in text.partition("**By expression")[0]
    assert ("People's expressions" in text) == (dataset == "refcoco")
