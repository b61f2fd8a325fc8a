"""NMTree and CMN: visual grounding that shows its reasoning.

The public names are those of `__all__` here, and in `nmtree.experiment`, `nmtree.report` and
`nmtree.models`. Every other module is private, and may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nmtree.errors import InputError

if TYPE_CHECKING:
    from nmtree.methods import register_method
    from nmtree.plus.ground import ground
    from nmtree.plus.probes import examine
    from nmtree.plus.result import Grounding

__version__ = "1.2.0"
__all__ = ["Grounding", "InputError", "__version__", "examine", "ground", "register_method"]
_HOMES = {
    "ground": "nmtree.plus.ground",
    "examine": "nmtree.plus.probes",
    "Grounding": "nmtree.plus.result",
    "register_method": "nmtree.methods",
}


def __getattr__(name: str) -> Any:  # torch takes seconds to import, so it waits until it is needed
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'nmtree' has no attribute {name!r}")
