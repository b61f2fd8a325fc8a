"""This process among others: its device, its threads, and its share of a list of jobs."""

import os
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import torch
from filelock import FileLock, Timeout  # a dependency of torch

from nmtree.errors import InputError

NO_LOCKS = "NMTREE_NO_LOCKS"  # set for processes that share no work, as under --slurm


def rank() -> int:
    """This process's number under torchrun, or 0."""
    return int(os.environ.get("RANK", "0"))


def usable_cores() -> int:
    """Those that this process may use, which a scheduler or a container may have limited."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no such file, or "max"
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, max(1, quota // period))
    return cores


def threads_each(jobs: int) -> int:
    """For each of `jobs` processes: its share of the cores, and at most OMP_NUM_THREADS."""
    share, asked = max(1, usable_cores() // jobs), os.environ.get("OMP_NUM_THREADS", "")
    return min(share, int(asked)) if asked.isdigit() and int(asked) else share


def share[T](jobs: Sequence[T], lock_path: Callable[[T], Path]) -> Iterator[T]:
    """Yield each job once, while holding its lock; the caller skips those that are finished.

    Jobs that another process holds come last, when it has finished them or died. So ranks deal
    the work among themselves, and each leaves the loop only when all of it is done.
    """
    if NO_LOCKS in os.environ:
        yield from jobs
        return
    waiting = [(job, 0.0) for job in jobs]
    for job, patience in waiting:
        held = FileLock(lock_path(job))  # which the system releases when its holder dies
        try:
            held.acquire(timeout=patience)
        except Timeout:
            waiting.append((job, -1.0))
            continue
        except OSError as error:
            raise InputError(f"Cannot write {held.lock_file}: {error.strerror}.") from error
        try:
            yield job
        finally:
            held.release()


def progress[T](items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """A progress bar, where tqdm is installed and the loop takes more than a moment."""
    if not find_spec("tqdm"):  # a prepared file trains without it
        return items
    from tqdm import tqdm

    interval = 0.2 if sys.stderr.isatty() else 5.0
    return tqdm(items, desc=label, total=total, delay=2, leave=False, mininterval=interval)


def default_device() -> torch.device:
    """The GPU that belongs to this rank, or else the CPU."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())


@contextmanager
def threads(count: int) -> Iterator[None]:
    """0 stands for torch's own number, which follows OMP_NUM_THREADS, within the usable cores."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or min(before, usable_cores()))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def machine() -> str:
    """The GPU, or else the CPU with the number of threads."""
    device = default_device()
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name = torch.cpu.get_capabilities().get("cpu_name", "unnamed")
    return f"the CPU ({name}), {torch.get_num_threads()} thread(s)"


def require_gpu() -> None:
    """For a profile that is meant for one. Without a GPU it warns; with an idle one it stops."""
    if torch.cuda.is_available():
        return
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not is_hidden and subprocess.getoutput("nvidia-smi -L").startswith("GPU"):
        raise InputError(
            "This machine has a GPU, but this PyTorch cannot use it. Rebuild the environment: "
            "rm -rf .conda && CONDA_OVERRIDE_CUDA=12.9 ./run_all.sh setup, with the CUDA "
            "version that nvidia-smi shows. To use the CPU, set CUDA_VISIBLE_DEVICES=-1."
        )
    warnings.warn("This profile is meant for a GPU, but runs on the CPU.", stacklevel=4)


def _exit_with_parent() -> None:
    """Its pipe closes when the parent ends, even by a kill."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


@contextmanager
def ranks(jobs: int, arguments: list[str]) -> Iterator[None]:
    """Be rank 0 of `jobs`, each of which runs the same command. Under torchrun, do nothing."""
    others = []
    if "NMTREE_FOLLOWS_STDIN" in os.environ:
        threading.Thread(target=_exit_with_parent, daemon=True).start()
    elif jobs > 1 and "RANK" not in os.environ:
        os.environ |= {"WORLD_SIZE": str(jobs), "OMP_NUM_THREADS": str(threads_each(jobs))}
        command = [sys.executable, "-m", "nmtree", *arguments]
        for number in map(str, range(1, jobs)):
            env = os.environ | {"RANK": number, "LOCAL_RANK": number}
            env |= {"TQDM_DISABLE": "1", "NMTREE_FOLLOWS_STDIN": "1"}
            others.append(subprocess.Popen(command, stdin=subprocess.PIPE, env=env))
    try:
        yield
    finally:  # rank 0 ends only when all work is done, or on an error that the others share
        for other in others:
            other.communicate()
