"""A view as a few lines, for a shell."""

from nmtree.explain.view import View


def _printable(line: str) -> str:
    """An expression's control characters must not reach the terminal."""
    return "".join(mark if mark.isprintable() else "?" for mark in line)


def as_text(view: View) -> str:
    phrases = ["  " * step.depth + step.phrase for step in view.steps]
    width = min(40, max(map(len, phrases), default=0))
    lines = [view.verdict]
    for phrase, step in zip(phrases, view.steps, strict=True):
        lines.append(f"  {phrase:<{width}}  {step.module:<6}  {view.finding(step)}")
    for region, number in view.numbers.items():
        corners = ",".join(f"{value:.0f}" for value in view.boxes[region])
        lines.append(f"  #{number} is at {corners}")
    return "\n".join(map(_printable, [*lines, *view.remarks]))
