"""The shape of the package, its set-up script, and its installation."""

import ast
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import nbformat
import pandas as pd
import pytest

import nmtree
import tiny_data
from nmtree import experiment, methods, models, report

CHECKOUT = Path(__file__).parents[1]
# In the order in which data passes through them. Each may import only those before it.
CORE = [
    *("errors", "config", "runtime", "data", "language", "vision", "models", "reading", "methods"),
    *("profiles", "preparation", "training", "evaluation", "explanation", "experiment", "report"),
    *("benchmark", "cli"),
]
OUTER = ["plus", "legacy"]
STAGES = CORE + OUTER
# Where a function reaches outward: for a command, a public name, or a released name or file.
FORWARDS = {
    "cli.py": {"plus"},
    "benchmark.py": {"plus"},
    "experiment/run.py": {"plus"},
    "vision/features.py": {"legacy"},
    "preparation/prepared.py": {"legacy"},
    "training/checkpoint.py": {"legacy"},
    "plus/method.py": {"legacy"},
}
PUBLIC = {module.__name__: module.__all__ for module in (nmtree, experiment, models, report)}


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def files_of(stage):
    package = CHECKOUT / "nmtree"
    return [*package.glob(f"{stage}/**/*.py"), *package.glob(f"{stage}.py")]


def syntax_of(stage):
    return [node for path in files_of(stage) for node in ast.walk(ast.parse(path.read_text()))]


def imports(nodes):
    """Each name that is imported from nmtree, in full."""
    found = []
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            found += [f"{node.module}.{name.name}" for name in node.names]
        elif isinstance(node, ast.Import):
            found += [name.name for name in node.names]
    return [name for name in found if name.startswith("nmtree.")]


def private_names(nodes):
    """Those that the code reaches for: in imports, and as attributes of anything but itself."""
    used = {part for name in imports(nodes) for part in name.split(".")}
    for node in nodes:
        owner = ast.unparse(node.value) if isinstance(node, ast.Attribute) else "self"
        if owner not in ("self", "cls") and owner.split(".")[0] != "torch":
            used.add(node.attr)
    named_tuples = {"_asdict", "_replace", "_fields"}
    return {name for name in used - named_tuples if name[0] == "_" and not name.endswith("__")}


def test_every_module_is_in_a_stage():
    found = {path.stem for path in (CHECKOUT / "nmtree").iterdir() if path.stem[0] != "_"}
    assert found == {*STAGES, "weights"}


@pytest.mark.parametrize("stage", STAGES)
def test_imports_go_one_way(stage):
    def stages(nodes):
        return {name.split(".")[1] for name in imports(nodes)} - {"__version__"}

    allowed = set(STAGES[: STAGES.index(stage) + 1])
    if stage == "models":
        allowed = {"config", "language", "models"}
    for path in files_of(stage):
        module, name = ast.parse(path.read_text()), path.relative_to(CHECKOUT / "nmtree").as_posix()
        assert stages(module.body) <= allowed, name
        assert stages(ast.walk(module)) <= allowed | FORWARDS.get(name, set()), name


@pytest.mark.parametrize("stage", sorted(set(CORE) - {"methods"}))
def test_the_core_names_our_extension_only_in_the_list_of_methods(stage):
    for path in files_of(stage):
        assert not re.search(r"nmtree_plus|NMTree\+|nmtree\.plus", path.read_text()), path
    flags = {"phrases", "exact_comp", "counting", "context_loss", "pair_size", "appearance"}
    flags |= {"closer_look", "depth", "prior_phrases"}
    owners = ("config", "model", "settings")
    read = {
        node.attr
        for node in syntax_of(stage)
        if isinstance(node, ast.Attribute) and ast.unparse(node.value).endswith(owners)
    }
    assert not read & flags


def test_the_core_alone_trains_the_papers_methods_and_draws_table_1(tmp_path):
    shutil.copytree(CHECKOUT / "nmtree", tmp_path / "nmtree", ignore=shutil.ignore_patterns(*OUTER))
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


@pytest.mark.parametrize("stage", STAGES)
def test_no_package_uses_the_private_names_of_another(stage):
    nodes = syntax_of(stage)
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {
        n.attr for n in nodes if isinstance(n, ast.Attribute) and ast.unparse(n.value) == "self"
    }
    assert private_names(nodes) <= own


@pytest.mark.parametrize("path", sorted(CHECKOUT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem)
def test_notebooks_use_only_public_names(path):
    cells = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    lines = [line for cell in cells for line in cell.splitlines() if not line.startswith("%")]
    nodes = list(ast.walk(ast.parse("\n".join(lines))))
    public = {*PUBLIC, *(f"{module}.{name}" for module in PUBLIC for name in PUBLIC[module])}
    assert set(imports(nodes)) <= public | {"nmtree.benchmark.benchmark"}
    assert not private_names(nodes)


def test_grounding_does_not_load_the_code_that_runs_experiments():
    program = (
        "import nmtree, sys; nmtree.ground; import nmtree.explain.figure;"
        "print([m for m in sys.modules if m.startswith(('nmtree.experiment', 'nmtree.report'))])"
    )
    assert run(sys.executable, "-c", program).stdout == "[]\n"


def test_every_public_name_is_documented():
    manual = (CHECKOUT / "docs" / "api.md").read_text()
    members = [name for kind in (experiment.Study, experiment.Run) for name in vars(kind)]
    members = [name for name in members if not name.startswith("_")]
    names = [*nmtree.__all__, *experiment.__all__, *report.__all__, *models.__all__, *members]
    assert [name for name in names if name not in manual] == []


def test_every_setting_is_documented():
    from nmtree.config import DEFAULTS

    manual = (CHECKOUT / "docs" / "api.md").read_text()
    assert [name for name in DEFAULTS if f"`{name}`" not in manual] == []


def test_importing_loads_nothing_heavy():
    program = "import nmtree.cli, sys; print({'torch', 'numpy', 'pandas'} & set(sys.modules))"
    assert run(sys.executable, "-c", program).stdout == "set()\n"


def test_the_script_keeps_to_bash_3():
    script = (CHECKOUT / "run_all.sh").read_text()
    newer = (
        "declare -A",
        "mapfile",
        "readarray",
        ",,}",
        "^^}",
        "&>>",
        "|&",
        ";;&",
        "readlink -f",
        "[@]",
    )
    assert [feature for feature in newer if feature in script] == []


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
        'reproduce*) printf "%s\\n" "$@" "$NMTREE_WORK" ;;\nesac\n'
    )
    (tools / "python3").chmod(0o755)
    done = run(clone / "run_all.sh", "layout", "--data", "a b", cwd=tools, env={"PATH": str(tools)})
    if reachable:
        assert done.stdout.splitlines()[2:] == [
            f"{clone}/results",
            "layout",
            "--data",
            "a b",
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
    assert (tmp_path / "results" / "demo" / "figures" / "cmn_shapes.png").exists()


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
