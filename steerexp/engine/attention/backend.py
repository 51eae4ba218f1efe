"""The interface between the model runner and an attention backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from steerexp.core.errors import SteerexpError
from steerexp.engine.kv_cache import KVCache, get_layer_devices
from steerexp.engine.model_inputs import Uploader
from steerexp.models.base import Model

# Maps scores [num_rows, num_keys, num_heads] and `tokens=`, the token of each row, to new scores.
ScoreChange = Callable[..., Tensor]


@dataclass
class AttentionMetadata:
    """Host-side description of one forward pass over the concatenated tokens of some spans."""

    slot_table: np.ndarray  # [num_spans, max_length] the slot of each position; stale past a stop
    encoder_slot_table: np.ndarray  # [num_spans, num_encoder_frames]
    starts: np.ndarray  # [num_spans] the first position of each span in its sequence
    stops: np.ndarray  # [num_spans]
    # [num_tokens] the last position that each token attends to, if that can be past its own
    bidirectional_ends: np.ndarray | None = None
    score_edit_tokens: np.ndarray | None = None  # indices of the tokens whose scores may be edited
    is_media: np.ndarray | None = None  # like `slot_table`; set if self-attention scores are edited

    @cached_property
    def span_indices(self) -> np.ndarray:
        """[num_tokens] the span of each token."""
        return np.arange(len(self.stops)).repeat(self.stops - self.starts)

    @cached_property
    def token_offsets(self) -> np.ndarray:
        """[num_spans + 1] the index of each span's first token, and then `num_tokens`."""
        return np.append(0, (self.stops - self.starts).cumsum())

    @cached_property
    def positions(self) -> np.ndarray:
        """[num_tokens]"""
        shifts = self.starts - self.token_offsets[:-1]
        return np.arange(len(self.span_indices)) + shifts[self.span_indices]

    @property
    def last_visible(self) -> np.ndarray:
        """[num_tokens] the last position that each token attends to."""
        return self.positions if self.bidirectional_ends is None else self.bidirectional_ends

    @cached_property
    def slots(self) -> np.ndarray:
        """[num_tokens]"""
        return self.slot_table[self.span_indices, self.positions]


class BatchAttention(ABC):
    """The attention of one forward pass. Every decoder layer calls `attend`."""

    def __init__(
        self, backend: "AttentionBackend", metadata: AttentionMetadata, upload: Uploader
    ) -> None:
        self._cache_layers, self._kv_cache = backend.cache_layers, backend.kv_cache
        self._slots = upload("slots", metadata.slots)
        self._has_score_edits = metadata.score_edit_tokens is not None

    def attend(
        self,
        module: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float,
        window: int | None,
        score_changes: Sequence[ScoreChange],
    ) -> Tensor:
        """Write the new keys and values to the cache, and attend over it.

        Args:
            module: The attention module. One that is not causal attends to the encoder frames.
            query: [1, num_heads, num_tokens, head_dim]
            key: [1, num_kv_heads, num_tokens, head_dim]
            value: Like `key`.
            scale: The factor on the dot products.
            window: The sliding window in tokens, including the query's own.
            score_changes: Edits of the scores on media tokens.

        Returns:
            [1, num_tokens, num_heads, head_dim]
        """
        if score_changes and not self._has_score_edits:
            raise SteerexpError("a site that edits attention scores must subclass AttentionScores")
        layer, is_cross = self._cache_layers[module.layer_idx], not module.is_causal
        if layer == module.layer_idx and not is_cross:
            self._kv_cache.write(layer, self._slots.to(key.device), key[0], value[0])
        keys, values = self._kv_cache.layers[layer]
        # A layer that shares another layer's cache may be on a different GPU.
        queries = query[0].transpose(0, 1).to(keys.device)
        output = self._attend(queries, keys, values, is_cross, scale, window, score_changes)
        return output.to(query.device)[None]

    @abstractmethod
    def _attend(
        self,
        query: Tensor,
        key_blocks: Tensor,
        value_blocks: Tensor,
        is_cross: bool,
        scale: float,
        window: int | None,
        score_changes: Sequence[ScoreChange],
    ) -> Tensor:
        """Both `query` and the result are [num_tokens, num_heads, head_dim]."""


class AttentionBackend(ABC):
    """A KV cache layout, and the prefill and decode attention that read it."""

    kv_cache_class: ClassVar[type[KVCache]]
    uses_triton: ClassVar[bool] = False  # also enables fused pointwise kernels and CUDA graphs

    def __init__(self, model: Model) -> None:
        self.kv_cache = self.kv_cache_class()
        self.cache_layers = [model.cache_layer(layer) for layer in range(model.depth)]
        self.layer_devices = get_layer_devices(model)

    @abstractmethod
    def prepare_prefill(self, metadata: AttentionMetadata, upload: Uploader) -> BatchAttention:
        """Return the attention for spans of any length."""

    @abstractmethod
    def prepare_decode(self, metadata: AttentionMetadata, upload: Uploader) -> BatchAttention:
        """Return the attention for spans of one token each."""
