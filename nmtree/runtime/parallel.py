"""Sharing a list of jobs between processes that have nothing in common but a folder."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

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
