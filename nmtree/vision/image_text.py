"""A frozen image-text model such as SigLIP, and texts in its space."""

import functools
from collections.abc import Iterable
from itertools import batched
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import normalize

from nmtree.config import DataConfig
from nmtree.errors import InputError
from nmtree.vision.hub import hub_file, hub_model

_BATCH = 8  # more would not stay in a CPU's cache


def load(name: str, half: bool = False) -> tuple[Any, Any]:
    """The model, and its processor of pictures."""
    model, processor = hub_model(name, "AutoModel", "AutoImageProcessor", half)
    if not hasattr(model, "get_image_features"):
        raise InputError(f"{name} is a {type(model).__name__}, not an image-text model.")
    return model, processor


@functools.cache
def _splitter(name: str) -> Any:
    """SentencePiece loads SigLIP 2's 256,000 tokens in a twentieth of the time that JSON takes."""
    from sentencepiece import SentencePieceProcessor

    return SentencePieceProcessor(str(hub_file(name, "tokenizer.model")))


def _unit_vectors(outputs: Iterable) -> np.ndarray:
    """In half precision, as they are cached."""
    vectors = torch.cat([output.pooler_output for output in outputs])
    return normalize(vectors.float()).half().cpu().numpy()


def embed_texts(name: str, texts: list[str], half: bool = False) -> np.ndarray:
    """Unit vectors (T, D). SigLIP was trained on texts padded to full length, and needs it."""
    model, _ = load(name, half)
    length = model.config.text_config.max_position_embeddings
    if name == DataConfig.region_encoder:
        splitter = _splitter(name)
        ending = [splitter.eos_id()] + [splitter.pad_id()] * length
        ids = [(own[: length - 1] + ending)[:length] for own in splitter.encode(texts)]
    else:
        _, tokenizer = hub_model(name, "AutoModel", "AutoTokenizer", half)
        ids = tokenizer(texts, padding="max_length", max_length=length, truncation=True).input_ids
    parts = torch.tensor(ids, device=model.device).split(_BATCH)
    return _unit_vectors(map(model.get_text_features, parts))


def embed_crops(name: str, image: Image.Image, boxes: np.ndarray) -> np.ndarray:
    """Unit vectors (K, D), one for each box's crop."""
    model, processor = load(name)
    starts = np.floor(boxes[:, :2]).clip(0, np.subtract(image.size, 1))
    touched = np.c_[starts, np.ceil(boxes[:, 2:]).clip(starts + 1, image.size)]  # at least a pixel
    parts = batched(map(image.crop, touched), _BATCH)
    inputs = (processor(list(part), return_tensors="pt").to(model.device) for part in parts)
    return _unit_vectors(model.get_image_features(**each) for each in inputs)
