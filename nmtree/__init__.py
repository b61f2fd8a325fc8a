"""NMTree and CMN: visual grounding that shows its reasoning.

The public names are those of `__all__` here, in `nmtree.experiment` and in `nmtree.report`.
Every other module is private, and may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nmtree.errors import InputError

if TYPE_CHECKING:
    from nmtree.api import Grounding, ground

__version__ = "1.0.0"
__all__ = ["Grounding", "InputError", "__version__", "ground"]


def __getattr__(name: str) -> Any:  # torch takes seconds to import, so it waits until it is needed
    if name in ("ground", "Grounding"):
        return getattr(import_module("nmtree.api"), name)
    raise AttributeError(f"module 'nmtree' has no attribute {name!r}")
