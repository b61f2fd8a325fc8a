"""OWL-ViT, a detector for any words. It reads a photo once, and a further text costs little."""

from collections.abc import Sequence
from itertools import batched
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.nn.functional import elu, normalize

from nmtree.data.records import Scene
from nmtree.store import Store
from nmtree.vision.hub import hub_model, revision

if TYPE_CHECKING:  # a prepared file trains without its libraries
    from PIL import Image

    from nmtree.vision.encoders import Encoders

_BATCH = 64


def _model(name: str) -> tuple[Any, Any]:
    model, processor = hub_model(name, "OwlViTForObjectDetection", "OwlViTProcessor", half=True)
    for head in (model.box_head, model.class_head):  # a box needs more digits than bfloat16 has
        head.float()
    return model, processor


@torch.inference_mode()
def _propose(name: str, image: "Image.Image") -> np.ndarray:
    """A row for each of the model's boxes, in half precision as cached; see `scored`."""
    model, processor = _model(name)
    pixels = processor(images=image, return_tensors="pt").pixel_values
    grid = model.image_embedder(pixels.to(model.device, model.owlvit.vision_model.dtype))[0].float()
    tokens, head = grid.flatten(1, 2), model.class_head
    centre, size = model.box_predictor(tokens, grid)[0].chunk(2, dim=1)
    scale = elu(head.logit_scale(tokens[0])) + 1
    shift, vectors = scale * head.logit_shift(tokens[0]), normalize(head.dense0(tokens[0]), dim=1)
    rows = torch.cat([centre - size / 2, centre + size / 2, shift, scale, vectors], dim=1)
    return rows.half().cpu().numpy()


def _propose_in_windows(name: str, image: "Image.Image") -> np.ndarray:
    from nmtree.plus import panorama

    found = []
    for window, picture in panorama.cut(image):
        rows = _propose(name, picture)
        in_pixels = rows[:, :4].clip(0, 1) * (picture.size * 2) + np.tile(window[:2], 2)
        rows[:, :4] = in_pixels / (image.size * 2)
        found.append(rows)
    return np.concatenate(found)


@torch.inference_mode()
def _embed_texts(name: str, texts: Sequence[str]) -> np.ndarray:
    """Unit vectors (T, D)."""
    model, processor = _model(name)
    length, vectors = model.config.text_config.max_position_embeddings, []
    for part in batched(texts, _BATCH):
        tokens = processor.tokenizer(
            list(part), padding=True, max_length=length, truncation=True, return_tensors="pt"
        )
        vectors.append(model.owlvit.get_text_features(**tokens.to(model.device)).pooler_output)
    return normalize(torch.cat(vectors).float(), dim=1).half().cpu().numpy()


def has_token(name: str, word: str) -> bool:
    """Whether the word was common enough in the detector's captions to be one token."""
    return len(_model(name)[1].tokenizer.tokenize(word)) == 1


def proposals(name: str, scenes: Sequence[Scene], encoders: "Encoders") -> tuple[Store, list[str]]:
    """The store of the detector's boxes, and each scene's key in it."""
    store = encoders.stores.named("proposals", 1, revision(name))
    keys = encoders.each_photo(
        store, scenes, lambda i, _: _propose_in_windows(name, i), with_boxes=False
    )
    return store, keys


def queries(name: str, texts: Sequence[str], encoders: "Encoders") -> Store:
    """The store of the detector's text vectors, with those of `texts` in it."""
    store = encoders.stores.named("queries", 1, revision(name))
    return encoders.each_text(store, texts, lambda part: _embed_texts(name, part))


def scored(rows: np.ndarray, texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A photo's boxes (Q, 4) in fractions, and the log-odds (T, Q) that each is a text's thing."""
    boxes, shift, scale, vectors = np.split(rows.astype(np.float32), [4, 5, 6], axis=1)
    return boxes.clip(0, 1), texts.astype(np.float32) @ vectors.T * scale.T + shift.T
