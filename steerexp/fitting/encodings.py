"""Encoder outputs on disk, so that fitting encodes each medium once and holds none in memory."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from cachetools import LRUCache

from steerexp.directions import storage
from steerexp.engine.encoder_cache import EncoderCache, MediaInput, MediaViews
from steerexp.engine.jobs import Request
from steerexp.media import Medium
from steerexp.models.base import Encoded, Features, Model
from steerexp.steering.plans import REAL

FORMAT_VERSION = 1
_TENSORS, _ARRAYS = ("embeddings", "deepstack", "frames"), ("positions", "prompt_ids")


class _TaskTokenInput(MediaInput):
    def tokenize_prompt(self, prompt: str, real: MediaInput) -> np.ndarray:
        """Whisper takes no question, so an exercise may spell out its task tokens instead."""
        if prompt and self.model.transcribes:
            return np.array(self.model.tokenizer.encode(prompt, add_special_tokens=False))
        return super().tokenize_prompt(prompt, real)


class Encodings(EncoderCache):
    """For requests on the real view of one medium, which has been through `prepare`."""

    def __init__(self, model: Model, cache_dir: Path) -> None:
        super().__init__(model)
        self._folder = cache_dir / "encodings" / model.digest
        self._features = LRUCache[str, Features](1 << 14)  # by medium; without their tensors

    def prepare(self, medium: Medium) -> None:
        """Apart from `prepare_views`, since the engine calls that while it uses the model."""
        if self._features.get(medium.digest):
            return
        features = self._preprocess([self.model.read(medium)], (medium,))
        if not storage.read(self._file(features)):
            self._encode_and_store(features)
        self._features[medium.digest] = features.without_tensors()

    def source(self, medium: Medium) -> MediaInput:
        load = partial(self._load_encoding, medium)
        return _TaskTokenInput(self.model, self._features[medium.digest], encode=load)

    def prepare_views(self, requests: list[Request]) -> dict[Request, MediaViews]:
        source = self.source(*requests[0].media)
        return {request: {REAL: source} for request in requests}

    def _encode_and_store(self, features: Features) -> Encoded:
        """Cross-attention's keys and values are too large to store."""
        encoded = self.model.encode(features)
        parts = {name: getattr(encoded, name) for name in (*_TENSORS, *_ARRAYS)}
        tensors = {
            k: torch.as_tensor(v).cpu().contiguous() for k, v in parts.items() if v is not None
        }
        self.model.check_loaded_weights()
        storage.write(self._file(features), tensors, FORMAT_VERSION)
        return encoded

    def _load_encoding(self, medium: Medium, features: Features) -> Encoded:
        """Encode `medium` again if its file was deleted or damaged after `prepare`."""
        if not (stored := storage.read(self._file(features))):
            return self._encode_and_store(self._preprocess([self.model.read(medium)], (medium,)))
        device = self.model.device
        fields = {k: v.numpy() if k in _ARRAYS else v.to(device) for k, v in stored.items()}
        encoded = Encoded(**fields)  # type: ignore[arg-type]
        return encoded if encoded.frames is None else self.model.attend_to(encoded.frames)

    def _file(self, features: Features) -> Path:
        return self._folder / f"{features.digest}.safetensors"
