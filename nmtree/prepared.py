"""A dataset as flat arrays, and its HDF5 file. Reading one needs only torch, numpy and h5py.

Words, tags, dependency labels and categories index the file's own symbol tables, so any model's
vocabulary can be laid over it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nmtree import language
from nmtree.config import BY_SENTENCE, ONE_PASS
from nmtree.errors import InputError, check_format
from nmtree.files import digest, expecting
from nmtree.language import DEPENDENCY, Tree
from nmtree.models.batch import Evidence
from nmtree.models.ragged import offsets, spans, upload
from nmtree.store import Store, pack, read_hdf5, unpack, write_hdf5

FORMAT = 3
SYMBOLS = ("word", "tag", "dependency", "category")
_NOT_DESCRIBED = ("store", "evidence", "device", "source")
_HOST_BYTES = 1 << 30  # larger features stay on disk, and are read batch by batch
_IMAGES_AT_ONCE = 64  # whose features pass through RAM on their way to the device


def _empty() -> Any:
    return field(default_factory=lambda: np.zeros(0, np.float32))


@dataclass(kw_only=True, eq=False, repr=False)
class Prepared:
    """Regions are numbered within their image, and nodes within their expression; -1 is none.

    An array that does not apply is empty.
    """

    # A row for each image
    region_count: np.ndarray
    first_object: np.ndarray  # regions from here on may be a context; 0 unless there are choices
    image_size: np.ndarray  # width, height
    # For each region
    boxes: np.ndarray
    location: np.ndarray
    category: np.ndarray
    feature_row: np.ndarray = _empty()  # into `feature_table`
    probability_row: np.ndarray = _empty()  # into `probability_table`; -1 if its category is known
    # For each expression
    image: np.ndarray
    split: np.ndarray
    node_count: np.ndarray
    target: np.ndarray
    object: np.ndarray  # the first context
    choices: np.ndarray
    true_box: np.ndarray = _empty()
    mask_area: np.ndarray = _empty()  # of the true mask
    # For each node, in the order of the words
    word: np.ndarray
    tag: np.ndarray
    dependency: np.ndarray
    parent: np.ndarray
    role: np.ndarray  # subject, relation or object, by the parser
    context: np.ndarray  # the region that the word names, where the dataset knows it
    named: np.ndarray = _empty()  # into `named_categories`; only where the parser tells
    # For each expression and each detection of its image, against the truth
    box_iou: np.ndarray = _empty()
    mask_both: np.ndarray = _empty()
    mask_either: np.ndarray = _empty()
    # Tables
    probability_table: np.ndarray = _empty()  # over `predicted_categories`
    feature_table: np.ndarray = _empty()
    vectors: np.ndarray = _empty()  # a pretrained vector for each of the symbols of `word`
    word_looks: np.ndarray = _empty()  # and one in the space that it shares with the regions

    dataset: str = ""
    regions: str = "gt"
    perturbation: str = ""
    parser: str = DEPENDENCY  # the kind of its trees
    features: str
    feature_size: int = 0
    feature_keys: list[str] = field(default_factory=list)  # of each image, in `store`
    official: dict[str, int] = field(default_factory=dict)  # the size of each whole split
    notes: list[str] = field(default_factory=list)
    splits: list[str]
    symbols: dict[str, list[str]]  # for each of SYMBOLS
    images: list[str]
    texts: list[str]
    expression_ids: list[int | str]  # empty text where the dataset has none
    true_categories: list[str] = field(default_factory=list)
    kinds: list[str] = field(default_factory=list)  # of each expression, where the dataset says
    predicted_categories: list[str] = field(default_factory=list)
    named_categories: list[str] = field(default_factory=list)  # those that nouns name
    common_words: list[str] = field(default_factory=list)  # for a vocabulary, beside training's
    repeated: int = 0  # training expressions that are copies of others

    store: Store | None = None  # where the features of photos are, shared between datasets
    evidence: dict[str, Evidence] = field(default_factory=dict)  # by the name of its source

    # Set by `for_model`
    device: torch.device = torch.device("cpu")
    source: "Prepared | None" = None  # the same dataset in its own symbols

    def _arrays(self) -> dict[str, np.ndarray]:
        """By their names in the file."""
        arrays = {f.name: getattr(self, f.name) for f in fields(self) if f.type is np.ndarray}
        for name, evidence in self.evidence.items():
            arrays |= {f"sources/{name}/{part}": a for part, a in evidence._asdict().items()}
        return arrays

    def save(self, path: Path) -> None:
        names = [f.name for f in fields(self) if f.type is not np.ndarray]
        about = {name: getattr(self, name) for name in names if name not in _NOT_DESCRIBED}
        content = self._arrays() | {"about": pack(about)}
        cache = self.store.folder.name if self.store else ""
        write_hdf5(path, content, format=FORMAT, cache=cache, hash=self.hash)

    @classmethod
    def load(cls, path: Path) -> "Prepared":
        with read_hdf5(path) as file, expecting("a prepared dataset", path):
            version = file.attrs.get("format")
            check_format(version, FORMAT, path)
            arrays = {name: file[name][()] for name in file if name not in ("about", "sources")}
            about = unpack(file["about"][()])
            evidence = {
                name: Evidence(**{part: group[part][()] for part in group})
                for name, group in file.get("sources", {}).items()
            }
            if version < FORMAT:
                from nmtree.stored import upgrade_prepared

                evidence = upgrade_prepared(version, arrays, about)
            prepared = cls(**arrays, **about, evidence=evidence)
            if cache := file.attrs["cache"]:
                prepared.store = Store(path.parent.parent / "cache" / cache)
            prepared.hash = file.attrs["hash"]
        return prepared

    @cached_property
    def hash(self) -> str:
        """Of the content that a model can see, and not of where it came from."""
        seen = self.symbols, self.splits, self.features, self.feature_keys
        arrays = [digest(name, a.tobytes()) for name, a in self._arrays().items() if a.size]
        return digest(seen, arrays, self.store and self.store.folder.name)

    @property
    def shared_size(self) -> int:
        return self.word_looks.shape[-1]

    def rows(self, *splits: str) -> np.ndarray:
        """The expressions of some splits."""
        return np.flatnonzero(np.isin(self.splits, splits)[self.split])

    def spelt(self, symbol: str, places: Any = slice(None)) -> np.ndarray:
        """The array of one of SYMBOLS, or some places of it, as text."""
        own = self.source or self
        return np.array(own.symbols[symbol], object)[getattr(own, symbol)[places]]

    def tree(self, row: int) -> Tree:
        """An expression's tree, without the places of its words in the text."""
        nodes = slice(self.node_start[row], self.node_start[row + 1])
        words, tags, dependencies = (self.spelt(name, nodes).tolist() for name in SYMBOLS[:3])
        return Tree(words, tags, dependencies, self.parent[nodes].tolist(), starts=[])

    def has_pixels(self) -> np.ndarray:
        """For each image, whether its regions' features come from a picture."""
        images = np.arange(len(self.region_count))
        if self.features != ONE_PASS:
            return np.full(len(images), self.features != "layout")
        return np.bincount(images.repeat(self.region_count), self.feature_row, len(images)) > 0

    def summary(self) -> Iterator[dict[str, Any]]:
        """The size of each split."""
        names, has_pixels = np.array(self.images), self.has_pixels()
        for split in self.splits:
            rows = self.rows(split)
            images = np.unique(self.image[rows])
            yield {
                "dataset": self.dataset,
                "regions": self.regions,
                "features": self.features,
                "split": split,
                "expressions": len(rows),
                "images": len(set(names[images])),
                "photos": len(set(names[images[has_pixels[images]]])),
                "words each": round(self.node_count[rows].mean(), 1),
                "regions each": round(self.region_count[images].mean(), 1),
            }

    def vocabularies(self) -> dict[str, list[str]]:
        """From the training split alone."""
        rows = self.rows("train")
        images = np.unique(self.image[rows])
        used = dict.fromkeys(SYMBOLS, spans(self.node_start[rows], self.node_count[rows]))
        used["category"] = spans(self.region_start[images], self.region_count[images])
        found = {name: language.vocabulary(self.spelt(name, used[name])) for name in SYMBOLS}
        found["word"] = sorted({*found["word"], *self.common_words})
        found["category"] = sorted({*found["category"], *self.predicted_categories})
        return found

    def for_model(self, vocabularies: dict[str, list[str]], device: torch.device) -> "Prepared":
        """The same dataset, numbered by a model's vocabularies, with its features on `device`."""
        ids: dict[str, Any] = {
            name: language.indices(self.symbols[name], vocabularies[name])[getattr(self, name)]
            for name in SYMBOLS
        }
        named = language.indices(self.named_categories, vocabularies["category"])
        ids["named"] = named[self.named] if self.named.size else np.zeros_like(self.word)
        return replace(self, **ids, symbols=vocabularies, device=device, source=self)

    # What batches read

    @cached_property
    def photo(self) -> np.ndarray:
        """As `image`, but equal for an image's copies, which hold each sentence's features."""
        if self.features in BY_SENTENCE:
            return np.unique(self.images, return_inverse=True)[1][self.image]
        return self.image

    @cached_property
    def region_start(self) -> np.ndarray:
        return offsets(self.region_count)

    @cached_property
    def node_start(self) -> np.ndarray:
        return offsets(self.node_count)

    @cached_property
    def _above(self) -> np.ndarray:
        """Each node's parent, among all nodes."""
        first = self.node_start[:-1].repeat(self.node_count)
        return np.where(self.parent < 0, -1, self.parent + first)

    @cached_property
    def is_leaf(self) -> np.ndarray:
        return ~np.isin(np.arange(len(self.parent)), self._above)

    @cached_property
    def depth(self) -> np.ndarray:
        depth, ancestor = np.zeros(len(self.parent), np.int64), self._above
        while (ancestor >= 0).any():
            depth += ancestor >= 0
            ancestor = np.where(ancestor < 0, -1, self._above[ancestor])
        return depth

    @property
    def symbol(self) -> np.ndarray:
        """Each node's row of `word_looks`, which has words outside the vocabulary too."""
        return (self.source or self).word

    @cached_property
    def node_key(self) -> np.ndarray:
        """Equal for nodes that have the same word, tag and dependency label."""
        ids = self.symbol if self.shared_size else self.word, self.tag, self.dependency
        return np.ravel_multi_index(ids, [each.max() + 1 for each in ids])

    def category_probabilities(self, regions: np.ndarray, count: int) -> np.ndarray:
        """(R, count): one-hot where the category is known, and else as predicted."""
        one_hot = np.eye(count, dtype=np.float32)
        result = one_hot[self.category[regions]]
        if self.probability_table.size:
            names = language.indices(self.predicted_categories, self.symbols["category"])
            rows = self.probability_row[regions]
            result[rows >= 0] = self.probability_table[rows[rows >= 0]] @ one_hot[names]
        return result

    def feature_rows(self, regions: np.ndarray) -> np.ndarray:
        """Equal for regions that share their visual features."""
        return self.feature_row[regions] if self.feature_table.size else regions

    def visual(self, regions: np.ndarray) -> Tensor:
        """(R, D): the features of all regions of some images, or of any if `feature_row` is set."""
        if self._table is None:
            images = np.unique(np.searchsorted(self.region_start, regions, "right") - 1)
            return self._read(images)
        return self._table.index_select(0, upload(self.feature_rows(regions), self.device))

    def _read(self, images: np.ndarray) -> Tensor:
        assert self.store
        keys = [self.feature_keys[image] for image in images]
        return upload(np.concatenate(self.store.read(keys)), self.device)

    @cached_property
    def _table(self) -> Tensor | None:
        """All features on the device, if they fit. A store holds them in half precision."""
        device, regions = self.device, len(self.location)
        if self.feature_table.size:
            return torch.from_numpy(self.feature_table).to(device)
        room = torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" else _HOST_BYTES
        if 2 * regions * self.feature_size > room:
            return None
        table = torch.empty(regions, self.feature_size, dtype=torch.half, device=device)
        as_stored = sorted(np.flatnonzero(self.region_count), key=self.feature_keys.__getitem__)
        for images in map(np.array, batched(as_stored, _IMAGES_AT_ONCE)):
            table[spans(self.region_start[images], self.region_count[images])] = self._read(images)
        return table


def is_usable(path: Path) -> bool:
    """Whether a prepared file is there and whole, with the cached features that it refers to."""
    try:
        own = Prepared.load(path)
    except InputError:
        return False
    return not (own.store and own.store.missing(filter(None, own.feature_keys)))
