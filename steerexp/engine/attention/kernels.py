"""Triton kernels for the paged KV cache, wrapped as PyTorch operators for `torch.compile`.

Key and value blocks are [num_blocks, num_kv_heads, BLOCK_SIZE, head_dim]. One flash attention
kernel serves prefill and decode. It finds each key through a table with one slot for each
position, so any block of a sequence may be partly filled.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from steerexp.engine.sequence import BLOCK_SIZE, next_power_of_two
from steerexp.models.kernels import get_row_tiling, launch_kernel

_LOG2_E = tl.constexpr(math.log2(math.e))
_BLOCK_SIZE = tl.constexpr(BLOCK_SIZE)
_MIN_DOT_SIZE = 16  # of each dimension in tl.dot
_KEY_TILE_BYTES = 16 * 1024  # keeps shared memory within the 99 kB of compute capability 8.6
# float32 products do not use tensor cores, and spill registers in larger tiles.
_PREFILL_TILE_ROWS, _FLOAT32_PREFILL_TILE_ROWS = 64, 32
_TARGET_PROGRAMS = 512  # about four for each streaming multiprocessor
_MAX_SPLITS = 16


@triton.jit
def _get_cache_offsets(
    slots: tl.tensor, kv_head: tl.tensor, num_kv_heads: tl.constexpr, head_dim: tl.constexpr
) -> tl.tensor:
    head_blocks = (slots // _BLOCK_SIZE).to(tl.int64) * num_kv_heads + kv_head
    return (head_blocks * _BLOCK_SIZE + slots % _BLOCK_SIZE) * head_dim


@triton.jit(do_not_specialize=["num_rows"])
def write_kv_kernel(
    key_blocks_ptr: tl.tensor,
    value_blocks_ptr: tl.tensor,
    slots_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    values_ptr: tl.tensor,
    num_rows: tl.tensor,
    key_head_stride: tl.tensor,
    key_token_stride: tl.tensor,
    value_head_stride: tl.tensor,
    value_token_stride: tl.tensor,
    num_kv_heads: tl.constexpr,
    head_dim: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_columns: tl.constexpr,
) -> None:
    """Scatter a tile of rows, each one head of one token, into the cache."""
    rows = (tl.program_id(0) * tile_rows + tl.arange(0, tile_rows))[:, None]
    dims = tl.arange(0, tile_columns)[None, :]
    tokens, heads = rows // num_kv_heads, rows % num_kv_heads
    mask = (rows < num_rows) & (dims < head_dim)
    slots = tl.load(slots_ptr + tokens, mask=rows < num_rows, other=0)
    targets = _get_cache_offsets(slots, heads, num_kv_heads, head_dim) + dims
    keys = tl.load(keys_ptr + heads * key_head_stride + tokens * key_token_stride + dims, mask)
    tl.store(key_blocks_ptr + targets, keys, mask)
    sources = heads * value_head_stride + tokens * value_token_stride + dims
    tl.store(value_blocks_ptr + targets, tl.load(values_ptr + sources, mask), mask)


@triton.jit(do_not_specialize=["window", "max_length"])
def attention_kernel(
    output_ptr: tl.tensor,
    log_sums_ptr: tl.tensor,
    query_ptr: tl.tensor,
    key_blocks_ptr: tl.tensor,
    value_blocks_ptr: tl.tensor,
    slot_table_ptr: tl.tensor,
    tiles_ptr: tl.tensor,
    bounds_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    score_rows_ptr: tl.tensor,
    scale: tl.tensor,
    window: tl.tensor,
    max_length: tl.tensor,
    query_token_stride: tl.tensor,
    query_head_stride: tl.tensor,
    num_kv_heads: tl.constexpr,
    group_size: tl.constexpr,
    head_dim: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_keys: tl.constexpr,
    tile_dims: tl.constexpr,
    output_scores: tl.constexpr,
) -> None:
    """Attend from one query tile and KV head to one split of its keys, with an online softmax.

    A tile's rows are the `group_size` query heads of each of its tokens. Scores accumulate in
    float32. With `output_scores`, they are stored and the softmax is skipped.
    """
    tile, kv_head, split = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    num_heads: tl.constexpr = num_kv_heads * group_size
    table_row = tl.load(tiles_ptr + 3 * tile)
    first_token = tl.load(tiles_ptr + 3 * tile + 1)
    num_tokens = tl.load(tiles_ptr + 3 * tile + 2)

    # Surplus rows repeat the last token, and are not stored.
    rows, dims = tl.arange(0, tile_rows), tl.arange(0, tile_dims)[None, :]
    is_row, is_dim = (rows // group_size < num_tokens)[:, None], dims < head_dim
    tokens = first_token + tl.minimum(rows // group_size, num_tokens - 1)
    heads = kv_head * group_size + rows % group_size
    query_offsets = (tokens * query_token_stride + heads * query_head_stride)[:, None] + dims
    query = tl.load(query_ptr + query_offsets, mask=is_dim, other=0.0)
    first_visible = tl.maximum(tl.load(bounds_ptr + 2 * tokens) - window + 1, 0)
    last_visible = tl.load(bounds_ptr + 2 * tokens + 1)
    if score_rows_ptr is not None:
        score_rows = tl.load(score_rows_ptr + tokens).to(tl.int64)
        has_scores = is_row & (score_rows >= 0)[:, None]
        score_offsets = ((score_rows * num_heads + heads) * max_length)[:, None]

    start, stop = tl.min(first_visible, 0), tl.max(last_visible, 0) + 1
    split_length = tl.cdiv(stop - start, tl.num_programs(2) * tile_keys) * tile_keys
    start += split * split_length
    stop = tl.minimum(stop, start + split_length)

    maxima = tl.full([tile_rows], -1e30, tl.float32)
    sums = tl.zeros([tile_rows], tl.float32)
    output = tl.zeros([tile_rows, tile_dims], tl.float32)
    for first_key in range(start, stop, tile_keys):
        positions = first_key + tl.arange(0, tile_keys)
        is_key = positions < stop
        slots = tl.load(slot_table_ptr + table_row * max_length + positions, mask=is_key, other=0)
        offsets = _get_cache_offsets(slots, kv_head, num_kv_heads, head_dim)[:, None] + dims
        keys = tl.load(key_blocks_ptr + offsets, mask=is_key[:, None] & is_dim, other=0.0)
        scores = tl.dot(query, tl.trans(keys), input_precision="ieee") * scale
        columns = positions[None, :]
        is_visible = (columns >= first_visible[:, None]) & (columns <= last_visible[:, None])
        if output_scores:
            tl.store(output_ptr + score_offsets + columns, scores, has_scores & is_visible)
        else:
            if bias_ptr is not None:
                scores += tl.load(bias_ptr + score_offsets + columns, has_scores & is_visible, 0.0)
            scores = tl.where(is_visible, scores * _LOG2_E, float("-inf"))
            new_maxima = tl.maximum(maxima, tl.max(scores, 1))
            weights, decay = tl.exp2(scores - new_maxima[:, None]), tl.exp2(maxima - new_maxima)
            values = tl.load(value_blocks_ptr + offsets, mask=is_key[:, None] & is_dim, other=0.0)
            output *= decay[:, None]
            output = tl.dot(weights.to(values.dtype), values, output, input_precision="ieee")
            sums, maxima = sums * decay + tl.sum(weights, 1), new_maxima

    if not output_scores:
        sums = tl.maximum(sums, 1.0)  # the maximum contributes 1, so only an empty split has less
        output_rows = ((tokens * num_heads + heads) * tl.num_programs(2) + split)[:, None]
        output = (output / sums[:, None]).to(output_ptr.dtype.element_ty)
        tl.store(output_ptr + output_rows * head_dim + dims, output, is_row & is_dim)
        if log_sums_ptr is not None:
            tl.store(log_sums_ptr + output_rows, (maxima + tl.log2(sums))[:, None], is_row)


@triton.jit(do_not_specialize=["num_splits"])
def merge_splits_kernel(
    output_ptr: tl.tensor,
    partials_ptr: tl.tensor,
    log_sums_ptr: tl.tensor,
    num_splits: tl.tensor,
    head_dim: tl.constexpr,
    tile_splits: tl.constexpr,
    tile_dims: tl.constexpr,
) -> None:
    """Average the partial outputs of one head of one token, weighted by their softmax sums."""
    row, splits, dims = tl.program_id(0), tl.arange(0, tile_splits), tl.arange(0, tile_dims)
    is_split, partial_rows = splits < num_splits, row * num_splits + splits
    log_sums = tl.load(log_sums_ptr + partial_rows, mask=is_split, other=float("-inf"))
    weights = tl.exp2(log_sums - tl.max(log_sums, 0))
    offsets = partial_rows[:, None] * head_dim + dims[None, :]
    partials = tl.load(partials_ptr + offsets, is_split[:, None] & (dims < head_dim)[None, :], 0.0)
    output = tl.sum(partials * weights[:, None], 0) / tl.sum(weights, 0)
    output = output.to(output_ptr.dtype.element_ty)
    tl.store(output_ptr + row * head_dim + dims, output, mask=dims < head_dim)


def get_prefill_tile_tokens(group_size: int, dtype: torch.dtype) -> int:
    """Return the maximum number of tokens in a prefill tile."""
    num_rows = _FLOAT32_PREFILL_TILE_ROWS if dtype == torch.float32 else _PREFILL_TILE_ROWS
    return max(num_rows // group_size, 1)


def get_num_splits(query: Tensor, num_kv_heads: int, max_length: int) -> int:
    """Return the number of key splits with which a decode `query` fills the GPU."""
    to_fill_gpu = -(-_TARGET_PROGRAMS // (len(query) * num_kv_heads))
    return min(to_fill_gpu, -(-max_length // (2 * _get_tile_keys(query))), _MAX_SPLITS)


@torch.library.custom_op("steerexp::write_kv", mutates_args=("key_blocks", "value_blocks"))
def write_kv(
    key_blocks: Tensor, value_blocks: Tensor, slots: Tensor, keys: Tensor, values: Tensor
) -> None:
    """Store `keys` and `values` [num_kv_heads, num_tokens, head_dim] in `slots` [num_tokens]."""
    num_kv_heads, num_tokens, head_dim = keys.shape
    keys, values = _make_last_dim_contiguous(keys), _make_last_dim_contiguous(values)
    grid, tiling = get_row_tiling(num_rows := num_tokens * num_kv_heads, head_dim)
    tensors = key_blocks, value_blocks, slots, keys, values
    strides = *keys.stride()[:2], *values.stride()[:2]
    launch_kernel(
        write_kv_kernel, grid, *tensors, num_rows, *strides, num_kv_heads, head_dim, **tiling
    )


@torch.library.custom_op("steerexp::compute_attention", mutates_args=())
def compute_attention(
    query: Tensor,
    key_blocks: Tensor,
    value_blocks: Tensor,
    slot_table: Tensor,
    tiles: Tensor,
    bounds: Tensor,
    scale: float,
    window: int | None,
    tile_tokens: int,
    num_splits: int,
    score_rows: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """Compute attention over the paged cache.

    Args:
        query: [num_tokens, num_heads, head_dim]
        key_blocks: The layer's cached keys.
        value_blocks: The layer's cached values.
        slot_table: [num_sequences, max_length] the slot of each position.
        tiles: [num_tiles, 3] each tile's row in `slot_table`, first token and token count.
        bounds: [num_tokens, 2] each token's position, and the last position that it attends to.
        scale: The factor on the dot products.
        window: The sliding window in tokens, including the query's own.
        tile_tokens: The maximum token count of a tile; 1 for decode.
        num_splits: The number of programs that share the keys of a tile and KV head.
        score_rows: [num_tokens] each token's row in `bias`, or -1 for none.
        bias: [num_rows, num_heads, max_length] in float32, added to the scaled scores.

    Returns:
        A contiguous tensor with the shape and dtype of `query`.
    """
    num_tokens, num_heads, head_dim = query.shape
    inputs = query, key_blocks, value_blocks, slot_table, tiles, bounds, bias, score_rows
    output = query.new_empty(query.shape)
    if num_splits == 1:
        _launch_attention(output, None, inputs, scale, window, tile_tokens)
        return output
    log_sums = query.new_empty(num_tokens, num_heads, num_splits, dtype=torch.float32)
    partials = log_sums.new_empty(*log_sums.shape, head_dim)
    _launch_attention(partials, log_sums, inputs, scale, window, tile_tokens)
    sizes = num_splits, head_dim, _MAX_SPLITS, next_power_of_two(head_dim)
    grid = (num_tokens * num_heads,)
    launch_kernel(merge_splits_kernel, grid, output, partials, log_sums, *sizes)
    return output


@torch.library.custom_op("steerexp::write_scores", mutates_args=("scores",))
def write_scores(
    scores: Tensor,
    query: Tensor,
    key_blocks: Tensor,
    slot_table: Tensor,
    tiles: Tensor,
    bounds: Tensor,
    scale: float,
    window: int | None,
    tile_tokens: int,
    score_rows: Tensor,
) -> None:
    """Store the scaled scores of visible keys in `scores`, laid out like `bias` above."""
    inputs = query, key_blocks, None, slot_table, tiles, bounds, None, score_rows
    _launch_attention(scores, None, inputs, scale, window, tile_tokens)


@compute_attention.register_fake
def _infer_attention_output(query: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return query.new_empty(query.shape)


def _launch_attention(
    output: Tensor,
    log_sums: Tensor | None,
    inputs: tuple[Any, ...],
    scale: float,
    window: int | None,
    tile_tokens: int,
) -> None:
    """`inputs` are the kernel's pointer arguments from `query_ptr` on."""
    query, key_blocks, value_blocks, slot_table, tiles, *_ = inputs
    query, max_length = _make_last_dim_contiguous(query), slot_table.shape[1]
    (_, num_heads, head_dim), num_kv_heads = query.shape, key_blocks.shape[1]
    group_size = num_heads // num_kv_heads
    launch_kernel(
        attention_kernel,
        (len(tiles), num_kv_heads, 1 if log_sums is None else log_sums.shape[2]),
        *(output, log_sums, query, *inputs[1:]),
        *(scale, window or max_length, max_length, *query.stride()[:2]),
        num_kv_heads=num_kv_heads,
        group_size=group_size,
        head_dim=head_dim,
        tile_rows=_pad_dot_size(tile_tokens * group_size),
        tile_keys=_get_tile_keys(query),
        tile_dims=_pad_dot_size(head_dim),
        output_scores=value_blocks is None,
        num_stages=3 if tile_tokens == 1 else 2,
    )


def _get_tile_keys(query: Tensor) -> int:
    return _pad_dot_size(_KEY_TILE_BYTES // (_pad_dot_size(query.shape[2]) * query.itemsize))


def _pad_dot_size(size: int) -> int:
    return max(next_power_of_two(size), _MIN_DOT_SIZE)


def _make_last_dim_contiguous(tensor: Tensor) -> Tensor:
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()
