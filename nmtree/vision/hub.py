"""Loading pretrained networks, once a process."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from nmtree.errors import InputError
from nmtree.runtime.device import default_device


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # hub clients raise many kinds, with no common base
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise InputError(f"Cannot load the pretrained model {name}: {cause}") from error


@functools.cache
def timm_model(name: str) -> Any:
    """A timm network by name; `random:NAME` has seeded random weights and needs no download."""
    import timm

    with _loading(name), torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = timm.create_model(name.removeprefix("random:"), not name.startswith("random:"))
    return model.eval().requires_grad_(False).to(default_device())


@functools.cache
def hub_model(name: str, model_class: str, processor_class: str) -> tuple[Any, Any]:
    """A Hugging Face model and its processor, by name or from a folder."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with _loading(name):
        model = getattr(transformers, model_class).from_pretrained(name)
        processor = getattr(transformers, processor_class).from_pretrained(name)
    return model.eval().requires_grad_(False).to(default_device()), processor
