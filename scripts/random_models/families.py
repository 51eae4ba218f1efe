"""The config and the processor of SmolVLM, LLaVA, Gemma and Whisper."""

from typing import Any

import transformers as hf

from scripts.random_models.parts import Shape, chat_template, train_tokenizer

_GEMMA_MARKS = {
    "boi_token": "<start_of_image>",
    "boa_token": "<start_of_audio>",
    "eoi_token": "<end_of_image>",  # Gemma 3n's vision embedder's tokens start here
    "image_token": "<image_soft_token>",
    "eoa_token": "<end_of_audio>",  # and its audio embedder's here
    "audio_token": "<audio_soft_token>",
}


def smolvlm(shape: Shape) -> tuple[Any, Any]:
    marks = ["<fake_token_around_image>", "<global-img>", "<image>", "<end_of_utterance>"]
    tokenizer = train_tokenizer(
        ["<pad>", "<|im_start|>", *marks], pad_token="<pad>", eos_token="<end_of_utterance>"
    )
    side = {"longest_edge": shape.image_side}
    processor = hf.Idefics3Processor(
        hf.Idefics3ImageProcessorPil(size=side, max_image_size=side),
        tokenizer,
        image_seq_len=(shape.image_side // 28) ** 2,
        chat_template=chat_template(
            "<|im_start|>User:", "<image>", "<end_of_utterance>\nAssistant:"
        ),
    )
    config = hf.Idefics3Config(
        text_config={"model_type": "llama", **shape.decoder(tokenizer)},
        vision_config=shape.vision_tower(),
        image_token_id=processor.image_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return config, processor


def llava(shape: Shape) -> tuple[Any, Any]:
    roles: dict[str, Any] = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    tokenizer = train_tokenizer([*roles.values(), "<image>"], spaces=True, **roles)
    side = shape.image_side
    processor = hf.LlavaProcessor(
        hf.CLIPImageProcessorPil(size={"shortest_edge": side}, crop_size=side),
        tokenizer,
        patch_size=14,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=chat_template("USER: ", "<image>\n", " ASSISTANT:"),
    )
    config = hf.LlavaConfig(
        text_config={"model_type": "llama", **shape.decoder(tokenizer)},
        vision_config={"model_type": "clip_vision_model", **shape.vision_tower()},
        image_token_index=processor.image_token_id,
    )
    return config, processor


def gemma3(shape: Shape) -> tuple[Any, Any]:
    marks = {role: _GEMMA_MARKS[role] for role in ("boi_token", "eoi_token", "image_token")}
    tokenizer, num_tokens = _gemma_tokenizer(marks), (shape.image_side // 14) ** 2
    processor = hf.Gemma3Processor(
        hf.Gemma3ImageProcessorPil(size=dict.fromkeys(("height", "width"), shape.image_side)),
        tokenizer,
        _gemma_template("<start_of_image>"),
        num_tokens,
    )
    config = hf.Gemma3Config(
        text_config=_gemma_decoder(shape, tokenizer),
        vision_config=shape.vision_tower(),
        mm_tokens_per_image=num_tokens,
        initializer_range=shape.init,
        tie_word_embeddings=False,
        **{f"{role}_index": tokenizer.vocab[mark] for role, mark in marks.items()},
    )
    return config, processor


def _gemma_tokenizer(marks: dict[str, str]) -> Any:
    roles: dict[str, Any] = {"pad_token": "<pad>", "eos_token": "<eos>", "bos_token": "<bos>"}
    return train_tokenizer(
        [*roles.values(), "<start_of_turn>", "<end_of_turn>"],
        last=tuple(marks.values()),
        extra_special_tokens=marks,
        **roles,
    )


def _gemma_template(slot: str) -> str:
    before, after = "<bos><start_of_turn>user\n", "<end_of_turn>\n<start_of_turn>model\n"
    return chat_template(before, slot, after, text="part['text'] | trim")


def _gemma_decoder(shape: Shape, tokenizer: Any) -> dict[str, Any]:
    period = min(5, shape.depth // 3)
    return shape.decoder(tokenizer) | {
        "head_dim": shape.width // shape.heads,
        "sliding_window": shape.window,
        "layer_types": [
            "sliding_attention" if (layer + 1) % period else "full_attention"
            for layer in range(shape.depth)
        ],
        "tie_word_embeddings": False,  # tied and random, it would echo its input for ever
    }


def gemma(shape: Shape) -> tuple[Any, Any]:
    tokenizer = _gemma_tokenizer(_GEMMA_MARKS)
    ids = {f"{role}_id": tokenizer.vocab[mark] for role, mark in _GEMMA_MARKS.items()}
    processor = hf.Gemma3nProcessor(
        hf.Gemma3nAudioFeatureExtractor(),
        hf.SiglipImageProcessorPil(size={"height": 256, "width": 256}, do_normalize=False),
        tokenizer,
        chat_template=_gemma_template("<{modality}_soft_token>"),
    )
    decoder = _gemma_decoder(shape, tokenizer)
    config = hf.Gemma3nConfig(
        text_config=decoder
        | {
            "num_kv_shared_layers": shape.depth * 3 // 7,
            "vocab_size_per_layer_input": ids["eoi_token_id"],
            "hidden_size_per_layer_input": shape.width // 8,
            "laurel_rank": max(shape.width // 32, 4),
        },
        vision_config={
            "model_args": {"channel_multiplier": 0.05},  # a thin MobileNet-V5
            "vocab_offset": ids["eoi_token_id"],
            "vocab_size": 2,
        },
        audio_config={
            "hidden_size": shape.tower_width,
            "conf_num_hidden_layers": shape.tower_depth,
            "conf_num_attention_heads": 2,
            "sscp_conv_channel_size": [8, 4],
            "vocab_offset": ids["eoa_token_id"],
            "vocab_size": decoder["vocab_size"] - ids["eoa_token_id"],
        },
        initializer_range=shape.init,
        tie_word_embeddings=False,
        **ids,
    )
    return config, processor


def whisper(shape: Shape) -> tuple[Any, Any]:
    marks = ("<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>")
    end = "<|endoftext|>"
    trained = train_tokenizer([], last=(end, *marks), pad_token=end, eos_token=end)
    tokenizer = hf.WhisperTokenizer(tokenizer_object=trained.backend_tokenizer, pad_token=end)
    end_id, start_id = tokenizer.convert_tokens_to_ids([end, marks[0]])
    config = hf.WhisperConfig(
        **(shape.audio_tower() | {"d_model": shape.width}),
        vocab_size=len(tokenizer),
        decoder_layers=shape.depth,
        decoder_attention_heads=shape.heads,
        decoder_ffn_dim=shape.mlp,
        init_std=shape.init,
        decoder_start_token_id=start_id,
        pad_token_id=end_id,
        bos_token_id=end_id,
        eos_token_id=end_id,
        begin_suppress_tokens=None,
        tie_word_embeddings=False,
    )
    return config, hf.WhisperProcessor(hf.WhisperFeatureExtractor(), tokenizer)


def whisper_tokens(config: Any) -> dict[str, Any]:
    start = config.decoder_start_token_id
    return {
        "is_multilingual": True,
        "lang_to_id": {"<|en|>": start + 1},
        "task_to_id": {"transcribe": start + 2},
        "no_timestamps_token_id": start + 3,
        "suppress_tokens": [*range(0, start - 1, 3), start, start + 1, start + 2, start + 3],
        "begin_suppress_tokens": [*range(1, start - 1, 3), config.eos_token_id],
    }
