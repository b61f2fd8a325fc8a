"""Loading pretrained networks, once a process, and telling one revision of them from another."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from nmtree.errors import InputError
from nmtree.files import digest, stamp
from nmtree.runtime import default_device

# The models that the shipped weights and the results were made with: commit, and size in GB.
_PINNED = {
    "google/siglip2-base-patch16-224": ("75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2", 1.5),
    "google/siglip-base-patch16-224": ("7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed", 0.8),
    "google/owlvit-base-patch32": ("cbc355fb364588351c5d51c7f74465e8e7ec6f72", 0.6),
    "facebook/detr-resnet-50": ("1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b", 0.2),
    "facebook/sam-vit-base": ("70c1a07f894ebb5b307fd9eaaee97b9dfc16068f", 0.4),
}
# This loads in a twentieth of the time that the same 256,000 tokens take as JSON.
_PIECES = {"google/siglip2-base-patch16-224": "tokenizer.model"}
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
_CONNECT_SECONDS = 4
_LARGE_TABLE = 10_000  # rows; no table of positions has as many


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # hub clients raise many kinds, with no common base
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise InputError(f"Cannot load the pretrained model {name}: {cause}") from error


def _on_disk(name: str, file: str, commit: str = "main") -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(name, file, revision=commit)
    return Path(found) if isinstance(found, str) else None


def _check_hub(name: str) -> None:
    """The hub's client would retry for minutes, or wait for ever where packets are dropped."""
    import requests
    from huggingface_hub import constants, hf_hub_url

    advice = "Where there is a connection, run `nmtree download models`, and copy the hub's cache."
    if constants.HF_HUB_OFFLINE:
        raise ConnectionError(f"it is not on disk, and HF_HUB_OFFLINE is set. {advice}")
    try:
        patience = _CONNECT_SECONDS, constants.HF_HUB_ETAG_TIMEOUT
        status = requests.head(hf_hub_url(name, "config.json"), timeout=patience).status_code
    except requests.RequestException as error:
        raise ConnectionError(
            f"it is not on disk, and the hub does not answer. {advice}"
        ) from error
    if status >= 500 or status == 429:
        raise ConnectionError(f"it is not on disk, and the hub answers {status}. Try again later.")


@functools.cache
def timm_model(name: str) -> Any:
    """A timm network by name; `random:NAME` has seeded random weights and needs no download."""
    import timm

    with _loading(name), torch.random.fork_rng([]):
        torch.manual_seed(0)
        pretrained, source = not name.startswith("random:"), {}
        known = pretrained and timm.models.get_pretrained_cfg(name)
        if known and known.hf_hub_id:
            if file := _on_disk(known.hf_hub_id, "model.safetensors"):
                source = {"file": str(file)}
            else:
                _check_hub(known.hf_hub_id)
        model = timm.create_model(
            name.removeprefix("random:"), pretrained, pretrained_cfg_overlay=source
        )
    return model.eval().requires_grad_(False).to(default_device())


@functools.cache
def _latest_commit(name: str) -> str:
    """The one on disk, if there is one."""
    from huggingface_hub import hf_hub_download

    with _loading(name):
        if not (file := _on_disk(name, "config.json")):
            _check_hub(name)
        return Path(file or hf_hub_download(name, "config.json")).parent.name


def revision(name: str) -> str:
    """Changes when the weights behind a name or a folder do. Caches are keyed by it."""
    if (folder := Path(name).expanduser()).is_dir():
        return digest([stamp(path) for path in sorted(folder.iterdir()) if path.is_file()])
    return _PINNED[name][0] if name in _PINNED else _latest_commit(name)


def _snapshot(name: str) -> Path | None:
    """The folder that has a model's weights, if they are on disk."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    files = (_on_disk(name, file, revision(name)) for file in _WEIGHTS)
    return next((file.parent for file in files if file), None)


def announce_downloads(*names: str) -> None:
    """Say how much the first use of these models will fetch."""
    sizes = {n: _PINNED[n][1] for n in names if n in _PINNED and not _snapshot(n)}
    if sizes:
        each = ", ".join(f"{name} ({size} GB)" for name, size in sizes.items())
        print(f"Downloading {sum(sizes.values()):.1f} GB, once: {each}.", file=sys.stderr)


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


def _pretrained[T](name: str, read: Callable[..., T]) -> T:
    """`read` is a `from_pretrained`. A model on disk is read as a folder, without a request."""
    import transformers

    transformers.logging.set_verbosity_error()  # what matters in its warnings is checked here
    with _loading(name):
        if folder := _snapshot(name):
            transformers.logging.disable_progress_bar()
            try:
                return read(str(folder))
            except Exception:  # a download that was cut short lacks some file
                if Path(name).expanduser().is_dir():
                    raise
        _check_hub(name)
        transformers.logging.enable_progress_bar()
        fetch_pieces(name)
        return read(name, revision=revision(name))


@functools.lru_cache(maxsize=8)
def _model(name: str, _commit: str, kind: str, half: bool) -> Any:
    import transformers

    def read(source: str, **options: Any) -> Any:
        model, found = getattr(transformers, kind).from_pretrained(
            source, dtype=torch.float32, output_loading_info=True, **options
        )
        if missing := sorted(found["missing_keys"]):
            raise ValueError(f"it lacks {len(missing)} weights of a {kind}, such as {missing[0]}.")
        if half and has_fast_bfloat16(default_device()):
            _halve(model)
        return model.eval().requires_grad_(False).to(default_device())

    return _pretrained(name, read)


@functools.lru_cache(maxsize=16)
def _processor(name: str, _commit: str, kind: str) -> Any:
    import transformers

    return _pretrained(name, getattr(transformers, kind).from_pretrained)


def hub_processor(name: str, kind: str) -> Any:
    return _processor(name, revision(name), kind)


def hub_model(name: str, model: str, processor: str, half: bool = False) -> tuple[Any, Any]:
    """A Hugging Face model and its processor, by name or from a folder, given their classes.

    With `half` it is in bfloat16 where the hardware has that, which is about three times faster.
    """
    return _model(name, revision(name), model, half), hub_processor(name, processor)


def pieces(name: str) -> Path | None:
    """SentencePiece's form of the model's tokenizer, if that is on disk and known to be equal."""
    return _on_disk(name, _PIECES[name], revision(name)) if name in _PIECES else None


def fetch_pieces(name: str) -> None:
    from huggingface_hub import hf_hub_download

    if name in _PIECES and not pieces(name):
        with _loading(name):
            _check_hub(name)
            hf_hub_download(name, _PIECES[name], revision=revision(name))
