"""`nmtree download`: annotation archives, GloVe, and only the photos that the datasets use."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from urllib.parse import quote

import requests
from filelock import FileLock
from tqdm import tqdm
from urllib3 import Retry

from nmtree.data import genome, glove, names, visual7w
from nmtree.data.archives import locate, open_zip
from nmtree.data.catalog import Dataset
from nmtree.data.photos import PhotoFile
from nmtree.data.spreadsheet import read_table
from nmtree.errors import InputError
from nmtree.files import read_json

PHOTO_BYTES = 160_000  # roughly, for stating the size
_RETRY = Retry(
    5,
    backoff_factor=1,
    status_forcelist=[408, 429, *range(500, 600)],
    raise_on_status=False,
    retry_after_max=120,
)
_RESUMPTIONS, _TIMEOUT = 50, 60
_AS_IS = {"Accept-Encoding": "identity"}  # so that byte ranges count the file's own bytes


def _size(url: str) -> int:
    """0 if the server gives none."""
    with suppress(OSError, KeyError, ValueError):  # the errors of requests are OSErrors
        answer = requests.head(url, headers=_AS_IS, allow_redirects=True, timeout=_TIMEOUT)
        return answer.ok * int(answer.headers["Content-Length"])
    return 0


def _transfer(url: str, part: Path, bar: tqdm) -> None:
    """urllib3 repeats a request that fails. One that breaks off goes on from the last byte."""
    with requests.Session() as session, part.open("ab") as file:
        for adapter in session.adapters.values():
            adapter.max_retries = _RETRY  # type: ignore[attr-defined]
        for _ in range(_RESUMPTIONS):
            headers = _AS_IS | {"Range": f"bytes={file.tell()}-"}
            answer = session.get(url, headers=headers, stream=True, timeout=_TIMEOUT)
            status = answer.status_code
            if status == 416:  # all of it is here, which the check will confirm
                return
            if not answer.ok:
                raise OSError(f"HTTP {status}")
            if status != 206:  # the server ignores the range, and starts anew
                file.truncate(file.seek(0))
            with answer, suppress(requests.RequestException):
                for chunk in answer.iter_content(16_384):
                    bar.update(file.write(chunk))
                return
    raise OSError("it keeps breaking off")


def _fetch(url: str, path: Path, holds: str, bar: tqdm) -> None:
    """The makers publish no checksums, so a file takes its name only after it has been opened."""
    part, guard = Path(f"{path}.part"), Path(f"{path}.lock")
    try:
        with FileLock(guard):
            if not path.exists():
                _transfer(url, part, bar)
                if path.suffix == ".jpg":
                    PhotoFile(part).open()
                elif path.suffix == ".json":
                    read_json(part)
                else:
                    with open_zip(part) as archive:
                        if archive.testzip() or holds not in " ".join(archive.namelist()):
                            raise InputError(f"It is damaged, or holds no {holds}.")
                part.replace(path)
        guard.unlink(missing_ok=True)
    except InputError as error:
        part.unlink()
        raise InputError(f"{url} sent a bad file, or a web page in its place. {error}") from error
    except OSError as error:
        raise InputError(f"Cannot fetch {url}: {error}. Try again, or use --mirror.") from error


def _fetch_all(wanted: dict[Path, tuple[str, str]], dry_run: bool) -> None:
    """`wanted` has each file's address, and what it must hold if it is an archive."""
    wanted = {path: own for path, own in wanted.items() if not path.exists()}
    sizes = {path.name: _size(url) for path, (url, _) in wanted.items() if path.suffix != ".jpg"}
    if photos := len(wanted) - len(sizes):
        sizes[f"{photos:,} photos"] = photos * PHOTO_BYTES
    for name, size in sizes.items():
        print(f"{name}: about {size / 1e6:,.1f} MB" if size else f"{name}: of unknown size")
    if dry_run or not wanted:
        return
    pool = ThreadPoolExecutor(8)
    with tqdm(total=sum(sizes.values()), unit="B", unit_scale=True) as bar:
        tasks = [
            pool.submit(_fetch, url, path, holds, bar) for path, (url, holds) in wanted.items()
        ]
        try:  # after twenty failures the host is down; do not try thousands more
            failures = list(islice(filter(None, (task.exception() for task in tasks)), 20))
        finally:
            pool.shutdown(cancel_futures=True)
    if failures:
        raise InputError(f"{failures[0]} ({len(failures)} failed. What arrived is kept.)")


def download(
    wanted: list[str],
    root: Path,
    photos: bool,
    mirror: str,
    dry_run: bool,
    photo_list: str | Path | None = None,
) -> None:
    """Fetch what `root` lacks. A `mirror` serves the same file names from one folder.

    With a `photo_list`, the photos are those whose ids are in its column `image`.
    """
    listed = photo_list and set(read_table(Path(photo_list).expanduser(), "image").image)
    named = [names.canonical(name) for name in wanted if name.lower() != "glove"]
    parts = {part for name in named for part in names.parts(name)}
    datasets = [own for name in sorted(parts) if (own := Dataset(name, root)).entry.files]
    files = [name for own in datasets for name in own.entry.files + own.entry.optional]
    if len(named) < len(wanted):
        files.append(glove.FILE)
    missing: dict[Path, tuple[str, str]] = {}

    def add(table: dict, **fields: object) -> Path:
        """The download of one of the catalog's files, or of a photo."""
        path = root / table["download"].format(**fields)
        url = names.CATALOG["addresses"][table["download"]].format(**fields)
        if mirror:
            url = mirror.rstrip("/") + "/" + quote(path.name, safe="+")
        missing.setdefault(path, (url, table.get("holds", "")))
        return path

    for name in files:
        if not locate(name, root) and (path := add(names.CATALOG["files"][name])).exists():
            raise InputError(f"{path} has no {name}. Move it away first.")
    _fetch_all(missing, dry_run)
    missing.clear()
    for dataset in datasets if photos or listed else []:
        if not dataset.present():
            print(f"The photos of {dataset.name} can be counted once its annotations are here.")
            continue
        table = names.CATALOG["photos"][dataset.entry.photos[0]]
        folders = genome.photo_folders(dataset) if dataset.name == "visual_genome" else {}
        for scene in dataset.read().scenes:
            if not scene.picture and (not listed or scene.id in listed):
                add(table, id=int(scene.id), part=folders.get(scene.id))
    _fetch_all(missing, dry_run)
    if not dry_run:
        for path in missing:
            if path.suffix == ".zip":
                visual7w.unpack_photos(path, Dataset("visual7w", root))
        print(f"Everything asked for is in {root}")
