"""Which device this process computes on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from nmtree.runtime.parallel import usable_cores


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
