"""The one error that users can cause, and the limits past which input is refused."""

import difflib
from collections.abc import Iterable

MAX_WORDS = 400
MAX_REGIONS = 1_000
MAX_PIXELS = 150_000_000


class InputError(ValueError):
    """Input that nmtree cannot use. The message is one line and names the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(line.strip() for line in str(message).splitlines()))


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one as a hint."""
    choices = list(known)
    close = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def check_format(found: object, supported: int, path: object) -> None:
    """Refuse a stored file that carries no format version, or a newer one than we read."""
    if not str(found).isdigit():
        raise InputError(f"{path} was not written by nmtree: it has no format version.")
    if int(str(found)) > supported:
        raise InputError(
            f"{path} has format version {found}, from a newer release; "
            f"this one reads up to {supported}. Upgrade nmtree."
        )
