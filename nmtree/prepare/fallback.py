"""Features "A or B": B stands in only for as long as A's network cannot be loaded.

A failure leaves a mark in the work folder. It is part of a prepared file's name, so once a later
try succeeds, what was made with B no longer counts.
"""

from pathlib import Path

from nmtree.config import DataConfig
from nmtree.errors import InputError
from nmtree.files import digest, work_dir, write_text
from nmtree.vision import features


def _mark(choices: str) -> Path:
    return work_dir() / "cache" / "fallbacks" / digest(choices)


def has_failed(choices: str) -> bool:
    return _mark(choices).exists()


def record(choices: str, error: InputError) -> None:
    write_text(_mark(choices), f"{error}\n")


def try_again(config: DataConfig) -> None:
    first = config.features.partition(" or ")[0]
    if has_failed(config.features) and features.is_available(first, config):
        _mark(config.features).unlink(missing_ok=True)
