"""A frozen image-text model such as SigLIP, and texts in its space."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize

from nmtree.errors import InputError
from nmtree.vision.hub import hub_model

_BATCH = 32


def load(name: str, half: bool = False) -> tuple[Any, Any]:
    model, processor = hub_model(name, "AutoModel", "AutoProcessor", half)
    if not hasattr(model, "get_image_features"):
        raise InputError(f"{name} is a {type(model).__name__}, not an image-text model.")
    return model, processor


@torch.inference_mode()
def embed_texts(name: str, texts: Sequence[str], half: bool = False) -> np.ndarray:
    """Unit vectors (T, D). SigLIP was trained on texts padded to full length, and needs it."""
    model, processor = load(name, half)
    length = model.config.text_config.max_position_embeddings
    vectors = []
    for part in batched(texts, _BATCH):
        ids = processor.tokenizer(
            list(part), padding="max_length", max_length=length, truncation=True
        ).input_ids
        output = model.get_text_features(input_ids=torch.tensor(ids, device=model.device))
        vectors.append(output.pooler_output.float())
    return normalize(torch.cat(vectors), dim=1).half().cpu().numpy()
