"""Copy executed notebooks over their sources here: python notebooks/copy_outputs.py EXECUTED..."""

import base64
import io
import sys
from pathlib import Path

import nbformat
from PIL import Image


def _with_palette(png: str) -> str:
    """A third of the size, which a plot does not show."""
    buffer = io.BytesIO()
    Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB").quantize().save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def copy_outputs(executed: Path) -> None:
    target = Path(__file__).with_name(executed.name)
    notebook, cells = nbformat.read(target, 4), nbformat.read(executed, 4).cells
    cells = [cell for cell in cells if "injected-parameters" not in cell.metadata.get("tags", [])]
    if [cell.source for cell in cells] != [cell.source for cell in notebook.cells]:
        sys.exit(f"{executed} was made from other cells than {target} has. Run it again.")
    code = (pair for pair in zip(notebook.cells, cells, strict=True) if pair[0].cell_type == "code")
    for number, (cell, ran) in enumerate(code, 1):
        cell.execution_count = number
        cell.outputs = [output for output in ran.outputs if output.get("name") != "stderr"]
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = number
            if "image/png" in output.get("data", {}):
                output.data["image/png"] = _with_palette(output.data["image/png"])
    nbformat.write(notebook, target)


if __name__ == "__main__":
    for path in sys.argv[1:]:
        copy_outputs(Path(path))
