"""Tables, verdicts and the results folder, on studies that the tests train."""

import io
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import nmtree
import tiny_data
from nmtree import InputError, report
from nmtree.experiment import Measurements, Study, run_notebook
from nmtree.files import read_csv, work_dir, write_csv
from nmtree.metrics import compare, percentage
from nmtree.models import NMTree
from nmtree.report.plots import plot_table
from nmtree.report.section import NOT_SAVED, escape, tabulated
from nmtree.report.tables import TITLES

CHECKOUT = Path(__file__).parents[1]
FIVE = ["Chain", "NMTree w/o Comp", "NMTree w/o Sum", "NMTree w/ Rule", "NMTree"]
TINY = tiny_data.SMALL | {"scenes": 40}


def blocks(text):
    """Each table of a Markdown page, as rows of cells, without the rule."""
    tables = re.findall(r"(?m)(?:^\|.*\n?)+", text)
    rows = [[line.strip("|").split("|") for line in table.splitlines()] for table in tables]
    return [[[cell.strip() for cell in row] for row in own[:1] + own[2:]] for own in rows]


def notes(text):
    return [line for line in text.splitlines() if line.startswith("- ")]


def files(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def drawn(name, measurements):
    return report.lay_out(name, report.over_seeds(measurements.metrics), measurements)


@pytest.fixture(scope="module")
def written(shapes_study):
    report.write_report(shapes_study)
    return shapes_study


def test_without_runs_every_table_says_what_to_run(tmp_path, work):
    study = Study("layout", results=tmp_path)
    for name in TITLES:
        section = report.table(study, name)
        ours = section.frame[section.frame.source == "measured"]
        assert len(ours) and ours.value.isna().all() and set(ours.note) == {"not run"}
        (note,) = notes(section.text)
        assert "not run" in note and f"`{ours.command.iloc[0]}`" in note
    assert "| 85.65 | 85.63 | 85.08 |" in (study.results / "tables" / "table1.md").read_text()


def test_cells_are_means_over_seeds_of_the_predictions(shapes_study):
    section = report.table(shapes_study, "table1")
    query = "method == 'nmtree' and dataset == 'nested_shapes' and split == 'test'"
    (cell,) = section.frame.query(f"{query} and regions == 'gt'").itertuples()
    rows = shapes_study.predictions().query(f"{query} and regions == 'gt'")
    seeds = 100 * rows.groupby("seed").correct.mean()
    wanted = seeds.mean(), seeds.std(), 2
    assert (cell.value, cell.sd, cell.seeds) == pytest.approx(wanted, abs=0.01)
    assert list(map(float, cell.by_seed.split())) == pytest.approx(seeds.tolist(), abs=0.01)
    assert cell.ci_low < cell.value < cell.ci_high
    assert "pipeline check" in section.text and "position_waves = " in section.settings


def test_an_interval_is_that_of_a_plain_bootstrap_whatever_the_order_of_the_rows():
    rng = np.random.default_rng(1)
    images = pd.Series(np.arange(600) // 3)
    hits, ones = pd.Series((rng.random(200) < 0.7).repeat(3)), pd.Series(1, images.index)
    found = percentage(images, hits, ones)
    value = found["value"]
    reach = 196 * (value / 100 * (1 - value / 100) / 200) ** 0.5
    wanted = value - reach, value + reach
    assert (found["ci_low"], found["ci_high"]) == pytest.approx(wanted, abs=0.6)
    assert percentage(images[::-1].astype(str), hits[::-1], ones) == found


@pytest.mark.parametrize("profile", ["demo", "layout", "photos", "paper_layout"])
def test_tables_have_the_form_of_the_papers(profile):
    saved = Measurements.load(CHECKOUT / "results" / profile)
    texts = {name: drawn(name, saved).text for name in TITLES}
    for text in texts.values():
        assert 1 <= len(notes(text)) <= 6 and "gt_boxes" not in text
        figures = [cell for block in blocks(text) for row in block[1:] for cell in row[2:]]
        assert figures and all(re.fullmatch(r"\d+\.\d+( \u2020)?|\u2013", f) for f in figures)
    assert len(blocks(texts["table1"])) <= 4
    if profile in ("layout", "photos"):
        header, *rows = blocks(texts["table1"])[0]
        ours = [*FIVE, "NMTree (released code)"] if profile == "photos" else FIVE
        assert [row[0] for row in rows] == [*ours, *(f"{label} (published)" for label in FIVE)]
        assert [name.split()[1] for name in header[2:]] == "val testA testB".split() * 2 + [
            "val",
            "test",
        ]
    assert ("DETR, which was trained on these photos" in texts["table2"]) == (profile == "photos")


def test_a_table_of_one_dataset_opens_with_it():
    saved = Measurements.load(CHECKOUT / "results" / "layout")
    text = drawn("table1", saved.only(saved.metrics.dataset == "refcoco+")).text
    (block,) = blocks(text)
    assert block[1][0] == "Chain" and text.count("not run") == 1


@pytest.mark.parametrize("folder", ["1.0/results", "2", "1.2/results"])
def test_older_results_still_draw_their_tables(folder):
    saved = Measurements.load(CHECKOUT / "tests" / "stored" / folder)
    frames = pd.concat(drawn(name, saved).frame for name in TITLES)
    assert set(frames.method[frames.n.notna()]) == set(saved.metrics.method)


def test_tables_of_photos_carry_their_caveats(photos_study):
    section = report.table(photos_study, "table1")
    assert "SigLIP 2" in section.text and "of the official splits' 21,586" in section.text
    assert "true boxes with predicted categories" in section.text
    assert "| 9 | 3 | 10834 |" in section.settings and "recall" in section.settings
    assert (photos_study.results / "tables" / "settings" / "table1.md").exists()
    section = report.table(photos_study, "nmtree_plus")
    assert "coco_relations test" in section.text and "coco_relations pooled" not in section.text
    assert set(section.frame.regions[section.frame.source == "published"]) == {"gt_boxes", "det"}


def test_no_sentence_box_or_local_path_is_saved(photos_study):
    report.write_report(photos_study)
    folder = photos_study.results
    saved = pd.read_csv(folder / "predictions.csv.xz")
    named = "method variant features seed dataset split regions image expression_id correct"
    assert set(saved) >= set(named.split()) and saved.correct.dtype == bool
    assert len(saved) == len(photos_study.predictions())
    assert not {"expression", "true_x1", "x1"} & set(saved)
    for content in files(folder).values():
        assert str(work_dir().parent).encode() not in content
    for run in json.loads((folder / "runs.json").read_text())["runs"]:
        assert run["command"] and run["machine"] and run["finished"] and "commit" in run
        assert {"torch", "en_core_web_md"} <= set(run["versions"])
    anew = Measurements.load(folder, anew=True).metrics
    pd.testing.assert_frame_equal(anew, photos_study.metrics())


def test_the_report(written):
    text = (written.results / "README.md").read_text()
    assert "Guessing among the cells" in text and "NMTree+" in text
    links = re.findall(r"\]\((.*?)\)", text)
    assert len(links) > 10 and all((written.results / link).exists() for link in links)
    assert "Explanations are true" in (written.results / "tables" / "claims.md").read_text()
    contexts = pd.read_csv(written.results / "metrics.csv").query("metric == 'context_accuracy'")
    assert set(contexts.method) == {"nmtree", "nmtree_plus", "cmn"}


def test_redraw_needs_only_the_answers_and_follows_them(written, tmp_path, work):
    report.write_report(written)
    folder = shutil.copytree(written.results, tmp_path / "results" / "demo")
    wanted = files(folder / "tables")
    shutil.rmtree(folder / "tables")
    (folder / "metrics.csv").unlink()
    report.redraw(folder.parent)
    assert files(folder / "tables") == wanted and (folder.parent / "README.md").exists()
    assert not (work / "runs").exists() and not (work / "prepared").exists()

    rows = read_csv(folder / "predictions.csv.xz")
    write_csv(rows.assign(correct=rows.method == "chain"), folder / "predictions.csv.xz")
    cells = drawn("table1", Measurements.load(folder, anew=True)).frame.query("n > 0")
    assert set(zip(cells.method, cells.value, strict=True)) == {("chain", 100), ("nmtree", 0)}
    with pytest.raises(InputError, match="one profile's folder"):
        report.redraw(folder)


def test_saved_answers_give_the_verdicts_of_the_runs(written):
    wanted = report.judge_claims(written.predictions(perturbed=True), written.assembly())
    saved = pd.read_csv(written.results / "tables" / "claims.csv")
    assert len(wanted) > 10 and saved.verdict.tolist() == wanted.verdict.tolist()
    for column in ("value", "against", "ci_low", "n"):
        assert saved[column].tolist() == pytest.approx(wanted[column].tolist(), nan_ok=True)


def test_a_selection_never_replaces_with_less(written):
    before = files(written.results)
    for part in (
        written.select(seeds=1),
        written.select(methods=["nmtree"]),
        written.select(datasets=["shapes"]),
    ):
        for section in (
            report.save_table(drawn("table1", part.measurements()), "table1", written.results),
            report.claims(part),
            report.write_metrics(part),
        ):
            assert NOT_SAVED in section.text
        assert files(written.results) == before


def test_nothing_stale_outlives_new_runs(tmp_path, work):
    profile = tmp_path / "mine.toml"

    def finished(scenes):
        settings = [
            f"{name} = {json.dumps(value)}" for name, value in (TINY | {"scenes": scenes}).items()
        ]
        start = ['extends = "demo"', 'datasets = ["nested_shapes"]', 'methods = ["chain"]']
        profile.write_text(
            "\n".join([*start, "seeds = 1", "detected = false", "[settings]", *settings])
        )
        study = Study(profile, results=tmp_path)
        study.train()
        return study

    study = finished(40)
    report.write_report(study)
    (study.results / "figures" / "qualitative_tree_1.png").write_bytes(b"of the old run")
    (study.results / "my notes.txt").write_text("not a result")
    for path in study.results.rglob("*"):
        os.utime(path, (0, 0))
    study = finished(60)
    report.write_metrics(study)
    assert not [name for name in files(study.results) if name.endswith((".md", ".png"))]
    assert (study.results / "my notes.txt").exists()
    value = study.metrics().query("split == 'test' and metric == 'accuracy'").value.item()
    assert f" {value:.1f} " in report.gather(study.results, "as after a kill").text


@pytest.mark.parametrize("label", ["CMN", "Chain with NMTree+'s evidence and the same data as it"])
def test_long_row_labels_leave_room_for_the_titles_of_the_panels(label):
    cells = read_csv(CHECKOUT / "results/photos/tables/table1.csv")
    cells = cells[cells.method == "chain"].assign(label=label)
    figure = plot_table(cells)
    titles = [axes.title.get_window_extent() for axes in figure.axes]
    assert len(titles) > 3
    assert all(title.count_overlaps(titles) == 1 for title in titles)


def test_a_further_method_is_in_the_tables_and_says_its_supervision(tmp_path, work):
    nmtree.register_method("odd", NMTree, "_odd $\\x$")
    study = Study("demo", "nested_shapes", seeds=1, settings=TINY, results=tmp_path)
    part = study.select(methods=["odd", "chain"])
    part.train()
    section = report.table(part, "table1")
    assert [row[0] for row in blocks(section.text)[0][1:]] == ["Chain", escape("_odd $\\x$")]
    for figure in (report.plot_curves(part.curves()), plot_table(section.frame)):
        figure.savefig(io.BytesIO(), format="png")
        assert any("_odd $\\x$" in text.get_text() for text in figure.findobj(Text))
    strong = Study(
        "demo",
        "shapes",
        "cmn",
        settings=TINY | {"supervision": "strong", "features": "pixels"},
        results=tmp_path,
    )
    strong.train()
    assert "| CMN, strong supervision |" in report.table(strong, "cmn_table1").text


def answers(**accuracies):
    """Made-up predictions, for each `method_on_features` in two seeds."""
    number = np.arange(400)
    shared = {"dataset": "refcoco", "split": "testA", "variant": "", "regions": "gt", "n": 1}
    return pd.concat(
        pd.DataFrame(
            shared | {"image": number, "correct": number % 100 < accuracy, "seed": seed}
        ).assign(method=name.partition("_on_")[0], features=name.partition("_on_")[2])
        for name, accuracy in accuracies.items()
        for seed in range(2)
    )


def test_methods_meet_on_the_same_features():
    rows = answers(nmtree_on_res101=85, nmtree_on_vgg16=72, cmn_on_vgg16=76)
    (found,) = report.judge_claims(rows, rows[:0]).itertuples()
    assert (found.features, found.difference, found.verdict) == ("vgg16", -4, "fails")
    rows = answers(nmtree_on_res101=85, cmn_on_vgg16=76)
    assert report.judge_claims(rows, rows[:0]).empty


def test_verdicts():
    rng = np.random.default_rng(0)

    def runs(*chances, images=200):
        return pd.concat(
            pd.DataFrame(
                {"image": np.arange(400) % images, "correct": rng.random(400) < chance}
            ).assign(seed=seed, n=1)
            for seed, chance in enumerate(chances)
        )

    fair = runs(0.5, 0.5, 0.5)
    assert compare(runs(0.9, 0.9, 0.9), fair).verdict == "holds"
    assert compare(runs(0.2, 0.2, 0.2), fair).verdict == "fails"
    assert compare(fair, fair.assign(seed=2 - fair.seed)).verdict == "cannot tell"
    assert compare(runs(0.9, 0.9, 0.2), fair).verdict == "cannot tell"
    assert compare(runs(0.9, 0.9, images=19), runs(0.5, 0.5, images=19)).verdict == "cannot tell"


def test_a_verdict_from_one_seed_says_so(shapes_study):
    rows = shapes_study.predictions().query("dataset == 'nested_shapes' and regions == 'gt'")
    rows = rows.assign(correct=rows.method == "nmtree")
    assert report.paired_difference(rows, "nmtree", "chain").verdict == "holds"
    alone = report.paired_difference(rows[rows.seed == 0], "nmtree", "chain")
    assert (alone.verdict, alone.caveat, alone.difference) == ("holds", "one seed", 100)


def test_text_stays_text_in_markdown():
    assert not set("<>|$*`[") & set(escape("<b>$x$ | *y* `z` [a](b)"))
    block = pd.DataFrame({"a|b": ["12:-- 007"], "n": ["1.50"]})
    assert blocks(tabulated("", {"": block}, [], block).text) == [
        [["a&#124;b", "n"], ["12:-- 007", "1.50"]]
    ]


def test_an_unknown_table(shapes_study):
    with pytest.raises(InputError, match="table1"):
        report.table(shapes_study, "table 1")


@pytest.mark.parametrize("profile", ["demo", "layout", "photos"])
def test_committed_results_are_redrawn_and_never_count_as_training(tmp_path, work, profile):
    committed = CHECKOUT / "results" / profile
    shutil.copytree(committed, tmp_path / profile, ignore=shutil.ignore_patterns("tables"))
    study = Study(profile, results=tmp_path)
    section = report.table(study, "table1")
    wanted = pd.read_csv(committed / "tables" / "table1.csv").query("n > 0")
    keys = ["method", "dataset", "split", "regions"]
    both = wanted.merge(section.frame.query("n > 0"), on=keys, how="left")
    assert len(both) >= 30 and both.value_y.tolist() == pytest.approx(both.value_x, abs=0.002)
    assert f"{profile}/metrics.csv: nothing was trained" in section.text
    report.write_metrics(study)
    assert (study.results / "metrics.csv").read_bytes() == (committed / "metrics.csv").read_bytes()
    assert study.runs() == [] and study.metrics().empty


def test_a_redrawn_table_keeps_its_notes(written, monkeypatch, tmp_path):
    trained = report.table(written, "table1")
    monkeypatch.setenv("NMTREE_WORK", str(tmp_path))
    assert report.table(written, "table1").text.startswith(trained.text + "\n\nThese figures")


def test_a_note_names_its_rows_where_they_have_different_figures(shapes_study):
    measurements = shapes_study.measurements()
    runs = [
        run | {"notes": {run["dataset"]: [f"{7 + (run['method'] == 'chain')} photos.", "All 9."]}}
        for run in measurements.runs
    ]
    text = drawn("table1", replace(measurements, runs=runs)).settings
    assert "(Chain): 8 photos." in text and "(NMTree): 7 photos." in text
    assert "shapes: All 9." in text


def test_the_library_lays_out_the_values_that_it_is_given(shapes_study):
    measurements = shapes_study.measurements()
    rows = measurements.metrics.drop(columns=["ci_low", "ci_high", "n"]).assign(value=12.3)
    frame = report.lay_out("table1", report.over_seeds(rows), measurements).frame.query("n > 0")
    assert set(frame.value) == {12.3} and frame.ci_low.notna().any()


def test_values_of_ones_own_need_no_seeds_listed_and_may_be_empty(shapes_study, tmp_path):
    measurements = shapes_study.measurements()
    cells = report.over_seeds(measurements.metrics).drop(columns="by_seed")
    section = report.save_table(report.lay_out("table1", cells, measurements), "table1", tmp_path)
    assert section.frame.n.count() and section.figures[0].exists()
    empty = pd.DataFrame(columns=cells.columns, dtype=float)
    assert "not run" in report.lay_out("cmn_table2", empty, measurements).text


def test_every_table_compiles_as_latex(written, tmp_path):
    tables = [path.read_text() for path in (written.results / "tables").glob("*.tex")]
    odd = pd.DataFrame({"[a]": ["\\input{x} ~^ caf\u00e9 \u732b"], "b_c": ["*1 (2)"]})
    tables.append(tabulated("#1", {"50% & $5": odd}, ["--data <DIR> | {"], odd).latex)
    assert len(tables) == 10 and all(text.isascii() and r"\toprule" in text for text in tables)
    assert r"\input" not in tables[-1] and r"50\% \& \$5" in tables[-1]
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex on PATH")
    tables += [path.read_text() for path in CHECKOUT.glob("results/*/tables/*.tex")]
    start = r"\documentclass{article}\usepackage{booktabs}\textwidth=17cm\begin{document}"
    (tmp_path / "all.tex").write_text("\\clearpage\n".join([start, *tables, r"\end{document}"]))
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "all.tex"]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0
    log = (tmp_path / "all.log").read_text(errors="replace")
    assert re.findall(r"Overfull .hbox \((?:[2-9]|\d\d+)\..*|Float too large.*", log) == []


@pytest.mark.parametrize("dataset", ["", "refcocog_google"])
def test_notebook_09_without_googles_split_leaves_its_table_alone(tmp_path, work, root, dataset):
    shutil.copytree(CHECKOUT / "results" / "layout", tmp_path / "layout")
    shutil.copytree(root, tmp_path / "data", ignore=shutil.ignore_patterns("*google*"))
    before = files(tmp_path / "layout")
    parameters = {"profile": "layout", "dataset": dataset, "data": str(tmp_path / "data")}
    run_notebook("09_cmn_photos", parameters | {"results": str(tmp_path)})
    assert before.items() <= files(tmp_path / "layout").items()


def test_only_a_run_in_the_papers_own_set_up_reproduces(tmp_path, work):
    """The published figures themselves, as if measured, in two profiles."""
    figures = pd.concat(map(report.published, ["table1", "cmn_table1"])).drop(columns="label")
    figures = figures.replace({"features": {"res101": "mattnet"}})
    figures = figures.assign(ci_low=figures.value - 1, ci_high=figures.value + 1, seed=0)
    figures = figures.assign(n=900, n_images=90, n_official=900)
    figures["run"] = figures.dataset + "-" + figures.method + "-seed0"
    for profile in ("paper", "photos"):
        (tmp_path / profile).mkdir()
        figures.to_csv(tmp_path / profile / "metrics.csv", index=False)
    rows = report.scorecard(tmp_path).frame.fillna({"verdict": ""}).set_index("profile")
    assert list(rows.verdict["paper"]) == ["reproduces"] * 3 and not any(rows.verdict["photos"])
    assert set(rows.order["paper"]) == {"yes"} and rows.published["photos"].isna().sum() == 1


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
