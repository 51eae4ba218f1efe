"""The `cpu` attention backend: plain PyTorch operations tuned for a CPU, which run on any device.

PyTorch's variable-length and flex attention do not run uncompiled on a CPU.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from steerexp.engine.attention.backend import (
    AttentionBackend,
    AttentionMetadata,
    BatchAttention,
    ScoreChange,
)
from steerexp.engine.kv_cache import KVCache
from steerexp.engine.model_inputs import Uploader
from steerexp.engine.sequence import BLOCK_SIZE
from steerexp.models.attention import score_bias

_INVISIBLE = np.iinfo(np.int32).max  # the position of a slot that is not in a span's sequence
_MAX_SPAN_GROUPS = 8  # approximate; each group costs one attention call in each layer
# cuDNN is excluded because it takes about 30 ms to plan each new shape.
_SDPA_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class TransposedKVCache(KVCache):
    """Keys are [num_blocks, num_kv_heads, head_dim, BLOCK_SIZE], as `DecodeAttention` reads them.

    They are in float32 because `embedding_bag` returns its operands' dtype, and half precision is
    too coarse for the large scores in Qwen's first layers.
    """

    key_dtype = torch.float32

    def _allocate_keys(self, value_blocks: Tensor) -> Tensor:
        return value_blocks.new_empty(value_blocks.mT.shape, dtype=self.key_dtype)

    def _scatter(
        self, key_blocks: Tensor, value_blocks: Tensor, slots: Tensor, keys: Tensor, values: Tensor
    ) -> None:
        block_ids, offsets = slots // BLOCK_SIZE, slots % BLOCK_SIZE
        key_blocks[block_ids, :, :, offsets] = keys.transpose(0, 1).float()
        value_blocks[block_ids, :, offsets] = values.transpose(0, 1)


class CpuBackend(AttentionBackend):
    kv_cache_class = TransposedKVCache

    def prepare_prefill(self, metadata: AttentionMetadata, upload: Uploader) -> BatchAttention:
        return PrefillAttention(self, metadata, upload)

    def prepare_decode(self, metadata: AttentionMetadata, upload: Uploader) -> BatchAttention:
        return DecodeAttention(self, metadata, upload)


class _SpanGroup:
    """Adjacent spans that gather the union of their keys, and mask it for each token."""

    def __init__(self, metadata: AttentionMetadata, spans: range, upload: Uploader) -> None:
        self.tokens = slice(*metadata.token_offsets[[spans.start, spans.stop]].tolist())
        contexts = [metadata.slot_table[span, : metadata.stops[span]] for span in spans]
        slots = np.unique(np.concatenate(contexts))
        key_positions = np.full((len(spans), len(slots)), _INVISIBLE, np.int32)
        for positions, context in zip(key_positions, contexts, strict=True):
            positions[slots.searchsorted(context)] = np.arange(len(context))
        span_indices = metadata.span_indices[self.tokens]
        self.slots = upload("context", slots)
        self.encoder_slots = upload("encoder", metadata.encoder_slot_table[spans.start])
        self.is_media = None  # [num_tokens, num_keys]
        key_positions = key_positions[span_indices - spans.start]
        if metadata.is_media is not None:
            columns = key_positions.clip(max=metadata.is_media.shape[1] - 1)
            self.is_media = upload("is_media", metadata.is_media[span_indices[:, None], columns])
        is_future = key_positions > metadata.last_visible[self.tokens, None]
        self._is_future = upload("is_future", is_future)
        self._distances = upload("distances", metadata.positions[self.tokens, None] - key_positions)
        self._masks: dict[tuple[torch.device, int | None], Tensor] = {}

    def get_mask(self, query: Tensor, group_size: int, window: int | None) -> Tensor:
        """Return an additive mask [group_size * num_tokens, num_keys] in the dtype of `query`."""
        if (query.device, window) not in self._masks:
            is_masked = self._is_future | (self._distances >= window) if window else self._is_future
            mask = query.new_zeros(is_masked.shape)
            mask.masked_fill_(is_masked.to(query.device), -torch.inf)
            self._masks[query.device, window] = mask.repeat(group_size, 1)
        return self._masks[query.device, window]


class PrefillAttention(BatchAttention):
    """One masked `scaled_dot_product_attention` call for each group of spans."""

    def __init__(
        self, backend: AttentionBackend, metadata: AttentionMetadata, upload: Uploader
    ) -> None:
        super().__init__(backend, metadata, upload)
        self._groups = [_SpanGroup(metadata, spans, upload) for spans in _group_spans(metadata)]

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
        device, (_, num_heads, head_dim) = query.device, query.shape
        num_kv_heads = key_blocks.shape[1]

        def attend_group(group: _SpanGroup) -> Tensor:
            slots = (group.encoder_slots if is_cross else group.slots).to(device)
            block_ids, offsets = slots // BLOCK_SIZE, slots % BLOCK_SIZE
            keys = key_blocks[block_ids, :, :, offsets].to(query.dtype).transpose(0, 1)[None]
            values = value_blocks[block_ids, :, offsets].transpose(0, 1)[None]
            # Query heads with one KV head are concatenated, so keys are never repeated.
            queries = query[group.tokens].transpose(0, 1).reshape(1, num_kv_heads, -1, head_dim)
            mask = None if is_cross else group.get_mask(query, num_heads // num_kv_heads, window)
            if score_changes:
                scores = (scale * queries @ keys.mT).view(num_heads, -1, len(slots))
                tokens = torch.arange(group.tokens.start, group.tokens.stop, device=device)
                changes = [partial(change, tokens=tokens) for change in score_changes]
                is_media = None if group.is_media is None else group.is_media.to(device)
                bias = score_bias(scores.transpose(0, 1), is_media, changes).transpose(0, 1)
                bias = bias.reshape(*queries.shape[:3], -1)
                mask = bias if mask is None else mask + bias
            output = functional.scaled_dot_product_attention(
                queries, keys, values, mask, scale=scale
            )
            return output.reshape(num_heads, -1, head_dim).transpose(0, 1)

        with sdpa_kernel(_SDPA_BACKENDS):
            return torch.cat(list(map(attend_group, self._groups)))


def _group_spans(metadata: AttentionMetadata) -> Iterator[range]:
    """Every token is scored on all its group's keys, so limit those to about twice its own."""
    min_keys = len(metadata.positions) // _MAX_SPAN_GROUPS
    first, slots, encoder_slots = 0, set[int](), metadata.encoder_slot_table
    for span, stop in enumerate(metadata.stops.tolist()):
        context = set(metadata.slot_table[span, :stop].tolist())
        is_full = len(slots) + len(context - slots) > max(2 * stop, min_keys)
        if slots and (is_full or not np.array_equal(encoder_slots[span], encoder_slots[first])):
            yield range(first, span)
            first, slots = span, set()
        slots |= context
    yield range(first, len(metadata.stops))


class _BlockList:
    """The blocks that each token attends to, as a flat list of (token, block) pairs."""

    def __init__(
        self,
        slot_table: np.ndarray,
        lengths: np.ndarray,
        is_media: np.ndarray | None,
        upload: Uploader,
    ) -> None:
        is_valid = np.arange(slot_table.shape[1]) < lengths[:, None]
        tokens, starts = np.nonzero(is_valid & (slot_table % BLOCK_SIZE == 0))
        stops = np.where(np.diff(tokens, append=-1), lengths[tokens], np.roll(starts, -1))
        positions = starts[:, None] + np.arange(BLOCK_SIZE)  # [num_pairs, BLOCK_SIZE]
        arrays = {
            "tokens": tokens,
            "token_offsets": tokens.searchsorted(np.arange(len(lengths))),
            "block_ids": slot_table[tokens, starts] // BLOCK_SIZE,
            "is_unused": positions >= stops[:, None],
            "distances": lengths[tokens, None] - 1 - positions,
        }
        if is_media is not None:
            arrays["is_media"] = is_media[tokens[:, None], positions.clip(max=stops[:, None] - 1)]
        self.tensors = {name: upload(name, array) for name, array in arrays.items()}


class _BlockIndices:
    """The `embedding_bag` indices of a `_BlockList` on one device. All layers share them."""

    def __init__(self, blocks: _BlockList, query: Tensor, num_kv_heads: int) -> None:
        device, (_, num_heads, head_dim) = query.device, query.shape
        tensors = {name: tensor.to(device) for name, tensor in blocks.tensors.items()}
        self.tokens, self.token_offsets = tensors["tokens"], tensors["token_offsets"]
        self.is_unused, self.distances = tensors["is_unused"], tensors["distances"]
        self.is_media = tensors.get("is_media")
        self.head_tokens = self.tokens[:, None].expand(-1, num_heads)
        self._pairs = torch.arange(len(self.tokens), device=device)
        arange = partial(torch.arange, device=device, dtype=torch.int32)
        kv_heads = arange(num_heads) // (num_heads // num_kv_heads)
        head_blocks = (tensors["block_ids"][:, None] * num_kv_heads + kv_heads)[..., None]
        self.key_rows = (head_blocks * head_dim + arange(head_dim)).view(-1, head_dim)
        # An unwritten value may be NaN, which a weight of 0 does not cancel. Read slot 0 instead.
        offsets = arange(BLOCK_SIZE).masked_fill(self.is_unused, 0)
        self.value_rows = (head_blocks * BLOCK_SIZE + offsets[:, None]).view(-1, BLOCK_SIZE)

    def sum_by_token(self, terms: Tensor) -> Tensor:
        """Reduce [num_pairs, ...] to [num_tokens, ...], in a fixed order, unlike `index_add`."""
        sums = functional.embedding_bag(
            self._pairs, terms.flatten(1), self.token_offsets, mode="sum"
        )
        return sums.view(-1, *terms.shape[1:])


class DecodeAttention(BatchAttention):
    """Paged attention through `embedding_bag`, which reads the cache without gathering it.

    Within a block, both products of attention are weighted sums of rows of the cache.
    """

    def __init__(
        self, backend: AttentionBackend, metadata: AttentionMetadata, upload: Uploader
    ) -> None:
        super().__init__(backend, metadata, upload)
        # By whether the attention is cross-attention
        self._blocks = {
            False: _BlockList(metadata.slot_table, metadata.stops, metadata.is_media, upload)
        }
        if num_frames := metadata.encoder_slot_table.shape[1]:
            lengths = np.full_like(metadata.stops, num_frames)
            self._blocks[True] = _BlockList(metadata.encoder_slot_table, lengths, None, upload)
        self._indices: dict[tuple[bool, torch.device], _BlockIndices] = {}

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
        if (key := (is_cross, query.device)) not in self._indices:
            self._indices[key] = _BlockIndices(self._blocks[is_cross], query, key_blocks.shape[1])
        indices, (num_tokens, num_heads, head_dim) = self._indices[key], query.shape
        tokens = indices.tokens

        queries = (query.float() * scale).index_select(0, tokens)
        scores = _sum_weighted_rows(key_blocks, indices.key_rows, queries)
        scores = scores.view(-1, num_heads, BLOCK_SIZE)
        if score_changes:
            changes = [partial(change, tokens=tokens) for change in score_changes]
            scores = scores + score_bias(scores, indices.is_media, changes)
        is_masked = indices.is_unused
        if window:
            is_masked = is_masked | (indices.distances >= window)
        scores = torch.where(is_masked[:, None], -torch.inf, scores)

        # The softmax runs over all the blocks of a token.
        maxima = scores.new_full((num_tokens, num_heads), -torch.inf)
        maxima.scatter_reduce_(0, indices.head_tokens, scores.amax(2), "amax")
        scores = scores.sub_(maxima.index_select(0, tokens)[..., None])
        weights = scores.div_(math.log(2)).exp2_()  # a CPU's exp is several times slower on -inf
        outputs = _sum_weighted_rows(value_blocks, indices.value_rows, weights)
        outputs = indices.sum_by_token(outputs.view(-1, num_heads, head_dim).float())
        return (outputs / indices.sum_by_token(weights.sum(2, keepdim=True))).to(query.dtype)


def _sum_weighted_rows(blocks: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    weights = weights.reshape(rows.shape).to(blocks.dtype)
    table = blocks.flatten(0, -2)
    return functional.embedding_bag(rows, table, mode="sum", per_sample_weights=weights)
