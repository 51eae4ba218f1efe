"""The config and the processor of each family whose decoder is a Qwen."""

from typing import Any

import transformers as hf

from scripts.random_models.parts import Shape, chat_template, train_tokenizer
from steerexp.models.qwen2_5_omni import OmniStillProcessor
from steerexp.models.qwen2_5_vl import StillImageProcessor
from steerexp.models.qwen3_vl import Qwen3StillProcessor

_VISION_MARKS = {
    "vision_start": "<|vision_start|>",
    "vision_end": "<|vision_end|>",
    "image": "<|image_pad|>",
    "video": "<|video_pad|>",
}
_PIXELS = {"shortest_edge": 3136, "longest_edge": 12845056}


def _tokenizer(marks: list[str], **roles: Any) -> Any:
    end, start, stop = "<|endoftext|>", "<|im_start|>", "<|im_end|>"
    return train_tokenizer([end, start, stop, *marks], pad_token=end, eos_token=stop, **roles)


def _template(slot: str) -> str:
    return chat_template(
        "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n<|im_start|>user\n",
        slot,
        "<|im_end|>\n<|im_start|>assistant\n",
    )


def _decoder_with_mrope(shape: Shape, tokenizer: Any) -> dict[str, Any]:
    pairs = shape.width // shape.heads // 2  # of channels that turn together, in a head
    sections = [pairs - 2 * (pairs * 3 // 8), pairs * 3 // 8, pairs * 3 // 8]
    # A small theta, so that even the slowest pair of a tiny head feels its position.
    rope = {"rope_type": "default", "rope_theta": 10.0, "mrope_section": sections}
    return shape.decoder(tokenizer) | {"rope_parameters": rope}


def _vision_tower(shape: Shape) -> dict[str, Any]:
    return {
        "depth": shape.tower_depth,
        "hidden_size": shape.tower_width,
        "intermediate_size": 4 * shape.tower_width,
        "num_heads": max(shape.tower_width // 64, 2),
        "out_hidden_size": shape.width,
        "initializer_range": shape.init,
    }


def _vision_parts() -> tuple[Any, str, dict[str, Any]]:
    """The tokenizer, the template and the config's token ids."""
    tokenizer = _tokenizer(list(_VISION_MARKS.values()))
    ids = {f"{role}_token_id": tokenizer.vocab[mark] for role, mark in _VISION_MARKS.items()}
    return tokenizer, _template("<|vision_start|><|image_pad|><|vision_end|>"), ids


def qwen2_5_vl(shape: Shape) -> tuple[Any, Any]:
    tokenizer, template, ids = _vision_parts()
    config = hf.Qwen2_5_VLConfig(
        text_config=_decoder_with_mrope(shape, tokenizer),
        vision_config=_vision_tower(shape) | {"fullatt_block_indexes": [shape.tower_depth - 1]},
        **ids,
    )
    images = hf.Qwen2VLImageProcessorPil(size=dict(_PIXELS))
    return config, StillImageProcessor(images, tokenizer, template)


def qwen3_vl(shape: Shape) -> tuple[Any, Any]:
    tokenizer, template, ids = _vision_parts()
    deepstack = {"deepstack_visual_indexes": list(range(shape.tower_depth))[-3:]}
    config = hf.Qwen3VLConfig(
        text_config=_decoder_with_mrope(shape, tokenizer)
        | {"head_dim": shape.width // shape.heads},
        vision_config=_vision_tower(shape) | deepstack,
        **ids,
    )
    images = hf.Qwen2VLImageProcessorPil(size=dict(_PIXELS), patch_size=16)
    return config, Qwen3StillProcessor(images, tokenizer, template)


def qwen2_5_omni(shape: Shape) -> tuple[Any, Any]:
    marks = {f"{kind}_token": f"<|{kind.upper()}|>" for kind in ("audio", "image", "video")}
    for kind in "audio", "vision":
        marks |= {f"{kind}_{end}_token": f"<|{kind}_{end}|>" for end in ("bos", "eos")}
    tokenizer = _tokenizer(list(marks.values()), extra_special_tokens=marks)
    ids = {role.removesuffix("_token"): tokenizer.vocab[mark] for role, mark in marks.items()}
    template = _template("{modality}").replace(
        "'{modality}'.format(modality=part['type'])",
        "('<|audio_bos|><|AUDIO|><|audio_eos|>' if part['type'] == 'audio' "
        "else '<|vision_bos|><|IMAGE|><|vision_eos|>')",
    )
    thinker = {
        "text_config": _decoder_with_mrope(shape, tokenizer),
        "vision_config": _vision_tower(shape) | {"fullatt_block_indexes": [shape.tower_depth - 1]},
        "audio_config": shape.audio_tower()
        | {"output_dim": shape.width, "initializer_range": shape.init},
        **{f"{kind}_token_index": ids[kind] for kind in ("audio", "image", "video")},
        "audio_start_token_id": ids["audio_bos"],
        "audio_end_token_id": ids["audio_eos"],
        "vision_start_token_id": ids["vision_bos"],
        "initializer_range": shape.init,
    }
    images = hf.Qwen2VLImageProcessorPil(size=dict(_PIXELS))
    sounds = hf.WhisperFeatureExtractor(feature_size=128)
    config = hf.Qwen2_5OmniConfig(thinker_config=thinker, enable_audio_output=False)
    return config, OmniStillProcessor(images, sounds, tokenizer, template)


def qwen2_audio(shape: Shape) -> tuple[Any, Any]:
    tokenizer = _tokenizer(["<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>"])
    processor = hf.Qwen2AudioProcessor(hf.WhisperFeatureExtractor(feature_size=128), tokenizer)
    config = hf.Qwen2AudioConfig(
        text_config={"model_type": "qwen2", **shape.decoder(tokenizer)},
        audio_config={"initializer_range": shape.init, **shape.audio_tower()},
        audio_token_index=processor.audio_token_id,
    )
    return config, processor


def audio_flamingo3(shape: Shape) -> tuple[Any, Any]:
    tokenizer, sounds = _tokenizer(["<sound>"]), hf.WhisperFeatureExtractor(feature_size=128)
    processor = hf.AudioFlamingo3Processor(sounds, tokenizer, _template("<sound>"))
    config = hf.AudioFlamingo3Config(
        text_config={"model_type": "qwen2", **shape.decoder(tokenizer)},
        audio_config={"initializer_range": shape.init, **shape.audio_tower()},
        audio_token_id=processor.audio_token_id,
    )
    return config, processor
