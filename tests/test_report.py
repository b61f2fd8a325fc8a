import itertools
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

import tiny_data
from nmtree import InputError, report
from nmtree._files import work_dir
from nmtree.experiment import Study
from nmtree.experiment.trace import Node, Trace
from nmtree.models.synthetic import forest
from nmtree.report import cells, explanations
from nmtree.report.panels import View
from nmtree.report.section import escape
from nmtree.report.verdicts import judge


def test_without_runs_every_table_says_what_to_run(tmp_path, work):
    study = Study("layout", results=tmp_path)
    for name in cells.LAYOUTS:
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
    figures = report.qualitative(photos_study).figures
    assert figures and all(path.is_relative_to(work_dir()) for path in figures)
    report.write_report(photos_study)
    for path in filter(lambda p: p.is_file(), photos_study.results.rglob("*")):
        assert str(work_dir().parent).encode() not in path.read_bytes()


def test_figures_and_the_report(shapes_study):
    for part in (report.qualitative, report.wordclouds, report.cmn_shapes, report.learning_curves):
        figures = part(shapes_study).figures
        assert figures and all(path.with_suffix(".pdf").exists() for path in figures)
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
    assert judge(images, good, fair)["verdict"] == "holds"
    assert judge(images, poor, fair)["verdict"] == "fails"
    assert judge(images, fair, fair[::-1])["verdict"] == "cannot tell"
    assert judge(images, [good[0], good[1], poor[0]], fair)["verdict"] == "cannot tell"
    assert judge(images % 19, good, fair)["verdict"] == "cannot tell"


@pytest.mark.parametrize("seed", range(3))
def test_no_labels_overlap_on_25_words_and_75_regions(seed):
    rng = np.random.default_rng(seed)
    parents = forest(rng, 1, lengths=np.array([25])).parent[:25].tolist()
    scores, corners = rng.dirichlet(np.ones(75)).tolist(), rng.uniform(0, 300, (75, 2))
    nodes = [Node("motorcycle", "NN", "dep", parent, "Sum", scores) for parent in parents]
    view = View(Image.new("RGB", (640, 480)), np.hstack([corners, corners + 80]))
    figure = explanations.tree(Trace("nmtree", "", nodes, scores, 0), view, "motorcycle " * 25)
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
    rows = page._gallery(page.run.value).rows
    assert not rows.correct[[row for _, row in page.example.options]].any()
    page.text.value = " "
    assert "empty" in page.status.value
    page.text.value = "the square"
    content = tiny_data.save(tmp_path / "p.png", tiny_data.photo(1)).read_bytes()
    page.upload.value = [
        {"name": "p", "type": "", "size": 1, "content": content, "last_modified": datetime.now()}
    ]
    assert len(page._view.boxes) == 3
