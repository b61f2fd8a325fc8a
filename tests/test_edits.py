"""An edit to an equation or to a default trains, and is never served the run from before it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import nmtree
from tiny_data import SMALL

PROGRAM = f"""
import json
from nmtree.experiment import Study
study = Study("demo", "nested_shapes", seeds=1, settings={SMALL | {"scenes": 20}})
part = study.select(["nmtree_no_sum", "chain"])
part.train()
print(json.dumps({{r.method: [r.folder.name, r.curve().train_loss[0]] for r in part.runs()}}))
"""
FLAT_CONTEXT = "\n\nComp.context = lambda self, scores, regions: regions.softmax(0 * scores)\n"


@pytest.fixture
def copy(tmp_path):
    skipped = shutil.ignore_patterns("weights", "__pycache__")
    shutil.copytree(Path(nmtree.__file__).parent, tmp_path / "nmtree", ignore=skipped)
    return tmp_path


def run(folder, program=PROGRAM):
    env = os.environ | {"NMTREE_WORK": str(folder / "work"), "PYTHONPATH": str(folder)}
    command = [sys.executable, "-B", "-c", program]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def runs(folder):
    done = run(folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def file_of_comp(folder):
    from nmtree.models import Comp

    return folder / f"{Comp.__module__.replace('.', '/')}.py"


def test_an_edited_equation_and_an_edited_default_give_other_runs(copy):
    before = runs(copy)
    with file_of_comp(copy).open("a") as file:
        file.write(FLAT_CONTEXT)
    flat = runs(copy)
    assert flat["nmtree_no_sum"][1] != pytest.approx(before["nmtree_no_sum"][1], rel=1e-6)
    assert flat["chain"][1] == before["chain"][1]

    config = copy / "nmtree" / "config.py"
    config.write_text(config.read_text().replace("decay: float = 0.0", "decay: float = 50.0"))
    decayed = runs(copy)
    assert [method for method in flat if decayed[method][0] == flat[method][0]] == []


def test_an_edit_under_a_running_process_is_refused(copy):
    edit = f"open({str(file_of_comp(copy))!r}, 'a').write({FLAT_CONTEXT!r})"
    done = run(copy, f"import nmtree.models; {edit}\n{PROGRAM}")
    assert "was edited after this process imported it" in done.stderr
    assert not list(copy.glob("work/runs/*tree*"))
