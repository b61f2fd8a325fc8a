"""A hash of the code behind a model, so that a run made by other code is not taken for finished.

It follows the objects that are loaded, not the files, so it also sees a class that was defined
in a notebook, and the values that the code reads. Comments, docstrings and line numbers are no
part of it.
"""

import re
import sys
import sysconfig
from collections.abc import Iterator
from functools import cached_property, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from nmtree.files import digest

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_CONSTANTS = (bool, int, float, str, bytes, type(None))


def _is_followed(module_name: str) -> bool:
    """nmtree's code and the user's own, but not that of Python or of other packages."""
    if module_name.partition(".")[0] in ("nmtree", "__main__"):
        return True
    file = getattr(sys.modules.get(module_name), "__file__", None)
    return file is not None and not file.startswith(_INSTALLED)


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


def _of_function(function: FunctionType) -> list[Any]:
    """Its instructions, and the objects that they name."""
    parts: list[Any] = [function.__defaults__, function.__kwdefaults__]
    parts += [cell.cell_contents for cell in function.__closure__ or ()]
    for code in _code_objects(function.__code__):
        constants = list(code.co_consts)
        if code is function.__code__ and constants and constants[0] == function.__doc__:
            constants[0] = None  # what stands there without a docstring
        parts += [code.co_code, code.co_names, constants]
        named = [function.__globals__[n] for n in code.co_names if n in function.__globals__]
        for module in named.copy():
            if isinstance(module, ModuleType) and _is_followed(module.__name__):
                named += [vars(module)[n] for n in code.co_names if n in vars(module)]
        parts += named
    return parts


def _parts(value: Any) -> list[Any]:
    match value:
        case partial():
            return [value.func, value.args, value.keywords]
        case staticmethod() | classmethod():
            return [value.__func__]
        case MethodType():
            return [value.__func__, value.__self__]
        case property():
            return [value.fget]
        case cached_property():
            return [value.func]
        case dict():
            return sorted(value.items(), key=lambda item: repr(item[0]))  # one made of a set varies
        case FunctionType() if _is_followed(value.__module__ or ""):
            return _of_function(value)
        case FunctionType() if hasattr(value, "__wrapped__"):  # under another package's decorator
            return [value.__wrapped__]
        case type() if _is_followed(value.__module__):
            members = [
                member
                for name, member in vars(value).items()
                if not name.startswith("__") or isinstance(member, FunctionType)
            ]
            return [*value.__bases__, *members]
        case type() | FunctionType() | ModuleType() | CodeType():  # another package's, or inner
            return []
        case set() | frozenset():
            return sorted(value, key=repr)
        case _ if hasattr(value, "tobytes"):  # NumPy's arrays and numbers
            return [value.shape, str(value.dtype), digest(value.tobytes())]
        case _ if hasattr(value, "tolist"):  # a tensor
            return [value.tolist()]
        case _ if hasattr(value, "__dict__"):  # a dataclass, a namespace, or any other instance
            return [type(value), vars(value)]
    return [re.sub(r" at 0x\w+", "", repr(value))]


def code_fingerprint(*roots: Any) -> str:
    """Of the functions and classes `roots`, and of all that they use in turn."""
    found, waiting, seen = [], list(roots), {}
    while waiting:
        value = waiting.pop()
        if isinstance(value, _CONSTANTS):
            found.append(repr(value))
        elif isinstance(value, tuple | list):
            waiting += value
        elif id(value) not in seen:
            seen[id(value)] = value  # kept alive, so that its id stays its own
            found.append(getattr(value, "__name__", "") if callable(value) else "")
            waiting += _parts(value)
    return digest(found)
