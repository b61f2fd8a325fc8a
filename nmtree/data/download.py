"""`nmtree download`: annotation archives, GloVe, and only the photos that the datasets use."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from tqdm import tqdm

from nmtree.data import coco_small, genome, glove, names, refer, visual7w
from nmtree.data.archives import open_zip
from nmtree.data.catalog import Dataset
from nmtree.data.fetch import fetch, remote_size
from nmtree.data.photos import PhotoFile
from nmtree.errors import InputError
from nmtree.files import expecting, read_json, write_bytes

_ARCHIVE = "https://web.archive.org/web/{}/https://bvisionweb1.cs.unc.edu/licheng/referit/data/{}"
_CAPTURES = {"refcoco": 20220413011718, "refcoco+": 20220413011656, "refcocog": 20220413012904}
_GENOME = "https://homes.cs.washington.edu/~ranjay/visualgenome/data/dataset"
_DENSECAP = "https://raw.githubusercontent.com/jcjohnson/densecap/master/info"
_COCO = "http://images.cocodataset.org"
_VISUAL7W = "https://ai.stanford.edu/~yukez/papers/resources"
_VISUAL7W_PHOTOS = "http://vision.stanford.edu/yukezhu/visual7w_images.zip"
PHOTO_BYTES = 160_000  # roughly, for stating the size


class Item(NamedTuple):
    url: str
    folder: str  # under the data root
    holds: tuple[str, ...] = ()  # how the names of a zip's files must end

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def address(self, mirror: str) -> str:
        return f"{mirror.rstrip('/')}/{quote(self.name, safe='+')}" if mirror else self.url

    def check(self, path: Path) -> None:
        if self.name.endswith(".jpg"):
            PhotoFile(path).open()
        elif self.name.endswith(".json"):
            read_json(path)
        else:
            with open_zip(path) as archive:
                for end in self.holds:
                    if not any(name.endswith(end) for name in archive.namelist()):
                        raise InputError(f"It holds no {end}.")
                if damaged := archive.testzip():
                    raise InputError(f"Its {damaged} is damaged.")


def _annotations(name: str, root: Path) -> list[Item]:
    """The files that `root` still lacks."""
    if name == "glove":
        vectors = Item("https://nlp.stanford.edu/data/glove.840B.300d.zip", "glove", (".txt",))
        return [] if glove.locate(root) else [vectors]
    found = Dataset(name, root).files()
    if name == "visual_genome":
        files = () if found else (genome.OF_THE_PAPER, "image_data.json")
        items = [Item(f"{_GENOME}/{file}.zip", genome.FOLDER, (".json",)) for file in files]
        if len(found) < 3:
            items.append(Item(f"{_DENSECAP}/densecap_splits.json", genome.FOLDER))
        return items
    if found:
        return []
    if name == names.SMALL:
        return [Item(f"{_COCO}/annotations/{coco_small.ARCHIVE}", "coco", ("_val2017.json",))]
    if name == "visual7w":
        return [Item(f"{_VISUAL7W}/{visual7w.FILE}.zip", visual7w.FOLDER, (".json",))]
    archive, split_by = refer.ARCHIVES[name]
    url = _ARCHIVE.format(_CAPTURES[archive], f"{archive}.zip")
    if (root / "refer" / f"{archive}.zip").exists():
        raise InputError(
            f"{root / 'refer' / archive}.zip has no {split_by} split. Move it away first."
        )
    return [Item(url, "refer", (f"refs({split_by}).p", "instances.json"))]


def _photos(name: str, root: Path) -> list[Item]:
    dataset = Dataset(name, root)
    absent = [scene.id for scene in dataset.read().scenes if scene.picture is None]
    if name in refer.ARCHIVES:
        return [
            Item(f"{_COCO}/train2014/COCO_train2014_{int(key):012}.jpg", "coco/train2014")
            for key in absent
        ]
    if name == names.SMALL:
        return [Item(f"{_COCO}/val2017/{int(key):012}.jpg", coco_small.PHOTOS) for key in absent]
    if name == "visual7w":
        return [Item(_VISUAL7W_PHOTOS, visual7w.FOLDER, (".jpg",))] if absent else []
    with expecting("Visual Genome's image data", file := dataset.files()[1]):
        urls = {genome.image_id(image): image["url"] for image in file.json()}
        folders = {key: "VG_100K_2" if "/VG_100K_2/" in urls[key] else "VG_100K" for key in absent}
    base = "https://cs.stanford.edu/people/rak248"
    return [
        Item(f"{base}/{f}/{int(key)}.jpg", f"{genome.FOLDER}/{f}") for key, f in folders.items()
    ]


def _unpack_visual7w(root: Path) -> None:
    """Its photos come as one archive, of which the pointing questions use a part."""
    path, folder = root / visual7w.FOLDER / "visual7w_images.zip", root / visual7w.FOLDER / "images"
    used = {image["filename"] for image in visual7w.locate(root)[0].json()["images"]}
    if path.exists():
        with open_zip(path) as archive:
            for member in archive.namelist():
                if (name := Path(member).name) in used and not (folder / name).exists():
                    write_bytes(folder / name, archive.read(member))


def _get(items: list[Item], root: Path, mirror: str, dry_run: bool) -> None:
    items = [item for item in dict.fromkeys(items) if not (root / item.folder / item.name).exists()]
    files = {i: remote_size(i.address(mirror)) for i in items if not i.name.endswith(".jpg")}
    for item, size in files.items():
        print(f"{item.name}: {f'{size / 1e6:,.1f} MB' if size else 'the server gives no size'}")
    if photos := len(items) - len(files):
        print(f"{photos:,} photos: about {photos * PHOTO_BYTES / 1e6:,.1f} MB")
    if dry_run or not items:
        return
    total = sum(size or 0 for size in files.values()) + photos * PHOTO_BYTES
    with tqdm(total=total, unit="B", unit_scale=True) as bar:
        pool = ThreadPoolExecutor(8)
        get = partial(fetch, advance=bar.update)
        tasks = [
            pool.submit(get, i.address(mirror), root / i.folder / i.name, i.check) for i in items
        ]
        failures = []
        try:
            for task in tasks:
                if (error := task.exception()) is not None:
                    failures.append(error)
                    if len(failures) >= 20:  # the host is down; do not try thousands more
                        break
        finally:
            pool.shutdown(cancel_futures=True)
    if failures:
        more = f" ({len(failures) - 1} more failed.)" if len(failures) > 1 else ""
        raise InputError(f"{failures[0]}{more} What arrived is kept.") from failures[0]


def download(wanted: list[str], root: Path, photos: bool, mirror: str, dry_run: bool) -> None:
    """Fetch what `root` lacks. A `mirror` serves the same file names from one folder."""
    chosen = [name if name == "glove" else names.canonical(name) for name in map(str.lower, wanted)]
    chosen = list(dict.fromkeys(part for name in chosen for part in names.parts(name)))
    chosen = [name for name in chosen if name not in names.GENERATED and not names.is_file(name)]
    items = [item for name in chosen for item in _annotations(name, root)]
    _get(list({item.name: item for item in items}.values()), root, mirror, dry_run)
    datasets = [name for name in chosen if photos and name != "glove"]
    present = [name for name in datasets if Dataset(name, root).present()]
    _get([item for name in present for item in _photos(name, root)], root, mirror, dry_run)
    if not dry_run:
        if "visual7w" in present:
            _unpack_visual7w(root)
        print(f"Everything asked for is in {root}")
    elif len(present) < len(datasets):
        print("Photos can be counted once the annotations are here.")
