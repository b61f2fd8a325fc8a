"""The names of datasets and splits, however they are spelt."""

import os
import re
import shlex
import tomllib
from collections.abc import Sequence
from pathlib import Path

from nmtree.errors import InputError, unknown

CATALOG = tomllib.loads(Path(__file__).with_name("catalog.toml").read_text())
WORDING = Path(__file__).parent / "relations/wording.toml"
REFER = ("refcoco", "refcoco+", "refcocog", "refcocog_google")
GENERATED = ("nested_shapes", "shapes")
RELATIONS, SMALL = "coco_relations", "coco_small"
NAMES = (*REFER, RELATIONS, SMALL, *GENERATED, "visual_genome", "visual7w")
JOINED = REFER[:3]  # without the split by Google
# Those three as one training set: people's expressions alone; with coco_relations; and with
# coco_small too, where the data root has it.
JOINT_PEOPLE, JOINT_LARGE, JOINT = "refcoco_people", "refcoco_relations", "refcoco_joint"
JOINTS = (JOINT, JOINT_LARGE, JOINT_PEOPLE)
ON_COCO = (*REFER, RELATIONS, SMALL, *JOINTS)
# The splits that are not reported. Where there is a dev, it chooses the epoch in place of val.
LEARNING = ("train", "dev")
_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".h5", ".xlsx", ".xls", ".ods")


def squeezed(text: str) -> str:
    """Its letters and digits, in lower case."""
    return re.sub(r"[\W_]", "", text).lower()


def canonical(name: str | Path) -> str:
    """A dataset's name however it is spelt, or the absolute path of a table or prepared file."""
    text = str(name)
    path = Path(text).expanduser()
    if path.suffix.lower() in _SUFFIXES:
        if not path.is_file():
            raise InputError(f"The dataset {path} does not exist.")
        return os.path.abspath(path)
    known = {squeezed(n.replace("+", "plus")): n for n in (*NAMES, JOINT_PEOPLE)}
    known["refcocogumd"] = "refcocog"
    if found := known.get(squeezed(text.replace("+", "plus"))):
        return found
    raise unknown("dataset", text, [*NAMES, "the path of a .csv, .tsv or .jsonl table"])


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
    return CATALOG["titles"].get(name, short(name))


def split_order(name: str) -> tuple[int, str]:
    return {"train": 0, "val": 1}.get(name, 2), name


def split_names(name: str, existing: list[str]) -> list[str]:
    """The splits that `name` means: `testa` is testA, and on RefCOCO `test` is testA and testB."""
    wanted = squeezed(name)
    found = [split for split in existing if wanted == squeezed(split)]
    found = found or [split for split in existing if wanted == "test" == squeezed(split)[:-1]]
    if not found:
        raise unknown("split", name, existing)
    return found


def missing_data(names: Sequence[str], root: Path | None, photos: bool) -> InputError:
    where = f"under {root}" if root else "because neither --data nor NMTREE_DATA is set"
    command = download_command(names, root, photos)
    return InputError(f"Data is missing {where}. Get it with: {command}")


def download_command(names: Sequence[str], root: Path | None, photos: bool) -> str:
    where = shlex.quote(str(root)) if root else "DIR"
    return f"nmtree download {' '.join(names)} --data {where}" + (" --photos" if photos else "")
