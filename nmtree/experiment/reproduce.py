"""`nmtree reproduce`: a profile's notebooks in order, through papermill."""

import atexit
import functools
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nmtree.errors import InputError
from nmtree.experiment.plan import Job
from nmtree.files import work_dir
from nmtree.runtime import rank, threads_each, usable_cores

_SHARED = ("01_prepare", "02_train")  # every rank runs these; rank 0 goes on to the rest
_LAST = "14_report"
_MOST_REPORTS = 4  # at a time, since each may hold a profile's predictions in memory


def notebooks() -> Path:
    """They travel inside the wheel; in a checkout they lie beside the package."""
    package = Path(__file__).parents[1]
    return (
        package / "notebooks" if (package / "notebooks").is_dir() else package.parent / "notebooks"
    )


def execute(source: Path, executed: Path, parameters: dict[str, Any]) -> None:
    import papermill

    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    try:
        executed.parent.mkdir(parents=True, exist_ok=True)
        papermill.execute_notebook(
            source,
            executed,
            parameters,
            kernel_name=_this_python(),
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


@functools.cache
def _this_python() -> str:
    """A kernel of this very interpreter, whatever other "python3" the user has registered."""
    from ipykernel.kernelspec import write_kernel_spec

    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    write_kernel_spec(Path(folder, "kernels", "python3"))
    before = os.environ.get("JUPYTER_PATH")
    os.environ["JUPYTER_PATH"] = os.pathsep.join(filter(None, [folder, before]))
    return "python3"


def default_jobs(jobs: list[Job]) -> int:
    """Two, where a run keeps to one core. More would be faster, but each needs its own memory."""
    narrow = all(job.settings.train.threads == 1 for job in jobs)
    return min(2, usable_cores(), len(jobs)) if narrow else 1


@contextmanager
def ranks(jobs: int, arguments: list[str]) -> Iterator[None]:
    """Be rank 0 of `jobs`, each of which runs the same command. Under torchrun, do nothing."""
    helpers = []
    if jobs > 1 and "RANK" not in os.environ:
        cores = str(threads_each(jobs))
        os.environ |= {"WORLD_SIZE": str(jobs), "OMP_NUM_THREADS": cores}
        for number in map(str, range(1, jobs)):
            env = os.environ | {"RANK": number, "LOCAL_RANK": number, "TQDM_DISABLE": "1"}
            helpers.append(subprocess.Popen([sys.executable, "-m", "nmtree", *arguments], env=env))
    try:
        yield
    finally:  # rank 0 ends only when all work is done, or on an error that the others share
        for helper in helpers:
            helper.terminate()
            helper.wait()


def _step(name: Path, parameters: dict[str, Any], step: str) -> None:
    if not rank():
        print(f"== {step}", flush=True)
    suffix = f".rank{rank()}.ipynb" if rank() else ".ipynb"
    executed = work_dir() / "notebooks" / name / f"{step}{suffix}"
    execute(notebooks() / f"{step}.ipynb", executed, parameters)


def reproduce(name: Path, parameters: dict[str, Any], jobs: int = 1) -> list[str]:
    """Run the notebooks of the study called `name`. Returns those that this rank ran."""
    run = functools.partial(_step, name, parameters)
    for step in _SHARED:
        run(step)
    if rank():
        return list(_SHARED)
    numbered = sorted(path.stem for path in notebooks().glob("[0-9]*.ipynb"))
    reports = [step for step in numbered if step > _SHARED[-1] and step != _LAST]
    with ThreadPoolExecutor(min(jobs, _MOST_REPORTS)) as pool:  # each only waits for its kernel
        list(pool.map(run, reports))
    run(_LAST)
    return [*_SHARED, *reports, _LAST]
