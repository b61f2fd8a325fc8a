"""Settings. Their defaults are NMTree's paper, so whatever a profile changes is a departure."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from nmtree.errors import InputError, unknown


@dataclass(frozen=True)
class DataConfig:
    """How a dataset is prepared."""

    features: str = "res101"  # layout, pixels, siglip2, mattnet, res50, timm:NAME; see the docs
    photo_side: int = 600  # the shorter side of a photo entering the CNN
    vectors: str = "glove"  # glove, spacy, or the path of a GloVe file
    detector: str = "facebook/detr-resnet-50"  # a Hugging Face model, or a .json of detections
    detector_side: int = 800  # the same, for the detector
    segmenter: str = "facebook/sam-vit-base"  # empty for no masks
    image_text: str = "google/siglip-base-patch16-224"  # behind the features siglip
    region_encoder: str = "google/siglip2-base-patch16-224"  # behind the features siglip2
    tiles: int = 1  # from 2 on, it also reads the photo cut into this many tiles a side
    open_detector: str = "google/owlvit-base-patch32"  # a detector for any words
    searched_photos: int = 0  # training photos that get a method's evidence; 0 for all of them
    disjoint_images: bool = False  # train on no image that has an evaluation expression
    joint_training: bool = False  # RefCOCOg also learns from RefCOCO's and RefCOCO+'s photos
    all_photos: bool = True  # refuse to go on if some are missing
    scenes: int = 30_000  # of a generated dataset
    held_out_photos: int = 120  # training photos that a joint run validates on
    candidates: str = "auto"  # for a table: auto, table, detector, or the path of a COCO .json
    # With the features siglip2
    shared_size: int = 0  # describe words and regions in this many dimensions of its one space
    training_photos: int = 0  # learn from only so many photos; 0 for all


@dataclass(frozen=True)
class ModelConfig:
    word_size: int = 300  # of a word's learned embedding
    tag_size: int = 50  # of the part-of-speech tag, and of the dependency label
    hidden_size: int = 1024  # of an LSTM, in each direction
    attention_size: int = 1024  # the hidden layer of Eq. 7's fc
    dropout: float = 0.0  # the share of units that are zeroed in training
    temperature: float = 1.0  # of the Gumbel-Softmax
    neighbours: bool = True  # the 25 numbers about the nearest boxes of the same category
    standardize: bool = False  # visual features, by the training set's mean and deviation
    region_mlp: int = 0  # the width of two layers over the region features; 0 for none
    position_waves: int = 0  # frequencies of sine and cosine of the centre of a box, as features
    score_scale: float = 1.0  # a factor on Eq. 8 and 9
    label_noise: float = 0.0  # the share of categories replaced at random in training
    supervision: str = "weak"  # CMN's Eq. 20, or strong for its Eq. 19
    # What CMN's released code does, and its paper does not say
    term_weights: bool = False  # a learned weight on each of Eq. 1's three terms
    bounded_attention: bool = False  # one BiLSTM layer, and the logits fc(L2norm(fc(e) * h))
    frozen_words: bool = False  # the word vectors are not trained
    exact_comp: bool = False  # only in the files of older releases
    # NMTree+'s: see docs/nmtree_plus.md. The papers' models read none of these eight.
    phrases: bool = False  # parse as noun phrases; under it, Chain and CMN are NMTree+'s baselines
    counting: bool = True  # the Count module
    context_loss: float = 0.0  # the weight of the side loss
    pair_size: int = 32  # the width at which Comp reads two boxes
    appearance: str = "none"  # evidence: none; whole, at the root; phrases, for each phrase too
    # Crops, and corrected categories. DETR reads 640 pixels, and its boxes may overlap by IoU 0.5.
    closer_look: bool = False
    depth: bool = False  # Comp also reads which box stands lower, and whether the two are in line
    prior_phrases: float = 0.0  # after training, n phrases get this / n of the prior; 0 for all
    # As in `DataConfig`: the first dimensions of each word and each region, which are frozen.
    shared_size: int = 0

    @property
    def word_width(self) -> int:
        """Of a word's embedding: the frozen dimensions, and then the learned ones."""
        return self.shared_size + self.word_size

    @property
    def embedding_size(self) -> int:
        """E: a node's word, tag and dependency label, side by side (NMTree's Eq. 3)."""
        return self.word_width + 2 * self.tag_size


@dataclass(frozen=True)
class TrainConfig:
    epochs: int = 40  # passes over the training images
    max_steps: int = 0  # if set, it replaces `epochs`
    steps_per_epoch: int = 0  # if set, an epoch ends there, and so validation comes sooner
    images_per_step: int = 128  # each with all its expressions
    optimizer: str = "adam"  # or sgd
    momentum: float = 0.9  # Adam's first beta, or SGD's momentum
    weight_decay: float = 0.0  # of weight matrices; not of word vectors or biases
    learning_rate: float = 1e-3  # at the start, or at one_cycle's peak
    schedule: str = "step"  # times `decay` every `decay_epochs`; or one_cycle
    decay: float = 0.9  # the factor by which the rate falls
    decay_epochs: int = 10  # between two falls
    decay_steps: int = 0  # if set, it replaces `decay_epochs`
    clip_norm: float = 0.0  # of the whole gradient; 0 for no clipping
    clip_value: float = 0.0  # each number of the gradient is kept within plus or minus this
    loss_per_image: bool = False  # the sum of each image's mean loss, not the mean of all
    xavier: bool = False  # initialise by Glorot and Bengio's rule, as CMN does
    only_appearance: bool = False  # freeze everything else, and select by validation loss
    first_seed: int = 0  # of a study; its further seeds count on from it
    precision: str = "auto"  # bfloat16 on a GPU that has it, float32 elsewhere
    threads: int = 0  # 0 for all; a fixed number makes results independent of --jobs


class Settings(NamedTuple):
    data: DataConfig
    model: ModelConfig
    train: TrainConfig

    @classmethod
    def of(cls, values: dict[str, Any]) -> "Settings":
        def part(kind: Any) -> Any:
            return kind(**{name: values[name] for name in values.keys() & vars(kind)})

        return cls(part(DataConfig), part(ModelConfig), part(TrainConfig))


DEFAULTS = {**asdict(DataConfig()), **asdict(ModelConfig()), **asdict(TrainConfig())}
# What a checkpoint's inputs must be made with again, beside its features.
OF_THE_INPUTS = (
    "photo_side",
    "image_text",
    "region_encoder",
    "tiles",
    "open_detector",
    "shared_size",
)
# The settings that may name a file, by its suffix.
PATHS = {"vectors": (".txt", ".zip"), "detector": (".json",), "candidates": (".json",)}
# Settings that a table states in other words, or that change no figure.
NO_DEPARTURE = {
    "features", "threads", "all_photos", "scenes", "exact_comp", "appearance", "supervision",
    "candidates", "detector", "segmenter", "image_text", "region_encoder", "open_detector",
    "phrases", "disjoint_images",
}  # fmt: skip
ONE_PASS = "siglip2"  # the features that come from one pass over a photo
BY_SENTENCE = "matt_res", "matt_vgg"  # the authors' features, which differ for each expression
FROM_FILES = "mattnet", *BY_SENTENCE
NETWORKS = {
    "res18": "resnet18.a1_in1k",
    "res50": "resnet50.a1_in1k",
    "res101": "resnet101.a1_in1k",
    "vgg16": "vgg16.tv_in1k",
}
_CHOICES = {
    "supervision": ("weak", "strong"),
    "appearance": ("none", "whole", "phrases"),
    "optimizer": ("adam", "sgd"),
    "schedule": ("step", "one_cycle"),
    "precision": ("auto", "float32", "bfloat16"),
}
MOST_SHARED = 256
_LIMITS = {name: 4096 for name in DEFAULTS if name.endswith(("_size", "_mlp", "_waves"))}
_LIMITS["shared_size"] = MOST_SHARED
_FRACTIONS = {"dropout", "label_noise", "momentum"}


def is_cnn(features: str) -> bool:
    return features in NETWORKS or features.startswith(("timm:", "random:"))


def _checked(name: str, given: object, folder: Path) -> Any:
    """Whatever its type, it is read as text, as from a shell. YAML's 1e-3 arrives so too."""
    if name not in DEFAULTS:
        raise unknown("setting", name, DEFAULTS)
    kind, text = type(DEFAULTS[name]), str(given)
    try:
        value = {"true": True, "false": False}[text.strip().lower()] if kind is bool else kind(text)
    except (KeyError, ValueError) as error:
        raise InputError(f"cannot read {name} = {given!r} as of type {kind.__name__}.") from error
    if name in _CHOICES and value not in _CHOICES[name]:
        raise unknown(name, value, _CHOICES[name])
    if kind in (int, float):
        may_be_zero = not DEFAULTS[name] or name in ("epochs", "momentum")
        is_above = value >= 0 if may_be_zero else value > 0
        if not (is_above and value < (1 if name in _FRACTIONS else math.inf)):
            raise InputError(f"{name} = {value} is out of range.")
        if value > _LIMITS.get(name, value):
            raise InputError(f"{name} = {value} is past the limit of {_LIMITS[name]:,}.")
    if text.lower().endswith(PATHS.get(name, ())):
        return str(folder.absolute() / Path(text).expanduser())
    return value


def checked(values: dict[str, Any], where: object, folder: Path = Path()) -> dict[str, Any]:
    """Settings with their names, types and ranges checked. Their paths count from `folder`."""
    try:
        return {name: _checked(name, given, folder) for name, given in values.items()}
    except InputError as error:
        raise InputError(f"{where}: {error}") from error


def pairs_of(text: list[str] | str) -> dict[str, str]:
    """Of text such as "epochs=3; candidates=detector", or of a list of such items."""
    items = text if isinstance(text, list) else str(text).split(";")
    pairs = [str(item).partition("=") for item in items if str(item).strip()]
    return {name.strip(): value.strip() for name, _, value in pairs}


def parse_settings(given: dict[str, Any] | list[str] | str) -> dict[str, Any]:
    return checked(given if isinstance(given, dict) else pairs_of(given), "settings")


def overlaid(values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Whoever sets `epochs` means it, also where the recipe beneath counts in steps."""
    return values | ({"max_steps": 0} if "epochs" in changes else {}) | changes
