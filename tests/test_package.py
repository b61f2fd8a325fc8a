"""The shape of the package, its set-up script, and its installation."""

import ast
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import nmtree
import tiny_data
from nmtree import experiment, report

CHECKOUT = Path(__file__).parents[1]
BASE = {"errors", "config", "_files", "_parallel", "_store", "_device", "__version__"}
MAY_IMPORT = {
    "data": set(),
    "profiles": {"data"},
    "language": {"data"},
    "vision": {"data"},
    "models": {"language"},
    "experiment": {"data", "profiles", "language", "vision", "models"},
    "report": {"data", "profiles", "language", "vision", "experiment"},
} | dict.fromkeys(BASE, set())


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


@pytest.mark.parametrize("room", sorted(set(MAY_IMPORT) - {"__version__"}))
def test_imports_go_one_way(room):
    package, imported = CHECKOUT / "nmtree", set()
    for path in [*package.glob(f"{room}/*.py"), *package.glob(f"{room}.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("nmtree"):
                imported |= set(node.module.split(".")[1:2] or [name.name for name in node.names])
    assert imported <= MAY_IMPORT[room] | {room} | ({"config"} if room == "models" else BASE)


def test_every_public_name_is_documented():
    manual = (CHECKOUT / "docs" / "api.md").read_text()
    members = [name for name in vars(experiment.Study) if not name.startswith("_")]
    names = [*nmtree.__all__, *experiment.__all__, *report.__all__, *members]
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
        "import nmtree as n; print(n.__file__, n.ground('p.png', 'it', boxes=[1, 1, 9, 9]).box)"
    )
    assert (
        run(python, "-c", program, **there).stdout
        == f"{site}/nmtree/__init__.py (1.0, 1.0, 9.0, 9.0)\n"
    )
    small = ["--set", "scenes=30", "--set", "epochs=1", "--set", "features=pixels"]
    done = run(python.with_name("nmtree"), "reproduce", *small, **there)
    assert "Next: nmtree reproduce layout" in done.stdout
    assert (tmp_path / "results" / "demo" / "figures" / "cmn_shapes.png").exists()
