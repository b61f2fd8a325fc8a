"""`nmtree download`: annotation archives, GloVe, and only the photos that the datasets use."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from urllib.parse import quote

import requests
from filelock import FileLock
from tqdm import tqdm
from urllib3 import Retry

from nmtree.data import glove, names, visual7w
from nmtree.data.archives import Download, open_zip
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
    with suppress(requests.RequestException, KeyError, ValueError):
        answer = requests.head(url, headers=_AS_IS, allow_redirects=True, timeout=_TIMEOUT)
        return answer.ok * int(answer.headers["Content-Length"])
    return 0


def _transfer(url: str, part: Path, advance: Callable[[int], object]) -> None:
    """urllib3 repeats a request that fails. One that breaks off goes on from the last byte."""
    with requests.Session() as session, part.open("ab") as file:
        for adapter in session.adapters.values():
            adapter.max_retries = _RETRY  # type: ignore[attr-defined]
        for _ in range(_RESUMPTIONS):
            headers = _AS_IS | {"Range": f"bytes={file.tell()}-"}
            answer = session.get(url, headers=headers, stream=True, timeout=_TIMEOUT)
            if answer.status_code == requests.codes.range_not_satisfiable:
                return  # all of it is here, which the check will confirm
            if not answer.ok:
                raise requests.HTTPError(f"HTTP {answer.status_code}")
            if answer.status_code != requests.codes.partial:
                file.truncate(file.seek(0))
            with answer, suppress(requests.RequestException):
                for chunk in answer.iter_content(1 << 14):
                    advance(file.write(chunk))
                return
    raise requests.ConnectionError("it keeps breaking off")


def _check(item: Download, path: Path) -> None:
    """The makers publish no checksums, so each file is opened."""
    if item.name.endswith(".jpg"):
        PhotoFile(path).open()
    elif item.name.endswith(".json"):
        read_json(path)
    else:
        with open_zip(path) as archive:
            if archive.testzip() or item.holds not in " ".join(archive.namelist()):
                raise InputError(f"It is damaged, or holds no {item.holds}.")


def _fetch(item: Download, url: str, root: Path, advance: Callable[[int], object]) -> None:
    """The file takes its name only after it has been checked."""
    path = root / item.folder / item.name
    part, guard = Path(f"{path}.part"), Path(f"{path}.lock")
    try:
        with FileLock(guard):
            if not path.exists():
                _transfer(url, part, advance)
                _check(item, part)
                part.replace(path)
        guard.unlink(missing_ok=True)
    except InputError as error:
        part.unlink()
        raise InputError(f"{url} sent a bad file, or a web page in its place. {error}") from error
    except OSError as error:  # those of requests too
        raise InputError(f"Cannot fetch {url}: {error}. Try again, or use --mirror.") from error


def _fetch_all(items: list[Download], root: Path, mirror: str, dry_run: bool) -> None:
    urls = {
        item: f"{mirror.rstrip('/')}/{quote(item.name, safe='+')}" if mirror else item.url
        for item in {item.url: item for item in items}.values()
        if not (root / item.folder / item.name).exists()
    }
    sizes = {item.name: _size(urls[item]) for item in urls if not item.name.endswith(".jpg")}
    if photos := len(urls) - len(sizes):
        sizes[f"{photos:,} photos"] = photos * PHOTO_BYTES
    for name, size in sizes.items():
        print(f"{name}: about {size / 1e6:,.1f} MB" if size else f"{name}: of unknown size")
    if dry_run or not urls:
        return
    pool = ThreadPoolExecutor(8)
    with tqdm(total=sum(sizes.values()), unit="B", unit_scale=True) as bar:
        tasks = [pool.submit(_fetch, item, urls[item], root, bar.update) for item in urls]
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
    listed = set(read_table(Path(photo_list).expanduser(), "image").image) if photo_list else None
    named = [names.canonical(name) for name in wanted if name.lower() != "glove"]
    parts = {part for name in named for part in names.parts(name)} - {*names.GENERATED}
    datasets = [Dataset(name, root) for name in sorted(parts) if not names.is_file(name)]
    items = [item for each in datasets for item in each.entry.reader.downloads(each)]
    if len(named) < len(wanted) and not glove.locate(root):
        items.append(glove.DOWNLOAD)
    _fetch_all(items, root, mirror, dry_run)
    items = []
    for dataset in datasets if photos or listed else []:
        if not dataset.present():
            print(f"The photos of {dataset.name} can be counted once its annotations are here.")
            continue
        ids = {scene.id for scene in dataset.read().scenes if not scene.picture}
        items += dataset.entry.reader.photo_downloads(dataset, sorted(ids & (listed or ids)))
    _fetch_all(items, root, mirror, dry_run)
    if not dry_run:
        if visual7w.PHOTOS in items:
            visual7w.unpack_photos(root)
        print(f"Everything asked for is in {root}")
