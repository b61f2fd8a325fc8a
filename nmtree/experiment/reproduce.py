"""Running notebooks through papermill: one by its name, or all of a profile's in order."""

import ast
import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from nmtree.errors import InputError, unknown
from nmtree.files import work_dir

_LAST = "11_report"
_MOST_REPORTS = 4  # at a time, since each may hold a profile's predictions in memory
_PAPERMILLS_OWN = ["PAPERMILL_INPUT_PATH", "PAPERMILL_OUTPUT_PATH"]  # under --inject-paths


def notebooks() -> Path:
    """They travel inside the wheel; in a checkout they lie beside the package."""
    inside = Path(__file__).parents[1] / "notebooks"
    return inside if inside.is_dir() else inside.parents[1] / "notebooks"


def check_parameters(namespace: dict[str, Any]) -> None:
    """Given a notebook's `globals()`, refuse an injected parameter that it does not declare.

    Papermill itself only warns.
    """
    declared: list[str] = []
    for cell in namespace.get("In", []):
        try:
            statements = [s for s in ast.parse(cell).body if isinstance(s, ast.Assign)]
        except SyntaxError:
            continue
        assigned = [ast.unparse(statement.targets[0]) for statement in statements]
        if not cell.startswith("# Parameters\n"):
            declared += assigned
        elif strange := [name for name in assigned if name not in declared + _PAPERMILLS_OWN]:
            raise unknown("parameter", strange[0], declared)


def execute(source: Path, executed: Path, parameters: dict[str, Any]) -> None:
    import papermill
    from jupyter_client import KernelManager
    from jupyter_client.kernelspec import KernelSpecManager

    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    # Papermill reads a path as a template.
    paths = [str(path).replace("{", "{{").replace("}", "}}") for path in (source, executed)]
    # With no folder of kernels to search, it starts this very interpreter.
    kernel = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    try:
        executed.parent.mkdir(parents=True, exist_ok=True)
        papermill.execute_notebook(
            *paths,
            parameters,
            km=kernel,
            progress_bar=False,
            log_output=True,
            stdout_file=sys.stdout,
            stderr_file=sys.stderr,
            extra_arguments=["--log-level=CRITICAL"],
        )
    except papermill.PapermillExecutionError as error:
        kind = "" if error.ename == "InputError" else f"{error.ename}: "
        raise InputError(f"{source.stem} failed: {kind}{error.evalue} See {executed}") from error
    except (RuntimeError, OSError) as error:  # the kernel died, or the disk is full
        raise InputError(f"{source.stem} stopped: {error}. See {executed}") from error
    finally:
        if kernel.has_kernel:
            kernel.shutdown_kernel(now=True)


def run_notebook(name: str, parameters: dict[str, Any], folder: str | Path = "") -> Path:
    """Execute one of the project's notebooks. Returns its executed copy, under `work/notebooks`."""
    executed = work_dir() / "notebooks" / folder / f"{name}.ipynb"
    execute(notebooks() / executed.name, executed, parameters)
    return executed


def reproduce(folder: Path, parameters: dict[str, Any], jobs: int) -> None:
    """Run the numbered notebooks: those that prepare and train, the reports, and their summary."""

    def run(name: str) -> None:
        print(f"== {name}", flush=True)
        run_notebook(name, parameters, folder)

    numbered = sorted(path.stem for path in notebooks().glob("[0-9]*.ipynb"))
    reports = [name for name in numbered if name > "02_train" and name != _LAST]
    run("01_prepare")
    run("02_train")
    with ThreadPoolExecutor(min(jobs, _MOST_REPORTS)) as pool:  # each only waits for a kernel
        list(pool.map(run, reports))
    run(_LAST)
