"""Loading pretrained networks, once a process, and telling one revision of them from another.

They are frozen, so a pass through one builds no graph.
The hub's libraries are imported where they are used, since they take seconds to load.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import torch

from nmtree.config import DataConfig
from nmtree.data.names import CATALOG
from nmtree.errors import InputError
from nmtree.files import digest, file_digest
from nmtree.runtime import default_device

PINNED = CATALOG["commits"]
_WEIGHTS = "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin"
_LARGE_TABLE = 10_000  # rows; no table of positions has as many


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # hub clients raise many kinds, with no common base
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot load the pretrained model {name}: {cause}") from error


def _cached(name: str, file: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(name, file, revision=PINNED.get(name))
    return Path(found) if isinstance(found, str) else None


def snapshot(name: str) -> Path | None:
    """The folder that has a model's weights, if they are on disk."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    return next((path.parent for file in _WEIGHTS if (path := _cached(name, file))), None)


def check_hub(name: str) -> None:
    """Fail at once where the hub's client would retry for minutes, or wait for ever."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=10)
    except Exception as error:
        is_of_ground = name in PINNED and name != DataConfig.image_text
        wanted = "models" if is_of_ground else f"hf:{name}"
        raise InputError(
            "it is not on disk, and cannot be had from the hub. Where there is a connection, "
            f"run `nmtree download {wanted}`, or give that command a profile's name for all that "
            f"the profile needs. Then copy the hub's cache. The cause: {error}"
        ) from error


def fetch(name: str) -> None:
    """A model's small files and its weights, in the older format only if it has no other."""
    from huggingface_hub import snapshot_download

    with _loading(name):
        check_hub(name)
        for files in ["*.json", "*.txt", "*.model", "*.safetensors"], ["*.bin"]:
            snapshot_download(name, revision=PINNED.get(name), allow_patterns=files)
            if snapshot(name):
                break


@cache
def exists(name: str) -> bool:
    """On disk or on the hub. Asked once, since a hub that does not answer costs seconds."""
    with suppress(ValueError):  # also a name that no model can have
        if not snapshot(name):
            check_hub(name)
        return True
    return False


def hub_file(name: str, file: str) -> Path:
    """One of a model's files. One that is on disk needs no request."""
    from huggingface_hub import hf_hub_download

    with _loading(name):
        if path := _cached(name, file):
            return path
        check_hub(name)
        return Path(hf_hub_download(name, file, revision=PINNED.get(name)))


def revision(name: str) -> str:
    """Changes when the weights behind a name or a folder do. Caches are keyed by it."""
    if (folder := Path(name).expanduser()).is_dir():
        return digest(sorted(file_digest(path) for path in folder.iterdir() if path.is_file()))
    return PINNED.get(name) or hub_file(name, "config.json").parent.name


def timm_repository(name: str) -> str:
    """Where the hub has the weights of a timm network; empty if timm does not know it."""
    from timm.models import get_pretrained_cfg

    with suppress(AttributeError, RuntimeError):  # an unknown network, or an unknown tag
        return get_pretrained_cfg(name).hf_hub_id or ""
    return ""


@cache
def timm_model(name: str) -> Any:
    """A timm network by name; `random:NAME` has seeded random weights and needs no download."""
    import timm

    network, repository = name.removeprefix("random:"), timm_repository(name)
    source = {"file": str(hub_file(repository, "model.safetensors"))} if repository else {}
    with _loading(name), torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = timm.create_model(network, network == name, pretrained_cfg_overlay=source)
    return model.eval().requires_grad_(False).to(default_device())


def _pretrained(name: str, commit: str, kind: str, **options: Any) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()  # what matters in its warnings is checked here

    read = partial(getattr(transformers, kind).from_pretrained, **options)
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


@lru_cache(8)
def _model(name: str, commit: str, kind: str, half: bool) -> Any:
    model, found = _pretrained(name, commit, kind, dtype=torch.float32, output_loading_info=True)
    if missing := sorted(found["missing_keys"]):
        raise InputError(f"{name} lacks {len(missing)} weights of a {kind}, such as {missing[0]}.")
    if default_device().type == "cuda":
        half &= torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        half &= torch.cpu._is_avx512_bf16_supported()
    for module in model.modules() if half else ():
        if getattr(module, "num_embeddings", 0) > _LARGE_TABLE:
            # A table of tokens stays on disk, and only the rows that texts use are read.
            module.register_forward_hook(lambda _module, _ids, rows: rows.bfloat16())
        else:
            for parameter in module.parameters(recurse=False):
                parameter.data = parameter.data.bfloat16()
    return model.eval().requires_grad_(False).to(default_device())


_processor = lru_cache(16)(_pretrained)


def hub_model(name: str, model: str, processor: str, half: bool = False) -> tuple[Any, Any]:
    """A Hugging Face model and its processor, by name or from a folder, given their classes.

    With `half` it is in bfloat16 where the hardware has that, which is about three times faster.
    """
    commit = revision(name)
    return _model(name, commit, model, half), _processor(name, commit, processor)
