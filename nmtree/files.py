"""Files that several processes share, and that a kill or a full disk must not corrupt."""

import functools
import hashlib
import json
import lzma
import os
import platform
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from pickle import UnpicklingError
from typing import TYPE_CHECKING, Any

from nmtree.errors import InputError

if TYPE_CHECKING:  # one photo is grounded without it
    import pandas as pd

_LARGE = 50_000_000  # bytes
_DAY = 86_400
_HOST = platform.node().replace("-", "_")


def work_dir() -> Path:
    """Where caches, checkpoints and executed notebooks go."""
    return Path(os.environ.get("NMTREE_WORK") or project_dir() / "work").expanduser().absolute()


def project_dir() -> Path:
    """The current folder, or its parent from inside `notebooks/`, where Jupyter starts kernels."""
    here = Path.cwd()
    return here.parent if here.name == "notebooks" else here


def results_dir(given: object = "") -> Path:
    """The folder that holds each profile's results. Papermill gives a name of digits as an int."""
    chosen = given or os.environ.get("NMTREE_RESULTS") or project_dir() / "results"
    return Path(str(chosen)).expanduser().absolute()


def digest(*parts: object) -> str:
    """A short, stable hash of bytes and of values that JSON can hold."""
    state = hashlib.sha256()
    for part in parts:
        raw = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
        state.update(len(raw).to_bytes(8, "little") + raw)
    return state.hexdigest()[:20]


def stamp(*files: os.PathLike) -> str:
    """A cheap hash, which changes when one of the files is written, touched or moved."""
    states = [(s.st_size, s.st_mtime_ns, s.st_ino) for s in map(os.stat, files)]
    return digest([*map(os.fspath, files)], states)


def remembered(compute: Callable[[], str], *key: object) -> str:
    """What takes long to find out about files is kept in the work folder."""
    path = work_dir() / "cache" / "digests" / digest(*key)
    if not path.exists():
        write_text(path, compute())
    return path.read_text()


def file_digest(path: Path) -> str:
    """A hash of the file's content. It is read once a process, and a large one only once."""
    return _file_digest(path, stamp(path))


@functools.lru_cache(200_000)
def _file_digest(path: Path, stamped: str) -> str:
    def read() -> str:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:20]

    return remembered(read, stamped) if os.path.getsize(path) > _LARGE else read()


def _remove_abandoned(folder: Path) -> None:
    """The scratch files of killed processes: this machine's at once, and another's after a day."""
    for path in folder.glob(".nmtree-*.part"):
        _, host, process, _ = path.name.split("-")
        with suppress(OSError):  # its writer has finished meanwhile, or is another user
            try:
                if host == _HOST:
                    os.kill(int(process), 0)  # only asks whether it lives
                if time.time() - path.stat().st_mtime > _DAY:
                    path.unlink()
            except ProcessLookupError:
                path.unlink()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only once it is completely written."""
    scratch = path.with_name(f".nmtree-{_HOST}-{os.getpid()}-{uuid.uuid4().hex}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(path.parent)
        yield scratch
        with scratch.open("rb") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"Cannot write {path}: {cause}. Mend that, and run again.") from error
    finally:
        if scratch.exists():
            scratch.unlink()


def check_not_an_input(output: Path, inputs: Iterable[Path]) -> None:
    for path in map(Path.expanduser, inputs):
        if output.exists() and path.is_file() and output.samefile(path):
            raise InputError(f"{output} is an input of this command. Write to another file.")


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def parse_json(content: bytes, name: object) -> Any:
    """JSON in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    with expecting("complete JSON", name):
        return json.loads(content)


def read_json(path: Path) -> Any:
    return parse_json(read_bytes(path), path)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def decode_text(content: bytes) -> str:
    """Text as editors and spreadsheets save it: by its byte-order mark, or UTF-8 or Windows-1252.

    Statistical detectors take some short UTF-8 files for Windows-1252; this tries them in order.
    """
    from bs4 import UnicodeDammit

    text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup
    return str(text) if content else ""


@contextmanager
def expecting(kind: str, path: object) -> Iterator[None]:
    """Turn a missing field or a wrong type, met while reading `path`, into an InputError."""
    try:
        yield
    except InputError:
        raise
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        EOFError,
        UnpicklingError,
        RecursionError,
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} is not {kind}: {cause}.") from error


# On predictions, whose rows repeat much, this packs a third smaller than the default, as fast.
_XZ = {"id": lzma.FILTER_LZMA2, "mf": lzma.MF_HC4, "depth": 8, "nice_len": 273, "pb": 0}
_TEXTS = (
    "image", "expression", "expression_id", "word", "tag", "category", "true_category", "dataset",
    "method", "variant", "features", "run", "kind",
)  # fmt: skip


def csv_text(frame: "pd.DataFrame") -> str:
    """A spreadsheet would run text that starts like a formula, so such text gets an apostrophe."""

    def inert(value: object) -> object:
        risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if risky else value

    safe = frame.rename(columns=inert)
    for column in safe.select_dtypes(exclude=["number", "bool"]):
        safe[column] = safe[column].map(inert)
    return safe.to_csv(index=False, lineterminator="\n")


def write_csv(frame: "pd.DataFrame", path: Path) -> None:
    """Compressed, if its name ends in .xz."""
    content = csv_text(frame).encode(errors="backslashreplace")
    write_bytes(path, lzma.compress(content, filters=[_XZ]) if path.suffix == ".xz" else content)


def read_csv(path: Path) -> "pd.DataFrame":
    """What `write_csv` wrote. An empty number is NaN, but "NA" and "007" stay text."""
    import pandas as pd

    types = dict.fromkeys(_TEXTS, str)
    frame = pd.read_csv(path, dtype=types, keep_default_na=False, na_values=[""])
    for column in set(_TEXTS) & set(frame):
        codes, texts = pd.factorize(frame[column].fillna(""))
        frame[column] = texts.str.replace(r"^'(?=\s*[=+\-@])", "", regex=True)[codes]
    return frame
