"""NMTree and CMN: visual grounding that shows its reasoning.

The public names are those of `__all__` here, and in `nmtree.experiment`, `nmtree.report` and
`nmtree.models`. Every other module is private, and may change in any release.
"""

from typing import Any

from nmtree import provenance as provenance  # it reads the source as it is now
from nmtree.errors import InputError

__version__ = "2.0.0"
__all__ = ["Grounding", "InputError", "__version__", "examine", "ground", "register_method"]


def __getattr__(name: str) -> Any:  # torch takes seconds to import, so it waits until it is needed
    match name:
        case "ground":
            from nmtree.plus.ground import ground

            return ground
        case "examine":
            from nmtree.plus.exam import examine

            return examine
        case "Grounding":
            from nmtree.plus.result import Grounding

            return Grounding
        case "register_method":
            from nmtree.methods import register_method

            return register_method
    raise AttributeError(f"module 'nmtree' has no attribute {name!r}")
