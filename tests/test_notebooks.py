"""The commands and notebooks, end to end."""

import json
import re

import nbformat
import pandas as pd
import pytest

import tiny_data
from nmtree import InputError
from nmtree.cli import main
from nmtree.experiment import reproduce

NOTEBOOKS = reproduce.notebooks()


@pytest.mark.slow
def test_the_paper_profile_end_to_end(root, hub, tmp_path, capsys):
    shrunk = tiny_data.SMALL | hub | {"scenes": 10, "photo_side": 64, "max_steps": 2}
    lines = ['extends = "paper"', 'backbones = ["random:resnet14t"]', "[settings]"]
    lines += [f"{k} = {json.dumps(v)}" for k, v in shrunk.items()]
    lines.append('features = "mattnet or random:resnet10t"')
    (tmp_path / "shrunk.toml").write_text("\n".join(lines))
    places = ["--data", str(root), "--results", str(tmp_path)]
    assert main(["reproduce", str(tmp_path / "shrunk.toml"), *places, "--jobs", "2"]) == 0
    assert f"Results: {tmp_path / 'shrunk' / 'README.md'}" in capsys.readouterr().out
    for name in ("table1", "table2", "table3", *(f"cmn_table{n}" for n in range(1, 5))):
        frame = pd.read_csv(tmp_path / "shrunk" / "tables" / f"{name}.csv")
        assert frame.value.notna().all() and set(frame.source) == {"published", "measured"}
        assert frame.source.eq("measured").equals(frame.n.notna())
    assert (
        "Object candidates come from the detector"
        in (tmp_path / "shrunk" / "README.md").read_text()
    )


def test_dry_run_lists_runs_data_and_disk(capsys, work):
    assert main(["reproduce", "paper", "--dry-run"]) == 0
    text = capsys.readouterr().out
    for part in ("refcoco+-nmtree_rule", "visual_genome-cmn-strong", "nmtree download", "GB of"):
        assert part in text
    assert "mattnet or" not in text and "mattnet could not be had" in text
    assert len(re.findall(r"refcoco-\w+-seed2 +res101 +40 epochs +to run", text)) >= 5
    assert not work.exists()


def test_a_misspelt_parameter_stops_the_notebook(tmp_path):
    executed = tmp_path / "a {work} folder" / "out.ipynb"
    with pytest.raises(
        InputError, match=f"Did you mean 'dataset'.*See {re.escape(str(executed))}$"
    ):
        reproduce.execute(NOTEBOOKS / "02_train.ipynb", executed, {"datset": "refcoco"})
    assert executed.exists()


def test_without_its_data_a_table_says_what_to_get(tmp_path):
    notebook, parameters = NOTEBOOKS / "09_cmn_photos.ipynb", {"results": str(tmp_path)}
    reproduce.execute(notebook, tmp_path / "out.ipynb", parameters)
    text = next(tmp_path.rglob("cmn_table2.md")).read_text()
    assert "not run" in text and "nmtree download visual_genome" in text


def test_benchmark(capsys):
    small = ["--set", "hidden_size=8", "--set", "attention_size=8", "--set", "images_per_step=4"]
    assert main(["benchmark", "--json", "--steps", "1", "--no-latency", "--scaling", *small]) == 0
    figures = json.loads(capsys.readouterr().out)
    names = ["expressions_per_second", "reference_expressions_per_second", "flop_per_expression"]
    assert all(figures[name] > 0 for name in [*names, "peak_memory_mb"])
    assert figures["flop_factor_for_ten_times_the_expressions"] > 5
    assert figures["trees"] == "generated" and "fraction_of_matmul_peak" in figures


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_the_form_of_a_notebook(path):
    code = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    text = re.sub(r'"image/png": "[^"]*"|base64,[^"]*"', "", path.read_text())
    assert ["parameters" in cell.metadata.get("tags", []) for cell in code].count(True) == 1
    assert any("check_parameters(globals())" in cell.source for cell in code)
    assert any(cell.outputs for cell in code) == (path.stem != "explore")
    assert path.stat().st_size < 900_000 and not re.search(r"/(home|root|tmp|work)/", text)
    assert max(cell.source.count("\n") for cell in code) < 30


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "parameters", "shown"),
    [
        ("00_tour", {}, "CMN picks"),
        ("training", {"settings": "scenes=300", "epochs": 1}, "validation accuracy"),
        ("nmtree_plus", {}, "rank from the left"),
        ("extend", {"seeds": 2, "settings": "scenes=300; epochs=1"}, "largest box"),
        ("benchmark", {"settings": "hidden_size=8", "steps": 1}, "expressions_per_second"),
    ],
)
def test_the_notebooks_outside_a_profile(tmp_path, name, parameters, shown):
    reproduce.execute(NOTEBOOKS / f"{name}.ipynb", tmp_path / "out.ipynb", parameters)
    assert shown in (tmp_path / "out.ipynb").read_text()


@pytest.mark.slow
def test_a_users_table_through_every_notebook(tmp_path, plus_weights):
    table = str(tiny_data.write_table(tmp_path))
    options = ["--weights", str(plus_weights), "--set", "epochs=1", "--results", str(tmp_path)]
    assert main(["reproduce", "--dataset", table, *options]) == 0
    assert (
        "NMTree+, fine-tuned"
        in next(tmp_path.glob("photos/my table+-from-*/README.md")).read_text()
    )


@pytest.mark.slow
def test_claims_are_tested_where_categories_are_both_true_and_predicted(photos_study, tmp_path):
    plan = photos_study.plan
    parameters = {"profile": str(plan.profile.path), "data": str(plan.root)}
    parameters |= {"settings": plan.settings, "results": str(tmp_path)}
    reproduce.execute(NOTEBOOKS / "10_claims.ipynb", tmp_path / "out.ipynb", parameters)
    assert "The tree beats the chain" in next(tmp_path.rglob("claims.md")).read_text()
