"""Renew the outputs of the notebooks here: python notebooks/copy_outputs.py [NAME ...]

A notebook that names a profile at its top gets the outputs that `./run_all.sh PROFILE` left under
`work/notebooks/`. The others are run now.
"""

import base64
import io
import re
import sys
from pathlib import Path

import nbformat
from nbformat.v4 import new_output
from PIL import Image

from nmtree.experiment.reproduce import execute
from nmtree.files import work_dir

_PROFILE = re.compile(r"The committed outputs are from the `(\w+)` profile")
_PROGRESS = re.compile(r"Running \S+ on |  \S+ epoch \d+ of |\d+ of \d+ runs done")
_WIDGET = "application/vnd.jupyter.widget-view+json"  # such as the bar of a download
_LEFT_OUT = "This shows a dataset's photos and sentences, which are not copied here. Run it to see."


def _with_palette(png: str) -> str:
    """A third of the size, which a plot does not show. A very large one gets fewer colours."""
    image, buffer = Image.open(io.BytesIO(base64.b64decode(png))), io.BytesIO()
    image.convert("RGB").quantize(32 if len(png) > 1_000_000 else 256).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def _kept(cell: nbformat.NotebookNode, number: int) -> list[nbformat.NotebookNode]:
    if "shows-data" in cell.metadata.get("tags", []):
        return [new_output("stream", name="stdout", text=_LEFT_OUT)]
    outputs = [
        output
        for output in cell.outputs
        if output.get("name") != "stderr"
        and not _PROGRESS.match(output.get("text", ""))
        and _WIDGET not in output.get("data", {})
    ]
    for output in outputs:
        if "execution_count" in output:
            output.execution_count = number
        if "image/png" in output.get("data", {}):
            output.data["image/png"] = _with_palette(output.data["image/png"])
    return outputs


def renew(target: Path) -> str:
    """Returns what became of it."""
    notebook = nbformat.read(target, 4)
    profile = _PROFILE.search(notebook.cells[0].source)
    executed = work_dir() / "notebooks" / (profile[1] if profile else "") / target.name
    if not profile:
        execute(target, executed, {})
    elif not executed.exists():
        return f"left as it is, until ./run_all.sh {profile[1]} has run"
    ran = nbformat.read(executed, 4)
    cells = [c for c in ran.cells if "injected-parameters" not in c.metadata.get("tags", [])]
    own, theirs = ([c for c in each if c.cell_type == "code"] for each in (notebook.cells, cells))
    has_ended = ran.metadata.papermill.end_time and not ran.metadata.papermill.exception
    if not has_ended or [c.source for c in theirs] != [c.source for c in own]:
        return f"left as it is, since {executed} has other code or did not end. Run it again"
    for number, (cell, twin) in enumerate(zip(own, theirs, strict=True), 1):
        cell.execution_count, cell.outputs = number, _kept(twin, number)
    nbformat.write(notebook, target)
    return "renewed"


if __name__ == "__main__":
    here = Path(__file__).parent
    # The explorer's widgets need a live kernel.
    every = sorted(path.stem for path in here.glob("*.ipynb") if path.stem != "explore")
    for name in sys.argv[1:] or every:
        print(f"{name}: {renew(here / f'{Path(name).stem}.ipynb')}", flush=True)
