"""A prepared dataset: flat arrays and a description, in one HDF5 file.

Reading one needs only torch, numpy and h5py. Words, tags, dependency labels and categories index
the file's own symbol tables, so any model's vocabulary can be laid over it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nmtree import language
from nmtree.config import ONE_PASS
from nmtree.errors import InputError, check_format
from nmtree.files import digest, expecting
from nmtree.language import DEPENDENCY, Tree
from nmtree.models.assembler import RULE_DEPENDENCIES
from nmtree.models.batch import Examples
from nmtree.models.evidence import Evidence
from nmtree.models.ragged import offsets, upload
from nmtree.store import Store, pack, read_hdf5, unpack, write_hdf5

FORMAT = 3
SYMBOLS = ("word", "tag", "dependency", "category")
_HOST_BYTES = 1 << 30  # larger features stay on disk, and are read batch by batch


def _empty() -> Any:
    return field(default_factory=lambda: np.zeros(0, np.float32))


@dataclass(kw_only=True)
class Arrays:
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


@dataclass(kw_only=True)
class Description:
    dataset: str = ""
    regions: str = "gt"
    perturbation: str = ""
    parser: str = DEPENDENCY  # the kind of its trees
    features: str
    feature_size: int = 0
    feature_keys: list[str] = field(default_factory=list)  # of each image, in `Prepared.store`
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


@dataclass
class Prepared:
    arrays: Arrays
    about: Description
    store: Store | None = None  # where the features of photos are, shared between datasets
    evidence: dict[str, Evidence] = field(default_factory=dict)  # by the name of its source

    def _content(self) -> dict[str, np.ndarray]:
        """Every array, by its name in the file."""
        of_sources = {
            f"sources/{name}/{part}": array
            for name, evidence in self.evidence.items()
            for part, array in evidence._asdict().items()
        }
        return vars(self.arrays) | of_sources

    def save(self, path: Path) -> None:
        content = self._content() | {"about": pack(vars(self.about))}
        cache = self.store.folder.name if self.store else ""
        write_hdf5(path, content, format=FORMAT, cache=cache, hash=self.hash)

    @classmethod
    def load(cls, path: Path) -> "Prepared":
        with read_hdf5(path) as file, expecting("a prepared dataset", path):
            check_format(version := file.attrs.get("format"), FORMAT, path)
            arrays = {name: file[name][()] for name in file if name not in ("about", "sources")}
            evidence = {
                name: Evidence(**{part: group[part][()] for part in group})
                for name, group in file.get("sources", {}).items()
            }
            about, cache = unpack(file["about"][()]), file.attrs["cache"]
            if version < FORMAT:
                from nmtree.stored import upgrade_prepared

                evidence = upgrade_prepared(version, arrays, about)
            store = Store(path.parent.parent / "cache" / cache) if cache else None
            prepared = cls(Arrays(**arrays), Description(**about), store, evidence)
            prepared.hash = file.attrs["hash"]
        return prepared

    @cached_property
    def hash(self) -> str:
        """Of the content that a model can see, and not of where it came from."""
        about = self.about
        seen = about.symbols, about.splits, about.features, about.feature_keys
        arrays = [digest(name, a.tobytes()) for name, a in self._content().items() if a.size]
        return digest(seen, arrays, self.store and self.store.folder.name)

    @property
    def shared_size(self) -> int:
        return self.arrays.word_looks.shape[-1]

    def rows(self, *splits: str) -> np.ndarray:
        """The expressions of some splits."""
        numbers = [number for number, name in enumerate(self.about.splits) if name in splits]
        return np.flatnonzero(np.isin(self.arrays.split, numbers))

    def spelt(self, symbol: str, places: Any = slice(None)) -> np.ndarray:
        """The array of one of SYMBOLS, or some places of it, as text."""
        return np.array(self.about.symbols[symbol], object)[getattr(self.arrays, symbol)[places]]

    def tree(self, row: int) -> Tree:
        """An expression's tree, without the places of its words in the text."""
        first = self.arrays.node_count[:row].sum()
        nodes = slice(first, first + self.arrays.node_count[row])
        return Tree(
            words=self.spelt("word", nodes).tolist(),
            tags=self.spelt("tag", nodes).tolist(),
            dependencies=self.spelt("dependency", nodes).tolist(),
            parents=self.arrays.parent[nodes].tolist(),
            starts=[],
        )

    def has_pixels(self) -> np.ndarray:
        """For each image, whether its regions' features come from a picture."""
        counts = self.arrays.region_count
        if self.about.features != ONE_PASS:
            return np.full(len(counts), self.about.features != "layout")
        return (
            np.bincount(np.arange(len(counts)).repeat(counts), self.arrays.feature_row, len(counts))
            > 0
        )

    def summary(self) -> list[dict[str, Any]]:
        """The size of each split."""
        arrays, about, result, has_pixels = self.arrays, self.about, [], self.has_pixels()
        for split in about.splits:
            rows = self.rows(split)
            images = np.unique(arrays.image[rows])
            size = {
                "dataset": about.dataset,
                "regions": about.regions,
                "features": about.features,
                "split": split,
                "expressions": len(rows),
                "images": len({about.images[image] for image in images}),
                "photos": len({about.images[image] for image in images[has_pixels[images]]}),
                "words each": round(arrays.node_count[rows].mean(), 1),
                "regions each": round(arrays.region_count[images].mean(), 1),
            }
            result.append(size)
        return result

    def vocabularies(self) -> dict[str, list[str]]:
        """From the training split alone."""
        arrays, training = self.arrays, np.zeros(len(self.arrays.image), bool)
        training[self.rows("train")] = True
        images = np.isin(np.arange(len(arrays.region_count)), arrays.image[training])
        used = dict.fromkeys(SYMBOLS, training.repeat(arrays.node_count))
        used["category"] = images.repeat(arrays.region_count)
        found = {name: language.vocabulary(self.spelt(name, used[name])) for name in SYMBOLS}
        for name, more in (
            ("word", self.about.common_words),
            ("category", self.about.predicted_categories),
        ):
            found[name] = sorted({*found[name], *more})
        return found

    def examples(self, vocabularies: dict[str, list[str]], device: torch.device) -> Examples:
        """The dataset as a model with those vocabularies reads it."""
        symbols, arrays = self.about.symbols, self.arrays

        def ids(symbol: str) -> np.ndarray:
            return language.indices(symbols[symbol], vocabularies[symbol])[getattr(arrays, symbol)]

        named = language.indices(self.about.named_categories, vocabularies["category"])
        return Examples(
            region_count=arrays.region_count,
            first_object=arrays.first_object,
            location=arrays.location,
            category=ids("category"),
            features=self.features(device),
            image=arrays.image,
            node_count=arrays.node_count,
            target=arrays.target,
            object=arrays.object,
            choices=arrays.choices,
            word=ids("word"),
            tag=ids("tag"),
            dependency=ids("dependency"),
            parent=arrays.parent,
            role=arrays.role,
            rule=np.isin(symbols["dependency"], RULE_DEPENDENCIES)[arrays.dependency],
            feature_row=arrays.feature_row if arrays.feature_table.size else None,
            category_probabilities=self._probabilities(ids("category"), vocabularies["category"]),
            word_looks=arrays.word_looks,
            symbol=arrays.word,
            image_size=arrays.image_size,
            kind=np.array(self.about.kinds or [""] * len(arrays.image), object),
            spelling=self.spelt("word"),
            label=self.spelt("dependency"),
            named=named[arrays.named] if arrays.named.size else np.zeros_like(arrays.word),
            context=arrays.context,
            evidence=self.evidence,
        )

    def _probabilities(
        self, known: np.ndarray, names: list[str]
    ) -> Callable[[np.ndarray], np.ndarray] | None:
        table, rows = self.arrays.probability_table, self.arrays.probability_row
        if not (rows >= 0).any():
            return None
        one_hot = np.eye(len(names), dtype=np.float32)
        to_names = one_hot[language.indices(self.about.predicted_categories, names)]

        def of(regions: np.ndarray) -> np.ndarray:
            result, own = one_hot[known[regions]], rows[regions]
            result[own >= 0] = table[own[own >= 0]].astype(np.float32) @ to_names
            return result

        return of

    def features(self, device: torch.device) -> Callable[[np.ndarray], Tensor] | None:
        """A function from the numbers of regions to their visual features, on the device."""
        if self.arrays.feature_table.size:
            table, rows = upload(self.arrays.feature_table, device), self.arrays.feature_row
            return lambda regions: table.index_select(0, upload(rows[regions], device))
        store, keys = self.store, self.about.feature_keys
        if store is None or not any(keys):
            return None
        starts = offsets(self.arrays.region_count)
        room = torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" else _HOST_BYTES
        if 2 * starts[-1] * self.about.feature_size <= room:
            table = upload(np.concatenate(store.read([key for key in keys if key])), device)
            return lambda regions: table.index_select(0, upload(regions, device))

        def from_disk(regions: np.ndarray) -> Tensor:  # a batch holds whole images, in order
            images = np.unique(np.searchsorted(starts, regions, "right") - 1)
            return upload(np.concatenate(store.read([keys[image] for image in images])), device)

        return from_disk


def is_usable(path: Path) -> bool:
    """Whether a prepared file is there and whole, with the cached features that it refers to."""
    try:
        with read_hdf5(path) as file:
            cache = file.attrs["cache"]
            keys = unpack(file["about"][()])["feature_keys"] if cache else []
    except InputError:
        return False
    return not Store(path.parent.parent / "cache" / cache).missing(filter(None, keys))
