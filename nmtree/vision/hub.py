"""Loading pretrained networks, once a process, and telling one revision of them from another."""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from nmtree.errors import InputError
from nmtree.runtime.device import default_device
from nmtree.runtime.files import digest, stamp

# The models that the shipped weights and the results were made with: commit, and size in GB.
_PINNED = {
    "google/siglip2-base-patch16-224": ("75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2", 1.5),
    "google/siglip-base-patch16-224": ("7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed", 0.8),
    "google/owlvit-base-patch32": ("cbc355fb364588351c5d51c7f74465e8e7ec6f72", 0.6),
    "facebook/detr-resnet-50": ("1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b", 0.2),
    "facebook/sam-vit-base": ("70c1a07f894ebb5b307fd9eaaee97b9dfc16068f", 0.4),
}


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
def _latest_commit(name: str) -> str:
    from huggingface_hub import hf_hub_download

    with _loading(name):
        return Path(hf_hub_download(name, "config.json")).parent.name


def revision(name: str) -> str:
    """Changes when the weights behind a name or a folder do. Caches are keyed by it."""
    if (folder := Path(name).expanduser()).is_dir():
        return digest([stamp(path) for path in sorted(folder.iterdir()) if path.is_file()])
    return _PINNED[name][0] if name in _PINNED else _latest_commit(name)


def _is_downloaded(name: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    return isinstance(
        try_to_load_from_cache(name, "model.safetensors", revision=revision(name)), str
    )


def announce_downloads(*names: str) -> None:
    """Say how much the first use of these models will fetch."""
    sizes = {n: _PINNED[n][1] for n in names if n in _PINNED and not _is_downloaded(n)}
    if sizes:
        each = ", ".join(f"{name} ({size} GB)" for name, size in sizes.items())
        print(f"Downloading {sum(sizes.values()):.1f} GB, once: {each}.", file=sys.stderr)


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


@functools.lru_cache(maxsize=8)
def _load(name: str, commit: str, classes: tuple[str, str], half: bool) -> tuple[Any, Any]:
    import transformers

    transformers.logging.set_verbosity_error()  # what matters in its warnings is checked below
    is_folder, device = Path(name).expanduser().is_dir(), default_device()
    if is_folder or _is_downloaded(name):
        transformers.logging.disable_progress_bar()
    else:
        transformers.logging.enable_progress_bar()
    source = str(Path(name).expanduser()) if is_folder else name
    options = {} if is_folder else {"revision": commit}
    dtype = torch.bfloat16 if half and has_fast_bfloat16(device) else torch.float32
    model_class, processor_class = (getattr(transformers, each) for each in classes)
    with _loading(name):
        model, found = model_class.from_pretrained(
            source, dtype=dtype, output_loading_info=True, **options
        )
        if missing := sorted(found["missing_keys"]):
            raise ValueError(
                f"it lacks {len(missing)} weights of a {classes[0]}, such as {missing[0]}."
            )
        processor = processor_class.from_pretrained(source, **options)
    return model.eval().requires_grad_(False).to(device), processor


def hub_model(name: str, model: str, processor: str, half: bool = False) -> tuple[Any, Any]:
    """A Hugging Face model and its processor, by name or from a folder, given their classes.

    With `half` it is in bfloat16 where the hardware has that, which is about three times faster.
    """
    return _load(name, revision(name), (model, processor), half)
