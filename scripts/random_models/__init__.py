"""Checkpoints with random weights, in each family's real transformers classes.

The tests make them tiny, and the benchmark gives them the papers' proportions.
"""

from pathlib import Path
from typing import Any

import torch
import transformers as hf
from transformers.utils import is_timm_available

from scripts.random_models import families, qwen
from scripts.random_models.parts import Shape
from scripts.random_models.qwen_vl import save_qwen_vl
from steerexp.models.gemma import NoVisionConfig

__all__ = ["Shape", "build_random_model", "save_random_model"]


def save_random_model(
    family: str, folder: Path, shape: Shape, dtype: str = "float32", seed: int = 0
) -> Path:
    """Write a checkpoint that loads as a user's would."""
    torch.manual_seed(seed)
    if family == "qwen_vl":
        return save_qwen_vl(folder, shape, getattr(torch, dtype))
    net, processor = build_random_model(family, shape, dtype)
    net.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def build_random_model(family: str, shape: Shape, dtype: str) -> tuple[Any, Any]:
    """Return a transformers model on the default device, and its processor."""
    config, processor = getattr(qwen if hasattr(qwen, family) else families, family)(shape)
    if family == "whisper":
        net = hf.WhisperForConditionalGeneration(config)
        net.generation_config = hf.GenerationConfig(
            **(net.generation_config.to_diff_dict() | families.whisper_tokens(config))
            | {"_from_model_config": False}
        )
    elif family == "gemma":
        real_tower = config.vision_config
        if not is_timm_available():  # the checkpoint is then for audio alone
            config.vision_config = NoVisionConfig(
                vocab_offset=real_tower.vocab_offset, vocab_size=real_tower.vocab_size
            )
        net = hf.AutoModelForMultimodalLM.from_config(config, dtype=dtype)
        for block in net.get_decoder().layers:  # at 0, this would shut off the per-layer inputs
            torch.nn.init.ones_(block.altup.correct_output_scale)
        net.config.vision_config = real_tower
    elif family == "audio_flamingo3":
        net = hf.AutoModelForSeq2SeqLM.from_config(config, dtype=dtype)
    else:
        net = hf.AutoModelForMultimodalLM.from_config(config, dtype=dtype)
    if family == "gemma3":  # it starts at 0, which would hide the image
        torch.nn.init.normal_(net.model.multi_modal_projector.mm_input_projection_weight, std=0.3)
    return net, processor
