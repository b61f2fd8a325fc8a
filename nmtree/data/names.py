"""The names of datasets and splits, however they are spelt."""

import os
import re
import shlex
from pathlib import Path

from nmtree.errors import InputError, unknown

REFER = ("refcoco", "refcoco+", "refcocog", "refcocog_google")
GENERATED = ("nested_shapes", "shapes")
RELATIONS, SMALL = "coco_relations", "coco_small"
KINDS_OF_SMALL = ("looks", "relation", "puzzle")  # of its expressions
WORDED_BY_US = (RELATIONS, *GENERATED)
NAMES = (*REFER, RELATIONS, SMALL, *GENERATED, "visual_genome", "visual7w")
JOINED = ("refcoco", "refcoco+", "refcocog")
# Those three as one training set: people's expressions alone; with coco_relations; and with
# coco_small too, where the data root has it.
JOINT_PEOPLE, JOINT_LARGE, JOINT = "refcoco_people", "refcoco_relations", "refcoco_joint"
JOINTS = (JOINT, JOINT_LARGE, JOINT_PEOPLE)
ON_COCO = (*REFER, RELATIONS, SMALL, *JOINTS)
# The splits that are not reported. Where there is a dev, it chooses the epoch in place of val.
LEARNING = ("train", "dev")
_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".h5", ".xlsx", ".xls", ".ods")


def canonical(name: str | Path) -> str:
    """A dataset's name however it is spelt, or the absolute path of a table or prepared file."""
    path = Path(str(name)).expanduser()
    if path.suffix.lower() in _SUFFIXES:
        if not path.is_file():
            raise InputError(f"The dataset {path} does not exist.")
        return os.path.abspath(path)

    def squeezed(text: str) -> str:
        return re.sub(r"[\W_]", "", text.lower().replace("+", "plus"))

    known = {squeezed(n): n for n in (*NAMES, JOINT_PEOPLE)} | {"refcocogumd": "refcocog"}
    if squeezed(str(name)) not in known:
        raise unknown("dataset", str(name), [*NAMES, "the path of a .csv, .tsv or .jsonl table"])
    return known[squeezed(str(name))]


def is_file(name: str) -> bool:
    return os.path.isabs(name)


def is_prepared(name: str) -> bool:
    return name.lower().endswith(".h5")


def parts(name: str) -> tuple[str, ...]:
    """The public datasets that `name` is made of."""
    return JOINED if name in (RELATIONS, *JOINTS) else (name,)


def short(name: str) -> str:
    """The name as results show it, without a local path."""
    return Path(name).name


def title(name: str) -> str:
    """The name as tables and figures spell it."""
    from nmtree.data.catalog import REGISTRY  # whose readers import this module

    return REGISTRY[name].title if name in REGISTRY else short(name)


def split_order(name: str) -> tuple[int, str]:
    return {"train": 0, "val": 1}.get(name, 2), name


def split_names(name: str, existing: list[str]) -> list[str]:
    """The splits that `name` means: `testa` is testA, and on RefCOCO `test` is testA and testB."""
    wanted = re.sub(r"[\W_]", "", name.lower())
    plain = {split: split.lower().replace("_", "") for split in existing}
    found = [split for split in existing if plain[split] == wanted]
    found = found or [split for split in existing if wanted == "test" == plain[split][:-1]]
    if not found:
        raise unknown("split", name, existing)
    return found


def download_command(names: tuple[str, ...], root: Path | None, photos: bool) -> str:
    where = shlex.quote(str(root)) if root else "DIR"
    command = f"nmtree download {' '.join(names)} --data {where}"
    return f"{command} --photos" if photos else command
