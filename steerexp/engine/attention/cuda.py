"""The `cuda` attention backend: Triton flash attention over a KV cache in the model's dtype."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from steerexp.engine.attention import kernels
from steerexp.engine.attention.backend import (
    AttentionBackend,
    AttentionMetadata,
    BatchAttention,
    ScoreChange,
)
from steerexp.engine.attention.kernel_check import check_kernels
from steerexp.engine.kv_cache import KVCache, get_head_shape
from steerexp.engine.model_inputs import Uploader
from steerexp.models.attention import score_bias
from steerexp.models.base import Model


class PagedKVCache(KVCache):
    def _scatter(
        self, key_blocks: Tensor, value_blocks: Tensor, slots: Tensor, keys: Tensor, values: Tensor
    ) -> None:
        kernels.write_kv(key_blocks, value_blocks, slots, keys, values)


class CudaBackend(AttentionBackend):
    kv_cache_class = PagedKVCache
    uses_triton = True

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._dtype, self._head_shape = model.dtype, get_head_shape(model)

    def prepare_prefill(self, metadata: AttentionMetadata, upload: Uploader) -> BatchAttention:
        group_size = self._head_shape.num_heads // self._head_shape.num_kv_heads
        tile_tokens = kernels.get_prefill_tile_tokens(group_size, self._dtype)
        return self._prepare(metadata, upload, tile_tokens)

    def prepare_decode(self, metadata: AttentionMetadata, upload: Uploader) -> BatchAttention:
        return self._prepare(metadata, upload, tile_tokens=1)

    def _prepare(
        self, metadata: AttentionMetadata, upload: Uploader, tile_tokens: int
    ) -> BatchAttention:
        has_score_edits = metadata.score_edit_tokens is not None
        for device in set(self.layer_devices):
            check_kernels(device, self._dtype, self._head_shape, has_score_edits)
        return FlashAttention(self, metadata, upload, tile_tokens)


class _KeyLayout(NamedTuple):
    """The arguments of `kernels.compute_attention` that locate each token's keys."""

    slot_table: Tensor
    tiles: Tensor
    bounds: Tensor


class FlashAttention(BatchAttention):
    """Variable-length paged attention, in tiles of at most `tile_tokens` tokens of one span."""

    def __init__(
        self,
        backend: AttentionBackend,
        metadata: AttentionMetadata,
        upload: Uploader,
        tile_tokens: int,
    ) -> None:
        super().__init__(backend, metadata, upload)
        self._tile_tokens = tile_tokens
        spans, positions = metadata.span_indices, metadata.positions
        first_tokens = np.flatnonzero((positions - metadata.starts[spans]) % tile_tokens == 0)
        token_counts = np.diff(first_tokens, append=len(positions))
        tiles = upload("tiles", _stack_columns(spans[first_tokens], first_tokens, token_counts))
        bounds = upload("bounds", _stack_columns(positions, metadata.last_visible))
        # By whether the attention is cross-attention
        self._layouts = {False: _KeyLayout(upload("table", metadata.slot_table), tiles, bounds)}
        if num_frames := metadata.encoder_slot_table.shape[1]:
            table = upload("encoder_table", metadata.encoder_slot_table)
            frame_bounds = np.tile(np.array([0, num_frames - 1], np.int32), (len(positions), 1))
            self._layouts[True] = _KeyLayout(table, tiles, upload("encoder_bounds", frame_bounds))
        if (edited := metadata.score_edit_tokens) is not None:
            score_rows = np.full(len(positions), -1, np.int32)
            score_rows[edited] = np.arange(len(edited))
            self._score_rows = upload("score_rows", score_rows)
            self._edited_tokens = upload("score_edit_tokens", edited)
            self._is_media = None
            if metadata.is_media is not None:
                self._is_media = upload("is_media", metadata.is_media[spans[edited]])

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
        device = query.device
        slot_table, tiles, bounds = (tensor.to(device) for tensor in self._layouts[is_cross])
        arguments = slot_table, tiles, bounds, scale, window, self._tile_tokens
        num_splits = 1
        if self._tile_tokens == 1:
            num_splits = kernels.get_num_splits(query, key_blocks.shape[1], slot_table.shape[1])
        compute = partial(kernels.compute_attention, query, key_blocks, value_blocks, *arguments)
        if not score_changes:
            return compute(num_splits)
        # An edit is arbitrary PyTorch code, so the edited tokens' scores are materialised for it.
        tokens, score_rows = self._edited_tokens.to(device), self._score_rows.to(device)
        shape = len(tokens), query.shape[1], slot_table.shape[1]
        scores = query.new_zeros(shape, dtype=torch.float32)
        kernels.write_scores(scores, query, key_blocks, *arguments, score_rows)
        changes = [partial(change, tokens=tokens) for change in score_changes]
        is_media = None if self._is_media is None else self._is_media.to(device)
        bias = score_bias(scores, is_media, changes).contiguous()
        return compute(num_splits, score_rows, bias)


def _stack_columns(*columns: np.ndarray) -> np.ndarray:
    return np.stack(columns, axis=1).astype(np.int32)
