"""What made a run: the code's bytes, the commit, the libraries and the command."""

import ast
import functools
import os
import platform
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from nmtree.errors import InputError
from nmtree.files import digest

_PACKAGE = Path(__file__).parent
# Read on import, since it is the code in memory that trains, whatever is edited afterwards.
_AS_IMPORTED = {path: path.read_bytes() for path in _PACKAGE.rglob("*.py")}
_TRAINING = ("nmtree.train", "nmtree.evaluate", "nmtree.checkpoint", "nmtree.prepared")
_MODELS = ("nmtree.models.", "nmtree.plus.", "nmtree.stored")
_LIBRARIES = (
    *("torch", "numpy", "h5py", "pandas", "timm", "transformers"),
    *("spacy", "en_core_web_md", "en_core_web_lg"),
)


def _file_of(module: str) -> Path | None:
    path = _PACKAGE.parent / module.replace(".", "/")
    return next(
        (p for p in (path.with_suffix(".py"), path / "__init__.py") if p in _AS_IMPORTED), None
    )


@functools.cache
def _files_of(modules: tuple[str, ...]) -> list[Path]:
    """Those modules' files, and the files of models that they import in turn."""
    found = list(dict.fromkeys(filter(None, map(_file_of, modules))))
    for path in found:
        for statement in ast.parse(_AS_IMPORTED[path]).body:
            if isinstance(statement, ast.ImportFrom):
                for name in statement.names:
                    full = f"{statement.module}.{name.name}"
                    file = _file_of(full) or _file_of(str(statement.module))
                    if full.startswith(_MODELS) and file and file not in found:
                        found.append(file)
    return sorted(found)


def code_digest(*modules: str) -> str:
    """A hash of the bytes of the files that hold a model, and of the training loop's."""
    files = _files_of((*modules, *_TRAINING))
    for path in files:
        if not path.is_file() or path.read_bytes() != _AS_IMPORTED[path]:
            raise InputError(
                f"{path} was edited after this process imported it. Restart Python, or the "
                "notebook's kernel, so that the code which trains is the code in the file."
            )
    return digest(*(_AS_IMPORTED[path] for path in files))


@functools.cache
def commit() -> str | None:
    """Of the checkout, with "-dirty" if the library's files differ from it."""
    if not (_PACKAGE.parent / ".git").exists():
        return None
    with suppress(OSError, subprocess.CalledProcessError):
        git = functools.partial(subprocess.check_output, cwd=_PACKAGE, text=True)
        is_edited = git(["git", "status", "--porcelain", "."])
        return git(["git", "rev-parse", "HEAD"]).strip() + ("-dirty" if is_edited else "")
    return None


@functools.cache
def versions() -> dict[str, str]:
    from importlib import metadata  # slow to load

    from nmtree import __version__

    found = {"python": platform.python_version(), "nmtree": __version__}
    for package in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def remember_command(program: str, arguments: list[str]) -> None:
    """For this process and its notebooks' kernels. Results are shared, so it has no local path."""
    words = [program if program.startswith("nmtree ") else f"./{Path(program).name}"]
    for before, word in zip(["", *arguments], arguments, strict=False):
        name, equals, value = word.rpartition("=")
        if (name or before) in ("--data", "--results"):
            value = "DIR"
        elif Path(value).is_absolute():
            value = Path(value).name
        words.append(name + equals + value)
    os.environ["NMTREE_INVOCATION"] = " ".join([words[0], shlex.join(words[1:])]).strip()


def command() -> str:
    in_a_kernel = "ipykernel" in sys.modules
    return os.environ.get("NMTREE_INVOCATION", "a notebook" if in_a_kernel else "a Python program")
