"""The shape of the package, its set-up script, and its installation."""

import ast
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pandas as pd
import pytest

import nmtree
import tiny_data
from nmtree import experiment, methods, models, report

CHECKOUT = Path(__file__).parents[1]
# In the order in which data passes through them. Each may import only those before it.
STAGES = [
    *("errors", "files", "provenance", "config", "runtime", "store", "data", "language", "vision"),
    *("models", "prepared", "preprocessing", "methods", "profiles", "prepare", "checkpoint"),
    *("train", "evaluate", "metrics", "explain", "experiment", "report", "cli", "plus", "stored"),
]
OUTER = ["plus", "stored.py"]
PUBLIC = {module.__name__: module.__all__ for module in (nmtree, experiment, models, report)}


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def files_of(stage):
    package = CHECKOUT / "nmtree"
    return [*package.glob(f"{stage}/**/*.py"), *package.glob(f"{stage}.py")]


def imports(nodes):
    """Each name that is imported from nmtree, in full."""
    found = []
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            found += [f"{node.module}.{name.name}" for name in node.names]
        elif isinstance(node, ast.Import):
            found += [name.name for name in node.names]
    return [name for name in found if name.startswith("nmtree.")]


def test_imports_go_one_way():
    """Only a function may reach forward, where a public name or an older file asks for it."""
    found = {path.stem for path in (CHECKOUT / "nmtree").iterdir() if path.stem[0] != "_"}
    assert found == {*STAGES, "weights"}
    backward = [
        f"{path.name} imports {name}"
        for number, stage in enumerate(STAGES)
        for path in files_of(stage)
        for name in imports(ast.parse(path.read_text()).body)
        if name.split(".")[1] in STAGES[number + 1 :]
    ]
    assert backward == []


def test_the_core_alone_trains_the_papers_methods_and_draws_table_1(tmp_path):
    shutil.copytree(CHECKOUT / "nmtree", tmp_path / "nmtree", ignore=shutil.ignore_patterns(*OUTER))
    shutil.copytree(CHECKOUT / "notebooks", tmp_path / "notebooks")
    program = f"""
import nmtree
from nmtree import report
from nmtree.experiment import Study
assert nmtree.__file__.startswith({str(tmp_path)!r})
study = Study("demo", "nested_shapes", seeds=1, settings={tiny_data.SMALL | {"scenes": 40}})
study.train()
report.write_report(study)
report.scorecard("results")
print(*(run.method for run in study.runs() if run.example(0).figure()))
Study("demo", method="nmtree_plus").train()
"""
    env = os.environ | {"NMTREE_WORK": str(tmp_path / "work")}
    done = run(sys.executable, "-c", program, cwd=tmp_path, env=env)
    assert "nmtree_plus needs the folder plus/" in done.stderr.splitlines()[-1]
    assert done.stdout.splitlines()[-1].split() == list(methods.PAPERS) and len(methods.PAPERS) == 8
    table = pd.read_csv(next(tmp_path.glob("results/**/table1.csv"))).query("n > 0")
    assert set(table.method) == set(methods.PAPERS[:5]) and table.value.between(0, 100).all()


def test_grounding_does_not_load_the_code_that_runs_experiments():
    program = (
        "import nmtree, sys; nmtree.ground; "
        ""
        "print([m for m in sys.modules if m.startswith(('nmtree.experiment', 'nmtree.report'))])"
    )
    assert run(sys.executable, "-c", program).stdout == "[]\n"


def test_every_public_name_is_documented():
    manual = (CHECKOUT / "docs" / "api.md").read_text()
    members = [name for kind in (experiment.Study, experiment.Run) for name in vars(kind)]
    for_the_planner = {"jobs", "is_named", "further_runs"}
    members = [name for name in members if not name.startswith("_") and name not in for_the_planner]
    names = [*nmtree.__all__, *experiment.__all__, *report.__all__, *models.__all__, *members]
    assert [name for name in names if name not in manual] == []


def test_every_setting_is_documented():
    """The manual sends its reader to config.py, where each has a comment beside or above it."""
    from nmtree.config import DEFAULTS

    assert "nmtree/config.py" in (CHECKOUT / "docs" / "api.md").read_text()
    source = (CHECKOUT / "nmtree" / "config.py").read_text()
    explained = re.findall(r"(?m)^    (?:#.*\n    (\w+):|(\w+):.*  # )", source)
    assert set(DEFAULTS) - {above or beside for above, beside in explained} == set()


def test_importing_loads_nothing_heavy():
    program = "import nmtree.cli, sys; print({'torch', 'numpy', 'pandas'} & set(sys.modules))"
    assert run(sys.executable, "-c", program).stdout == "set()\n"


@pytest.mark.parametrize("reachable", [True, False])
def test_the_script_without_conda_from_another_folder(tmp_path, reachable):
    """Python is a stand-in here, which installs nothing and reaches no host."""
    clone, tools = tmp_path / "my clone+", tmp_path / "tools"
    clone.mkdir(), tools.mkdir()
    for name in ("run_all.sh", "pyproject.toml"):
        shutil.copy(CHECKOUT / name, clone)
    for name in ("bash", "dirname", "cksum", "cat", "mkdir", "cp", "readlink"):
        (tools / name).symlink_to(shutil.which(name))
    (tools / "python3").write_text(
        '#!/bin/sh\ncase "$1 $2" in\n'
        '"-m venv") mkdir -p "$3/bin"; cp "$0" "$3/bin/python"; cp "$0" "$3/bin/nmtree" ;;\n'
        f'"-m spacy") exit {int(not reachable)} ;;\n'
        'reproduce*) printf "%s\\n" "$@" "$NMTREE_RESULTS" "$NMTREE_WORK" ;;\nesac\n'
    )
    (tools / "python3").chmod(0o755)
    done = run(clone / "run_all.sh", "layout", "--data", "a b", cwd=tools, env={"PATH": str(tools)})
    if reachable:
        assert done.stdout.splitlines()[1:] == [
            "layout",
            "--data",
            "a b",
            f"{clone}/results",
            f"{clone}/work",
        ]
    else:
        assert done.returncode == 1 and "python -m spacy download en_core_web_md" in done.stderr
    assert (clone / ".venv" / ".built").exists() == reachable


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(tmp_path, source):
    """The dependencies are borrowed from this environment; nmtree itself is not."""
    if source == "wheel":
        run(sys.executable, "-m", "build", "-wn", "-o", tmp_path, CHECKOUT, check=True)
    address = next(tmp_path.glob("*.whl"), f"git+{CHECKOUT.as_uri()}")
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env", check=True)
    (site,) = tmp_path.glob("env/lib/python*.*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = tmp_path / "env" / "bin" / "python"
    env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "NMTREE_WORK")}
    there = {"cwd": tmp_path, "env": env, "check": True}
    flags = ["--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *flags, address, **there)
    tiny_data.save(tmp_path / "p.png", tiny_data.photo(1))
    program = (
        "import nmtree; print(nmtree.__file__)\n"
        "for weights in ('shipped', 'shipped:nmtree', 'shipped:cmn'):\n"
        "    g = nmtree.ground('p.png', 'it', boxes=[1, 1, 9, 9], weights=weights)\n"
        "    print(g.trace.method, g.box)"
    )
    assert run(python, "-c", program, **there).stdout.splitlines() == [
        f"{site}/nmtree/__init__.py",
        *(f"{method} (1.0, 1.0, 9.0, 9.0)" for method in ("nmtree_plus", "nmtree", "cmn")),
    ]
    small = ["--set", "scenes=30", "--set", "epochs=1", "--set", "features=pixels"]
    done = run(python.with_name("nmtree"), "reproduce", *small, **there)
    assert "Next: nmtree reproduce layout" in done.stdout
    assert list(tmp_path.glob("results/demo/*/figures/cmn_shapes.png"))


def test_each_floor_is_a_release_that_the_tests_run_on():
    pinned = dict(re.findall(r"- ([\w-]+)=([\d.]+)", (CHECKOUT / "environment.yml").read_text()))
    pinned |= {"torch": pinned["pytorch"], "matplotlib": pinned["matplotlib-base"]}
    floors = re.findall(
        r'^    "([\w-]+)>=([\d.]+)', (CHECKOUT / "pyproject.toml").read_text(), re.M
    )
    assert len(floors) > 20
    assert [
        name for name, floor in floors if floor.split(".")[:2] != pinned[name].split(".")[:2]
    ] == []
