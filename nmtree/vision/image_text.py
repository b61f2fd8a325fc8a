"""A frozen image-text model such as SigLIP, and texts in its space."""

import functools
from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import normalize

from nmtree.errors import InputError
from nmtree.vision.hub import hub_file, hub_model, hub_processor, revision

_SIGLIP2 = "google/siglip2-base-patch16-224"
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

    return SentencePieceProcessor(str(hub_file(name, "tokenizer.model", revision(name))))


def _token_ids(name: str, texts: list[str], length: int) -> list[list[int]]:
    if name == _SIGLIP2:
        splitter = _splitter(name)
        ended = [[*ids[: length - 1], splitter.eos_id()] for ids in splitter.encode(texts)]
        return [ids + [splitter.pad_id()] * (length - len(ids)) for ids in ended]
    tokenizer = hub_processor(name, "AutoTokenizer")
    return tokenizer(texts, padding="max_length", max_length=length, truncation=True).input_ids


@torch.inference_mode()
def embed_texts(name: str, texts: Sequence[str], half: bool = False) -> np.ndarray:
    """Unit vectors (T, D). SigLIP was trained on texts padded to full length, and needs it."""
    model, _ = load(name, half)
    length = model.config.text_config.max_position_embeddings
    vectors = []
    for part in batched(texts, _BATCH):
        ids = _token_ids(name, list(part), length)
        output = model.get_text_features(input_ids=torch.tensor(ids, device=model.device))
        vectors.append(output.pooler_output.float())
    return normalize(torch.cat(vectors), dim=1).half().cpu().numpy()


def _crop(image: Image.Image, box: np.ndarray) -> Image.Image:
    """The pixels that a box touches, at least one."""
    x1, y1 = np.floor(box[:2]).clip(0, [image.width - 1, image.height - 1]).astype(int)
    x2, y2 = np.ceil(box[2:]).clip([x1 + 1, y1 + 1], image.size).astype(int)
    return image.crop((x1, y1, x2, y2))


@torch.inference_mode()
def embed_crops(name: str, image: Image.Image, boxes: np.ndarray) -> np.ndarray:
    """Unit vectors (K, D), in half precision as they are cached."""
    model, processor = load(name)
    vectors = []
    for part in batched(boxes, _BATCH):
        crops = [_crop(image, box) for box in part]
        inputs = processor(images=crops, return_tensors="pt").to(model.device)
        vectors.append(model.get_image_features(**inputs).pooler_output)
    return normalize(torch.cat(vectors), dim=1).half().cpu().numpy()
