"""Whisper, whose decoder is steered. It takes no question: its prompt is its task tokens."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TASK_IDS, TO_LANGUAGE_CODE

from steerexp.core.digests import digest
from steerexp.core.errors import SteerexpError, listing
from steerexp.core.stored_names import register_stored_name
from steerexp.media import Modality
from steerexp.models.base import Decoded, Encoded, Features, Model, joined
from steerexp.models.onednn import EncoderAttention
from steerexp.models.spec import ModelSpec

_MULTILINGUAL_VOCAB_SIZE = 51865  # the English-only checkpoints have one token fewer


@register_stored_name("steerexp.models.whisper:Whisper")
class Whisper(Model):
    model_types = ("whisper",)
    transcribes = True

    def __init__(self, spec: ModelSpec, modality: Modality) -> None:
        super().__init__(spec, modality)
        self._is_multilingual = self.generation_config.is_multilingual
        stored_language, self._task = self._read_stored_prompt()
        self._language = spec.language or stored_language
        self.prompt_follows_media = self._is_multilingual and self._language is None
        if not self._is_multilingual and (spec.language or "en").lower() not in ("en", "english"):
            raise SteerexpError(f"model.language={spec.language}, but {spec.path} is English-only")

    @cached_property
    def generation_config(self) -> Any:
        """The checkpoint's, with any special token that it omits taken from the tokenizer."""
        config = super().generation_config
        stored, _ = transformers.PreTrainedConfig.get_config_dict(self.checkpoint.folder)
        if not (self.checkpoint.folder / "generation_config.json").exists():
            for name in "suppress_tokens", "begin_suppress_tokens":
                setattr(config, name, stored.get(name))
        if not hasattr(config, "is_multilingual"):
            config.is_multilingual = self.config.vocab_size >= _MULTILINGUAL_VOCAB_SIZE
        if config.is_multilingual and not hasattr(config, "lang_to_id"):
            tokens = (f"<|{code}|>" for code in LANGUAGES)
            vocabulary = self.tokenizer.get_vocab()
            config.lang_to_id = {
                token: vocabulary[token] for token in tokens if token in vocabulary
            }
        if config.is_multilingual and not hasattr(config, "task_to_id"):
            config.task_to_id = {task: self._get_token_id(f"<|{task}|>") for task in TASK_IDS}
        if not hasattr(config, "no_timestamps_token_id"):
            config.no_timestamps_token_id = self._get_token_id("<|notimestamps|>")
        return config

    def _get_token_id(self, token: str) -> int:
        if (token_id := self.tokenizer.get_vocab().get(token)) is None:
            raise SteerexpError(
                f"{self.spec.path} has no id for {token} in generation_config.json or its "
                "tokenizer: save the model and its processor together with save_pretrained"
            )
        return token_id

    def _read_stored_prompt(self) -> tuple[str | None, str]:
        """Return the language, if any, and the task that transformers' `generate` would use."""
        if not self._is_multilingual:
            return None, "transcribe"
        config = self.generation_config
        language, task = getattr(config, "language", None), getattr(config, "task", None)
        if language is None and task is None:
            forced = getattr(config, "forced_decoder_ids", None)
            forced_ids = dict(forced or getattr(self.config, "forced_decoder_ids", None) or ())
            names = {v: k for k, v in (config.lang_to_id | config.task_to_id).items()}
            language, task = names.get(forced_ids.get(1)), names.get(forced_ids.get(2))
        if task is not None and task not in config.task_to_id:
            raise SteerexpError(
                f"generation_config.json of {self.spec.path} has task={task}, "
                f"but the model's tasks are {listing(config.task_to_id)}"
            )
        return language, task or "transcribe"

    @cached_property
    def digest(self) -> str:
        """Under the base digest are transcriptions in `model.language`, or else in English."""
        parts: list[object] = ["detects the language"] * self.prompt_follows_media
        if self._task != "transcribe" or self._language != self.spec.language:
            parts.append((self._language, self._task))
        return digest(super().digest, *parts) if parts else super().digest

    @cached_property
    @torch.inference_mode()
    def max_no_speech_probability(self) -> float:
        """The higher of the model's probabilities of no speech on silence and on white noise."""
        noise = np.random.default_rng(0).normal(0, 0.05, 5 * self.sampling_rate).astype(np.float32)
        return max(self.encode(self.preprocess([clip])).no_speech for clip in (0 * noise, noise))

    @property
    def net_class(self) -> Any:
        return transformers.WhisperForConditionalGeneration

    @property
    def context_length(self) -> int:
        return self.config.max_target_positions

    @property
    def encoder_frames(self) -> int:
        return self.config.max_source_positions

    def preprocess(self, media: Sequence[Decoded]) -> Features:
        if len(media) != 1:
            raise SteerexpError(f"{self.spec.name} takes one clip at a time")
        inputs = self.processor.feature_extractor(
            media[0], sampling_rate=self.sampling_rate, return_tensors="pt"
        )
        return Features(np.empty(0, np.int64), dict(inputs))

    def encode(self, features: Features) -> Encoded:
        """Absent audio is an encoder output of zeros, which leaves the decoder's own prior."""
        if features.tensors:
            return self.encode_batch([features])[0]
        shape = self.encoder_frames, self.width
        return self.attend_to(torch.zeros(shape, dtype=self.dtype, device=self.device))

    def encode_batch(self, batch: Sequence[Features]) -> list[Encoded]:
        spectrograms = self.on_device(joined(batch))["input_features"]
        with EncoderAttention():
            frames = self.net.get_encoder()(spectrograms).last_hidden_state
        return list(map(self.attend_to, frames))

    def attend_to(self, frames: Tensor) -> Encoded:
        """The first token's pass projects the frames to keys and values, and hears the language."""
        start = torch.tensor([[self.generation_config.decoder_start_token_id]], device=self.device)
        output = self.decoder(start, encoder_hidden_states=frames[None], use_cache=True)
        layers = output.cache.cross_attention_cache.layers
        projected = [
            part.to(self.device) for layer in layers for part in (layer.keys, layer.values)
        ]
        encoded = Encoded(frames=frames)
        encoded.cross_attention = torch.cat(projected).unflatten(0, (self.depth, 2))
        (logits,) = self.logits(output.last_hidden_state[0])
        no_speech = self.generation_config.no_timestamps_token_id - 1
        encoded.no_speech = float(logits.softmax(0)[no_speech])
        if self.prompt_follows_media:
            languages = sorted(self.generation_config.lang_to_id.values())
            encoded.prompt_ids = self._task_ids(languages[int(logits[languages].argmax())])
        return encoded

    def prompt_ids(self, prompt: str, closing: str = "", num_media: int = 1) -> np.ndarray:
        """With `model.language` or the checkpoint's language, or else with English."""
        if not self._is_multilingual:
            return self._task_ids(None)
        name = (self._language or "en").lower().strip("<|>")
        token = f"<|{TO_LANGUAGE_CODE.get(name, name)}|>"
        if token not in self.generation_config.lang_to_id:
            raise SteerexpError(f"model.language={name} is none of Whisper's languages")
        return self._task_ids(self.generation_config.lang_to_id[token])

    def _task_ids(self, language: int | None) -> np.ndarray:
        tokens = self.generation_config
        task = [] if language is None else [language, tokens.task_to_id[self._task]]
        return np.array([tokens.decoder_start_token_id, *task, tokens.no_timestamps_token_id])

    def final_norm(self, hidden: Tensor) -> Tensor:
        return self.decoder.layer_norm(hidden)

    def suppressed_ids(self, step: int) -> list[int]:
        tokens = self.generation_config
        at_start = tokens.begin_suppress_tokens if step == 0 else None
        return [*(tokens.suppress_tokens or []), *(at_start or [])]

    def decoder_inputs(self, ids: Tensor, embeddings: Tensor, positions: Tensor) -> dict[str, Any]:
        # Any one frame turns cross-attention on; the engine attends to `Encoded.cross_attention`.
        inputs = super().decoder_inputs(ids, embeddings, positions)
        return inputs | {"encoder_hidden_states": embeddings[:, :1]}
