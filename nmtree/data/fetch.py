"""Fetching one file: it resumes, retries, and takes its name only after it has been checked."""

from collections.abc import Callable
from pathlib import Path
from time import sleep

import requests

from nmtree.errors import InputError
from nmtree.runtime import lock

ATTEMPTS = 6  # in a row without a new byte
_TIMEOUT, _LONGEST_WAIT = 60, 120
_AS_IS = {"Accept-Encoding": "identity"}  # so that byte ranges count the file's own bytes


def remote_size(url: str) -> int | None:
    try:
        answer = requests.head(url, headers=_AS_IS, allow_redirects=True, timeout=_TIMEOUT)
        return int(answer.headers["Content-Length"]) if answer.ok else None
    except (requests.RequestException, KeyError, ValueError):
        return None


def _transfer(url: str, part: Path, advance: Callable[[int], object]) -> None:
    have = part.stat().st_size if part.exists() else 0
    headers = _AS_IS | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT) as answer:
        if answer.status_code == requests.codes.range_not_satisfiable:
            return  # all of it is here, which the check will confirm
        answer.raise_for_status()
        with part.open("ab" if answer.status_code == requests.codes.partial else "wb") as file:
            for chunk in answer.iter_content(1 << 14):
                advance(file.write(chunk))


def _download(url: str, part: Path, advance: Callable[[int], object]) -> None:
    failures = reached = 0
    while True:
        try:
            return _transfer(url, part, advance)
        except requests.RequestException as error:
            size = part.stat().st_size if part.exists() else 0
            failures, reached = 1 if size > reached else failures + 1, max(reached, size)
            wait, cause = 0.5 * 2**failures, type(error).__name__
            hopeless = isinstance(error, ValueError)  # such as a malformed address
            if error.response is not None:
                status = error.response.status_code
                asked = error.response.headers.get("Retry-After", "")
                cause, hopeless = f"HTTP {status}", status < 500 and status not in (408, 429)
                wait = int(asked) if asked.isdigit() else wait
            if hopeless or failures >= ATTEMPTS:
                raise InputError(
                    f"Cannot fetch {url}: {cause}. Try again, or use --mirror."
                ) from error
            sleep(min(wait, _LONGEST_WAIT))


def fetch(
    url: str,
    path: Path,
    check: Callable[[Path], object],
    advance: Callable[[int], object] = lambda count: None,
) -> None:
    """`check` raises an InputError for content that is wrong; `advance` is told of new bytes."""
    part, guard = (path.with_name(f"{path.name}.{end}") for end in ("part", "lock"))
    try:
        with lock(guard):
            if not path.exists():
                _download(url, part, advance)
                _accept(url, part, check)
                part.replace(path)
        guard.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def _accept(url: str, part: Path, check: Callable[[Path], object]) -> None:
    try:
        check(part)
    except InputError as error:
        with part.open("rb") as file:
            is_page = file.read(256).lstrip().startswith(b"<")
        part.unlink()
        what = "a web page in place of the file." if is_page else f"a bad file. {error}"
        raise InputError(f"{url} sent {what}") from error
