"""Qwen-VL in its original layout, which no transformers class writes."""

import base64
import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers.convert_slow_tokenizer import bytes_to_unicode

from scripts.random_models.parts import Shape, train_tokenizer

_BEFORE_IMG = 214  # control tokens


def save_qwen_vl(folder: Path, shape: Shape, dtype: torch.dtype) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    vocabulary = train_tokenizer([]).get_vocab()
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    lines = (
        b"%s %d\n" % (base64.b64encode(bytes(map(byte_of.__getitem__, token))), vocabulary[token])
        for token in sorted(vocabulary, key=vocabulary.get)
    )
    (folder / "qwen.tiktoken").write_bytes(b"".join(lines))

    end, image_start = len(vocabulary), len(vocabulary) + _BEFORE_IMG
    width = max(shape.width, 256)  # the resampler has a head for every 128 channels
    config = {
        "model_type": "qwen",
        "auto_map": {"AutoConfig": "configuration_qwen.QWenConfig"},
        "vocab_size": shape.vocab or image_start + 3,
        "hidden_size": width,
        "intermediate_size": 2 * shape.mlp,
        "num_hidden_layers": shape.depth,
        "num_attention_heads": shape.heads,
        "layer_norm_epsilon": 1e-6,
        "rotary_emb_base": 10000,
        "seq_length": 2048,
        "visual": {
            "image_size": shape.image_side,
            "patch_size": 14,
            "width": shape.tower_width,
            "layers": shape.tower_depth,
            "heads": max(shape.tower_width // 64, 2),
            "mlp_ratio": 4.9231,
            "n_queries": (shape.image_side // 28) ** 2,
            "output_dim": width,
            "image_start_id": image_start,
        },
    }
    generation = {"chat_format": "chatml", "eos_token_id": end, "do_sample": True, "top_p": 0.3}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text(json.dumps(generation))

    spread = shape.init * (shape.width / width) ** 0.5
    weights = {name: spread * torch.randn(size) for name, size in _sizes(config).items()}
    for name, weight in weights.items():
        weight += ".ln_" in name and name.endswith("weight")  # a norm's gain lies around 1
    save_file({name: w.to(dtype) for name, w in weights.items()}, folder / "model.safetensors")
    return folder


def _sizes(config: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    visual, sizes = config["visual"], {}
    width, mlp, eye = config["hidden_size"], config["intermediate_size"] // 2, visual["width"]
    eye_mlp = int(eye * visual["mlp_ratio"])

    def add(prefix: str, biased: bool, modules: dict[str, tuple[int, ...]]) -> None:
        for name, size in modules.items():
            sizes[f"{prefix}{name}.weight"] = size
            if biased:
                sizes[f"{prefix}{name}.bias"] = size[:1]

    table = config["vocab_size"], width
    add("", False, {"lm_head": table, "transformer.wte": table, "transformer.ln_f": (width,)})
    for layer in range(config["num_hidden_layers"]):
        block = f"transformer.h.{layer}."
        add(block, False, {"ln_1": (width,), "ln_2": (width,), "attn.c_proj": (width, width)})
        add(block, True, {"attn.c_attn": (3 * width, width)})
        add(f"{block}mlp.", False, {"w1": (mlp, width), "w2": (mlp, width), "c_proj": (width, mlp)})

    tower, pool = "transformer.visual.", "transformer.visual.attn_pool."
    add(tower, False, {"conv1": (eye, 3, 14, 14), "attn_pool.kv_proj": (width, eye)})
    add(tower, True, {"ln_pre": (eye,), "ln_post": (width,)})
    add(pool, True, {"ln_q": (width,), "ln_kv": (width,), "attn.out_proj": (width, width)})
    for layer in range(visual["layers"]):
        block = f"{tower}transformer.resblocks.{layer}."
        add(block, True, {"ln_1": (eye,), "ln_2": (eye,)})
        add(block, True, {"attn.in_proj": (3 * eye, eye), "attn.out_proj": (eye, eye)})
        add(block, True, {"mlp.c_fc": (eye_mlp, eye), "mlp.c_proj": (eye, eye_mlp)})
    return sizes | {
        f"{tower}positional_embedding": (256, eye),
        f"{tower}proj": (width, width),
        f"{pool}query": (visual["n_queries"], width),
        f"{pool}pos_embed": (visual["n_queries"], width),
        f"{pool}attn.in_proj_weight": (3 * width, width),
        f"{pool}attn.in_proj_bias": (3 * width,),
    }
