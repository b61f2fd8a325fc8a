import itertools
import shutil
import subprocess
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

import tiny_data
from nmtree import InputError, report
from nmtree.evaluation.statistics import compare
from nmtree.experiment import Study
from nmtree.explanation import figures
from nmtree.explanation.panels import View
from nmtree.explanation.trace import Node, Trace
from nmtree.models.synthetic import forest
from nmtree.report import markup
from nmtree.report.layouts import LAYOUTS
from nmtree.report.markup import escape
from nmtree.runtime.files import work_dir


def test_without_runs_every_table_says_what_to_run(tmp_path, work):
    study = Study("layout", results=tmp_path)
    for name in LAYOUTS:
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
    assert "pipeline check" in section.text and "position_waves = 4" in section.text


def test_tables_of_photos_carry_their_caveats(photos_study):
    text = report.table(photos_study, "table1").text
    for caveat in (
        "9 of 10,834",
        "ImageNet",
        "has seen these evaluation photos",
        "Candidates' recall",
    ):
        assert caveat in text
    plus = report.table(photos_study, "nmtree_plus").frame
    assert plus[plus.value.notna() & (plus.source == "measured")].label.nunique() == 8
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


@pytest.mark.parametrize("seed", range(3))
def test_no_labels_overlap_on_25_words_and_75_regions(seed):
    rng = np.random.default_rng(seed)
    parents = forest(rng, 1, lengths=np.array([25])).parent[:25].tolist()
    scores, corners = rng.dirichlet(np.ones(75)).tolist(), rng.uniform(0, 300, (75, 2))
    nodes = [Node("motorcycle", "NN", "dep", parent, "Sum", scores) for parent in parents]
    view = View(Image.new("RGB", (640, 480)), np.hstack([corners, corners + 80]))
    figure = figures.tree(Trace("nmtree", "", nodes, scores, 0), view, "motorcycle " * 25)
    renderer = FigureCanvasAgg(figure).get_renderer()
    extents = [
        part.get_window_extent(renderer) for part in [*figure.axes[0].texts, *figure.axes[1:]]
    ]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(extents, 2))


def test_text_stays_text_in_markdown():
    assert not set("<>|$*`[") & set(escape("<b>$x$ | *y* `z` [a](b)"))


def test_an_unknown_table(shapes_study):
    with pytest.raises(InputError, match="table1"):
        report.table(shapes_study, "table 1")


def test_the_explorer(shapes_study, tmp_path):
    page = report.explore(shapes_study)
    page.text.value = "the <b>square</b> $ left of a red circle"
    assert "&lt;b&gt;" in page.status.value
    before, button = page.figure.value, page.nodes.children[0]
    name, button.value = button.description, True
    assert {name.split()[-1], button.description.split()[-1]} == {"Sum", "Comp"}
    assert page.figure.value != before
    page.errors.value = True
    rows = page._rows(page.run.value)
    assert not rows.correct[[row for _, row in page.example.options]].any()
    page.text.value = " "
    assert "empty" in page.status.value
    page.text.value = "the square"
    content = tiny_data.save(tmp_path / "p.png", tiny_data.photo(1)).read_bytes()
    page.upload.value = [
        {"name": "p", "type": "", "size": 1, "content": content, "last_modified": datetime.now()}
    ]
    assert len(page._view.boxes) == 3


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
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "all.tex").write_text("\\clearpage\n".join([start, *tables, r"\end{document}"]))
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "all.tex"]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0
