"""This process among others: its device, its threads, and its share of a list of jobs."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from filelock import FileLock, Timeout  # a dependency of torch

from nmtree.errors import InputError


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


def lock(path: Path) -> FileLock:
    """A lock between processes, which the system releases when its holder dies."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {path.parent}: {error.strerror}.") from error
    return FileLock(path)


def share[T](jobs: Sequence[T], lock_path: Callable[[T], Path]) -> Iterator[T]:
    """Yield each job once, while holding its lock; the caller skips those that are finished.

    Jobs that another process holds come last, when it has finished them or died. So ranks deal
    the work among themselves, and each leaves the loop only when all of it is done.
    """
    waiting = [(job, 0.0) for job in jobs]
    for job, patience in waiting:
        held = lock(lock_path(job))
        try:
            held.acquire(timeout=patience)
        except Timeout:
            waiting.append((job, -1.0))
            continue
        try:
            yield job
        finally:
            held.release()


def progress[T](items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """A progress bar, where tqdm is installed and the loop takes more than a moment."""
    try:
        from tqdm import tqdm
    except ImportError:
        return items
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


def device_name() -> str:
    """As a run announces it."""
    device, count = default_device(), torch.get_num_threads()
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return "the CPU, with 1 thread" if count == 1 else f"the CPU, with {count} threads"


def why_no_gpu() -> str:
    if torch.version.cuda is None:
        return "This PyTorch is the CPU build; docs/performance.md says how to get the other."
    return "PyTorch finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES."
