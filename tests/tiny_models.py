"""DETR, SAM, SigLIP and OWL-ViT with a few random weights, so that the tests download nothing."""

import sentencepiece
import torch
import transformers as hf

_LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def _siglip(folder):
    folder.mkdir()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the quick brown fox jumps over a lazy dog"]),
        model_prefix=str(folder / "letters"),
        model_type="char",
        minloglevel=2,
    )
    tokenizer = hf.SiglipTokenizer(str(folder / "letters.model"))
    layers = _LAYERS | {"intermediate_size": 16}
    tokens = {"vocab_size": 64, "bos_token_id": 1, "eos_token_id": 2}
    config = hf.SiglipConfig(
        text_config=layers | tokens, vision_config=layers | {"image_size": 16, "patch_size": 8}
    )
    images = hf.SiglipImageProcessor(size={"height": 16, "width": 16})
    return hf.SiglipModel(config), hf.SiglipProcessor(images, tokenizer)


def detr(sure=True):
    backbone = hf.ResNetConfig(
        embedding_size=4, hidden_sizes=[4] * 4, depths=[1] * 4, out_features=["stage4"]
    )
    sizes = {"layers": 1, "ffn_dim": 16, "attention_heads": 2}
    config = hf.DetrConfig(
        backbone_config=backbone,
        d_model=16,
        num_queries=6,
        id2label={0: "person", 1: "dog"},
        init_std=1.0,
        **{f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sizes.items()},
    )
    model = hf.DetrForObjectDetection(config)
    model.class_labels_classifier.weight.data.zero_()
    model.class_labels_classifier.bias.data = torch.tensor([0.0, 9 * sure, 9 * (not sure)])
    model.bbox_predictor.layers[-1].weight.data *= 0.03
    return model, hf.DetrImageProcessor()


def _sam():
    vision = _LAYERS | {"image_size": 64, "output_channels": 32, "num_pos_feats": 16}
    config = hf.SamConfig(
        vision_config=vision | {"global_attn_indexes": [0], "mlp_dim": 16},
        prompt_encoder_config={"hidden_size": 32, "image_size": 64},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 16, "num_attention_heads": 2},
    )
    images = hf.SamImageProcessor(size={"longest_edge": 64}, pad_size={"height": 64, "width": 64})
    return hf.SamModel(config), hf.SamProcessor(images)


def _owl(folder):
    folder.mkdir()
    letters = [letter + end for letter in "abcdefghijklmnopqrstuvwxyz" for end in ("", "</w>")]
    vocabulary = {
        token: n for n, token in enumerate(["!", *letters, "<|startoftext|>", "<|endoftext|>"])
    }
    tokenizer = hf.CLIPTokenizer(vocab=vocabulary, merges=[], pad_token="!")
    layers = _LAYERS | {"intermediate_size": 16}
    tokens = {"vocab_size": len(vocabulary), "bos_token_id": 53, "eos_token_id": 54}
    config = hf.OwlViTConfig(
        text_config=layers | tokens,
        vision_config=layers | {"image_size": 32, "patch_size": 8},
        projection_dim=16,
    )
    model = hf.OwlViTForObjectDetection(config)
    for head in (model.box_head, model.class_head):
        for weights in head.parameters():
            weights.data.normal_(0, 0.1)
    images = hf.OwlViTImageProcessor(size={"height": 32, "width": 32})
    return model, hf.OwlViTProcessor(images, tokenizer)


def save(parts, folder):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def write_all(folder):
    torch.manual_seed(0)
    models = {"image_text": _siglip(folder / "image_text"), "detector": detr(), "segmenter": _sam()}
    models["open_detector"] = _owl(folder / "open_detector")
    names = {name: save(parts, folder / name) for name, parts in models.items()}
    return names | {"region_encoder": names["image_text"]}
