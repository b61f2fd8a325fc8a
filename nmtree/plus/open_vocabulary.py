"""OWL-ViT, a detector for any words. It reads a photo once, and a further text costs little."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.nn.functional import elu, normalize

from nmtree.data.records import Scene
from nmtree.vision.hub import hub_model, revision

if TYPE_CHECKING:  # a prepared file trains without its libraries
    from PIL import Image

    from nmtree.vision.encoders import Encoders

_BATCH = 64

type Vectors = Any  # (T, D), or a list of T rows


def _model(name: str) -> tuple[Any, Any]:
    model, processor = hub_model(name, "OwlViTForObjectDetection", "OwlViTProcessor", half=True)
    for head in (model.box_head, model.class_head):  # a box needs more digits than bfloat16 has
        head.float()
    return model, processor


@torch.inference_mode()
def _propose(name: str, image: "Image.Image") -> np.ndarray:
    """A row for each of the model's boxes, in half precision as cached; see `scored`."""
    from nmtree.plus.encoders import cut

    model, processor = _model(name)
    head, found = model.class_head, []
    for window, picture in cut(image):
        pixels = processor(images=picture, return_tensors="pt").pixel_values
        pixels = pixels.to(model.device, model.owlvit.vision_model.dtype)
        grid = model.image_embedder(pixels)[0].float()
        tokens = grid.flatten(0, 2)
        centre, size = model.box_predictor(tokens[None], grid)[0].chunk(2, dim=1)
        scale = elu(head.logit_scale(tokens)) + 1
        shift, vectors = scale * head.logit_shift(tokens), normalize(head.dense0(tokens))
        rows = torch.hstack([centre - size / 2, centre + size / 2, shift, scale, vectors])
        found.append(rows.half().cpu().numpy())
        in_pixels = found[-1][:, :4].clip(0, 1) * (picture.size * 2) + np.tile(window[:2], 2)
        found[-1][:, :4] = in_pixels / (image.size * 2)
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
    return normalize(torch.cat(vectors).float()).half().cpu().numpy()


def has_token(name: str, word: str) -> bool:
    """Whether the word was common enough in the detector's captions to be one token."""
    return len(_model(name)[1].tokenizer.tokenize(word)) == 1


def proposals(name: str, scenes: Sequence[Scene], encoders: "Encoders") -> Iterator[np.ndarray]:
    """The detector's rows for each photo."""
    store = encoders.stores.named("proposals", 1, revision(name))
    keys = encoders.each_photo(
        store, scenes, lambda image, _: _propose(name, image), with_boxes=False
    )
    return (store.read([key])[0] for key in keys)


def queries(name: str, texts: Sequence[str], encoders: "Encoders") -> dict[str, np.ndarray]:
    """The detector's vector (1, D) of each text."""
    store = encoders.stores.named("queries", 1, revision(name))
    return encoders.each_text(store, texts, partial(_embed_texts, name)).read_by_key(texts)


def scored(rows: np.ndarray, texts: Vectors) -> tuple[np.ndarray, np.ndarray]:
    """A photo's boxes (Q, 4) in fractions, and the log-odds (T, Q) that each is a text's thing."""
    boxes, shift, scale, vectors = np.split(rows.astype(np.float32), [4, 5, 6], axis=1)
    return boxes.clip(0, 1), np.vstack(texts) @ vectors.T * scale.T + shift.T
