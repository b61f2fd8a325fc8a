"""The committed results, and the README's figures, follow from the committed predictions."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from nmtree import report
from nmtree.experiment import Measurements, Study, run_notebook

CHECKOUT = Path(__file__).parents[1]
RESULTS = CHECKOUT / "results"
PROFILES = sorted(
    {"demo", "layout", *(p.parent.name for p in RESULTS.glob("*/predictions.csv.xz"))}
)
NUMBER = r"(?<![\w.])\d+\.\d+(?![\w.]\d)"


@pytest.fixture(scope="module")
def redrawn(tmp_path_factory):
    """`results/` after `redraw`, which had only the answers and `runs.json` to go by."""
    folder = tmp_path_factory.mktemp("redrawn") / "results"
    shutil.copytree(RESULTS, folder, ignore=lambda at, names: _parts(Path(at), names))
    for profile in PROFILES:
        assert (folder / profile / "predictions.csv.xz").exists()
        for name in ("metrics.csv", "README.md", "tables/*table*.*", "tables/claims.*"):
            for path in (folder / profile).glob(name):
                path.unlink()
    (folder / "README.md").unlink()
    report.redraw(folder)
    return folder


def _parts(folder, names):
    """The folders of parts of a profile, which git ignores."""
    inner = [name for name in names if (folder / name).is_dir()]
    return set(inner) - {"tables", "figures"} if folder.parent == RESULTS else set()


def test_the_committed_tables_and_scorecard_are_those_of_redraw(redrawn):
    paths = [p for p in redrawn.rglob("*") if p.suffix in (".md", ".csv", ".tex")]
    assert {redrawn / "README.md", redrawn / "layout" / "tables" / "table1.md"} <= set(paths)
    for path in paths:
        assert path.read_bytes() == (RESULTS / path.relative_to(redrawn)).read_bytes(), path


def test_the_readmes_figures_are_those_of_redraw_and_of_its_own_lines_of_pandas(redrawn):
    """A headline is a link from the figure to the page that has it."""
    readme = (CHECKOUT / "README.md").read_text()
    headlines = re.findall(r"\[(\d+\.\d+)\]\(results/([^)#]+)", readme)
    (program,) = [
        code for code in re.findall(r"(?s)```python\n(.*?)```", readme) if "csv.xz" in code
    ]
    assert "nmtree" not in re.findall(r"(?:import|from) (\w+)", program)
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=CHECKOUT, text=True)
    assert len(headlines) >= 6 and len(program.strip().splitlines()) <= 10
    for figure, page in headlines:
        assert figure in re.findall(NUMBER, (redrawn / page).read_text()), page
        if page.split("/")[0] in (*PROFILES, "README.md"):
            assert figure in re.findall(NUMBER, printed), page


def test_a_printed_figure_is_rounded_once(redrawn):
    """By way of 74.75, an accuracy of 74.747 would be printed as 74.8."""
    rows = pd.read_csv(RESULTS / "layout/predictions.csv.xz", low_memory=False)
    rows = rows[rows.variant.isna()]
    exact = 100 * rows.groupby(["method", "dataset", "split"]).correct.mean()
    cells = pd.read_csv(redrawn / "layout/tables/table1.csv").dropna(subset="n")
    cells = cells.set_index(["method", "dataset", "split"]).value
    assert cells.tolist() == pytest.approx(exact[cells.index].tolist(), abs=2e-6)
    claims = pd.read_csv(redrawn / "layout/tables/claims.csv").set_index(["claim", "dataset"])
    chain = claims.against.sort_index()["The tree beats the chain", "coco_relations"]
    assert chain.item() == pytest.approx(exact["chain", "coco_relations", "test"], abs=2e-6)


@pytest.mark.parametrize("profile", PROFILES)
def test_a_folder_has_exactly_its_profiles_runs(profile):
    saved = Measurements.load(RESULTS / profile)
    study = Study(profile)
    study = study.select(datasets=[*study.profile.datasets, *study.profile.optional])
    wanted = [(job.dataset, job.method, job.variant, job.seed) for job in study.jobs()]
    found = [(run["dataset"], run["method"], run["variant"], run["seed"]) for run in saved.runs]
    assert sorted(found) == sorted(wanted) and saved.changes == []
    assert len({(run["commit"], run["command"]) for run in saved.runs}) == 1
    rows = pd.read_csv(RESULTS / profile / "predictions.csv.xz", usecols=["run"])
    assert set(rows.run) == {run["name"] for run in saved.runs}


def test_all_answers_are_under_10_mb():
    assert 0 < sum(path.stat().st_size for path in RESULTS.glob("*/*.csv.xz")) < 10_000_000


def test_without_data_a_notebook_shows_its_steps_on_the_committed_files(tmp_path, work):
    shutil.copytree(RESULTS / "layout", tmp_path / "layout")
    executed = run_notebook("09_cmn_photos", {"results": str(tmp_path)}).read_text()
    assert "saved files in results/layout" in executed and "accuracy (%)</th>" in executed
    assert not (work / "runs").exists()
