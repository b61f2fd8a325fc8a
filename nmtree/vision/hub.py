"""Loading pretrained networks, once a process, and telling one revision of them from another.

The hub's libraries are imported where they are used, since they take seconds to load.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from nmtree.errors import InputError
from nmtree.files import digest, file_digest
from nmtree.runtime import default_device

# The models that the shipped weights and the results were made with: commit, and size in GB.
PINNED = {
    "google/siglip2-base-patch16-224": ("75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2", 1.5),
    "google/siglip-base-patch16-224": ("7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed", 0.8),
    "google/owlvit-base-patch32": ("cbc355fb364588351c5d51c7f74465e8e7ec6f72", 0.6),
    "facebook/detr-resnet-50": ("1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b", 0.2),
    "facebook/sam-vit-base": ("70c1a07f894ebb5b307fd9eaaee97b9dfc16068f", 0.4),
}
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
_PATIENCE = 4, 10  # seconds to connect, and to answer
_LARGE_TABLE = 10_000  # rows; no table of positions has as many


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # hub clients raise many kinds, with no common base
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot load the pretrained model {name}: {cause}") from error


def _cached(name: str, file: str, commit: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(name, file, revision=commit)
    return Path(found) if isinstance(found, str) else None


def snapshot(name: str) -> Path | None:
    """The folder that has a model's weights, if they are on disk."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    commit = PINNED[name][0] if name in PINNED else "main"
    return next((path.parent for file in _WEIGHTS if (path := _cached(name, file, commit))), None)


def check_hub(name: str) -> None:
    """Fail at once where the hub's client would retry for minutes, or wait for ever."""
    import requests
    from huggingface_hub import constants, hf_hub_url, utils

    try:
        if constants.HF_HUB_OFFLINE:
            raise ValueError("HF_HUB_OFFLINE is set")
        url = hf_hub_url(name, "config.json")
        requests.head(url, headers=utils.build_hf_headers(), timeout=_PATIENCE).raise_for_status()
    except (OSError, ValueError) as error:
        cause = "no answer" if isinstance(error, requests.ConnectionError) else error
        raise InputError(
            f"it is not on disk, and cannot be had from the hub ({cause}). Where there is a "
            "connection, run `nmtree download models`, and copy the hub's cache."
        ) from error


def hub_file(name: str, file: str, commit: str = "main") -> Path:
    """One of a model's files. One that is on disk needs no request."""
    from huggingface_hub import hf_hub_download

    with _loading(name):
        if path := _cached(name, file, commit):
            return path
        check_hub(name)
        return Path(hf_hub_download(name, file, revision=commit))


@functools.cache
def _latest_commit(name: str) -> str:
    return hub_file(name, "config.json").parent.name


def revision(name: str) -> str:
    """Changes when the weights behind a name or a folder do. Caches are keyed by it."""
    if (folder := Path(name).expanduser()).is_dir():
        return digest(sorted(file_digest(path) for path in folder.iterdir() if path.is_file()))
    return PINNED[name][0] if name in PINNED else _latest_commit(name)


def timm_repository(name: str) -> str | None:
    """Where the hub has the weights of a timm network, if timm knows it."""
    from timm.models import get_pretrained_cfg

    with suppress(AttributeError, RuntimeError):  # an unknown network, or an unknown tag
        return get_pretrained_cfg(name).hf_hub_id
    return None


@functools.cache
def timm_model(name: str) -> Any:
    """A timm network by name; `random:NAME` has seeded random weights and needs no download."""
    import timm

    network, repository = name.removeprefix("random:"), timm_repository(name)
    source = {"file": str(hub_file(repository, "model.safetensors"))} if repository else {}
    with _loading(name), torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = timm.create_model(network, network == name, pretrained_cfg_overlay=source)
    return model.eval().requires_grad_(False).to(default_device())


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def _halve(model: torch.nn.Module) -> None:
    """To bfloat16. A table of tokens stays on disk, and only the rows that texts use are read."""
    for module in model.modules():
        if isinstance(module, torch.nn.Embedding) and module.num_embeddings > _LARGE_TABLE:
            module.register_forward_hook(lambda _module, _ids, rows: rows.bfloat16())
        else:
            for parameter in module.parameters(recurse=False):
                parameter.data = parameter.data.bfloat16()


def _pretrained(name: str, commit: str, kind: str, **options: Any) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()  # what matters in its warnings is checked here

    read = functools.partial(getattr(transformers, kind).from_pretrained, **options)
    with _loading(name):
        if folder := snapshot(name):  # by its name, even `local_files_only` makes requests
            transformers.logging.disable_progress_bar()
            try:
                return read(str(folder))
            except Exception:  # a download that was cut short lacks some file
                if Path(name).expanduser().is_dir():
                    raise
        check_hub(name)
        transformers.logging.enable_progress_bar()
        return read(name, revision=commit)


@functools.lru_cache(maxsize=8)
def _model(name: str, commit: str, kind: str, half: bool) -> Any:
    model, found = _pretrained(name, commit, kind, dtype=torch.float32, output_loading_info=True)
    if missing := sorted(found["missing_keys"]):
        raise InputError(f"{name} lacks {len(missing)} weights of a {kind}, such as {missing[0]}.")
    if half and has_fast_bfloat16(default_device()):
        _halve(model)
    return model.eval().requires_grad_(False).to(default_device())


_processor = functools.lru_cache(maxsize=16)(_pretrained)


def hub_processor(name: str, kind: str) -> Any:
    return _processor(name, revision(name), kind)


def hub_model(name: str, model: str, processor: str, half: bool = False) -> tuple[Any, Any]:
    """A Hugging Face model and its processor, by name or from a folder, given their classes.

    With `half` it is in bfloat16 where the hardware has that, which is about three times faster.
    """
    return _model(name, revision(name), model, half), hub_processor(name, processor)
