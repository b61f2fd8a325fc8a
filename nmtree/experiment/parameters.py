"""Papermill only warns about a parameter that a notebook does not have. Here it is an error."""

import ast
from typing import Any

from nmtree.errors import unknown


def _assigned(source: str) -> list[str]:
    try:
        statements = [s for s in ast.parse(source).body if isinstance(s, ast.Assign)]
    except SyntaxError:
        return []
    return [ast.unparse(statement.targets[0]) for statement in statements]


def check_parameters(namespace: dict[str, Any]) -> None:
    """Given a notebook's `globals()`, refuse an injected parameter that it does not declare."""
    declared: list[str] = []
    for cell in namespace.get("In", []):
        if not cell.startswith("# Parameters\n"):
            declared += _assigned(cell)
            continue
        for line in cell.splitlines()[1:]:
            name, assigns, _ = line.partition(" = ")
            if assigns and not line[:1].isspace() and name not in declared:
                raise unknown("parameter", name, declared)
