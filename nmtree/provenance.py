"""What made a run: the code's bytes, the commit, the libraries and the command."""

import ast
import functools
import os
import platform
import re
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from nmtree.errors import InputError
from nmtree.files import digest

_PACKAGE = Path(__file__).parent
# Read on import, since it is the code in memory that trains, whatever is edited afterwards.
_AS_IMPORTED = {path: path.read_bytes() for path in _PACKAGE.rglob("*.py")}
_TRAINING = ("nmtree.train", "nmtree.evaluate", "nmtree.checkpoint", "nmtree.prepared")
_MODELS = ("nmtree.models", "nmtree.plus", "nmtree.stored")
_LIBRARIES = (
    "torch", "numpy", "h5py", "pandas", "timm", "transformers", "spacy", "en_core_web_md",
    "en_core_web_lg",
)  # fmt: skip


@functools.cache
def _files_of(*modules: str) -> list[Path]:
    """Of those modules and the training loop's, and of the models that they import in turn."""
    names, found = [*modules, *_TRAINING], set()
    for name in names:
        if name.startswith(_MODELS + _TRAINING) and name in sys.modules:
            path = Path(str(sys.modules[name].__file__))
            for node in ast.parse(_AS_IMPORTED[path]).body if path not in found else []:
                if isinstance(node, ast.ImportFrom):
                    names += [str(node.module), *(f"{node.module}.{n.name}" for n in node.names)]
            found.add(path)
    return sorted(found)


def code_digest(*modules: str) -> str:
    """A hash of the bytes of the files that hold a model, and of the training loop's."""
    files = _files_of(*modules)
    for path in files:
        if not path.is_file() or path.read_bytes() != _AS_IMPORTED[path]:
            raise InputError(
                f"{path} was edited after this process imported it. Restart Python, or the "
                "notebook's kernel, so that the code which trains is the code in the file."
            )
    return digest(*map(_AS_IMPORTED.get, files))


@functools.cache
def _software() -> dict[str, object]:
    """The versions, and the checkout's commit, with "-dirty" if the library differs from it."""
    from importlib import metadata  # slow to load

    from nmtree import __version__

    commit, versions = None, {"python": platform.python_version(), "nmtree": __version__}
    for package in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    if _PACKAGE.with_name(".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            git = functools.partial(subprocess.check_output, cwd=_PACKAGE, text=True)
            is_edited = git(["git", "status", "--porcelain", "."])
            commit = git(["git", "rev-parse", "HEAD"]).strip() + ("-dirty" if is_edited else "")
    return {"commit": commit, "versions": versions}


def remember_command(words: list[str]) -> None:
    """For this process and its notebooks' kernels. Results are shared, so it has no local path."""
    line = shlex.join(re.sub(r"(^|=)/.*/(?=.)", r"\1", word) for word in words)
    folder = r"""(--data|--results)[ =]('.*?'|"'"|\S)+"""  # with its value, as a shell quotes it
    os.environ["NMTREE_INVOCATION"] = re.sub(folder, r"\1 DIR", line)


def now() -> dict[str, object]:
    """The fields of a run's record that say when it was finished, and by what."""
    caller = "a notebook" if "ipykernel" in sys.modules else "a Python program"
    return _software() | {
        "command": os.environ.get("NMTREE_INVOCATION", caller),
        "finished": time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime()),
    }
