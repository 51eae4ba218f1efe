"""Triton kernels for a decoder's pointwise operations. All compute in float32, for inference."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE_ELEMENTS = 4096


def launch_kernel(kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any) -> None:
    """Launch `kernel` on the device of its first argument, which need not be the current one."""
    with torch.cuda.device_of(args[0]):
        kernel[grid](*args, **options)


def get_row_tiling(num_rows: int, num_columns: int) -> tuple[tuple[int], dict[str, int]]:
    """Return the grid and the tile sizes of a kernel whose programs process whole rows."""
    tile_columns = triton.next_power_of_2(num_columns)
    tile_rows = max(_TILE_ELEMENTS // tile_columns, 1)
    sizes = {"tile_rows": tile_rows, "tile_columns": tile_columns}
    return (triton.cdiv(num_rows, tile_rows),), sizes


@triton.jit(do_not_specialize=["num_rows"])
def rotary_kernel(
    output_ptr: tl.tensor,
    states_ptr: tl.tensor,
    cos_ptr: tl.tensor,
    sin_ptr: tl.tensor,
    num_rows: tl.tensor,
    num_heads: tl.constexpr,
    head_dim: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_columns: tl.constexpr,
) -> None:
    """Rotate a tile of rows, each one head of one token. A tile's columns span half a head."""
    half: tl.constexpr = head_dim // 2
    rows = (tl.program_id(0) * tile_rows + tl.arange(0, tile_rows))[:, None]
    dims = tl.arange(0, tile_columns)[None, :]
    mask = (rows < num_rows) & (dims < half)
    offsets, angles = rows * head_dim + dims, rows // num_heads * head_dim + dims
    first = tl.load(states_ptr + offsets, mask).to(tl.float32)
    second = tl.load(states_ptr + offsets + half, mask).to(tl.float32)
    output = first * tl.load(cos_ptr + angles, mask) - second * tl.load(sin_ptr + angles, mask)
    tl.store(output_ptr + offsets, output.to(output_ptr.dtype.element_ty), mask)
    angles += half
    output = second * tl.load(cos_ptr + angles, mask) + first * tl.load(sin_ptr + angles, mask)
    tl.store(output_ptr + offsets + half, output.to(output_ptr.dtype.element_ty), mask)


def apply_rotary(states: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotate `states` [num_tokens, num_heads, head_dim] by `cos`, `sin` [num_tokens, head_dim]."""
    num_tokens, num_heads, head_dim = states.shape
    tensors = states.new_empty(states.shape), *map(Tensor.contiguous, (states, cos, sin))
    grid, tiling = get_row_tiling(num_rows := num_tokens * num_heads, head_dim // 2)
    launch_kernel(rotary_kernel, grid, *tensors, num_rows, num_heads, head_dim, **tiling)
    return tensors[0]


@triton.jit
def gate_activation_kernel(
    output_ptr: tl.tensor,
    gate_ptr: tl.tensor,
    up_ptr: tl.tensor,
    num_elements: tl.tensor,
    is_gelu: tl.constexpr,
    tile_size: tl.constexpr,
) -> None:
    offsets = tl.program_id(0).to(tl.int64) * tile_size + tl.arange(0, tile_size)
    mask = offsets < num_elements
    gate = tl.load(gate_ptr + offsets, mask, 0.0).to(tl.float32)
    logits = gate
    if is_gelu:  # (1 + tanh(z)) / 2 is sigmoid(2z), with z = sqrt(2 / pi) (x + 0.044715 x^3)
        logits = 1.5957691216057308 * (gate + 0.044715 * gate * gate * gate)
    output = gate * tl.sigmoid(logits) * tl.load(up_ptr + offsets, mask, 0.0)
    tl.store(output_ptr + offsets, output.to(output_ptr.dtype.element_ty), mask)


def gate_activation(gate: Tensor, up: Tensor, is_gelu: bool) -> Tensor:
    """Return `activation(gate) * up`, with the tanh approximation of GELU or else with SiLU."""
    tensors = gate.new_empty(gate.shape), gate.contiguous(), up.contiguous()
    grid = (triton.cdiv(gate.numel(), _TILE_ELEMENTS),)
    launch_kernel(gate_activation_kernel, grid, *tensors, gate.numel(), is_gelu, _TILE_ELEMENTS)
    return tensors[0]


@triton.jit(do_not_specialize=["num_tokens"])
def add_direction_kernel(
    output_ptr: tl.tensor,
    states_ptr: tl.tensor,
    directions_ptr: tl.tensor,
    strengths_ptr: tl.tensor,
    rows_ptr: tl.tensor,
    num_tokens: tl.tensor,
    hidden_size: tl.constexpr,
    rescale: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_columns: tl.constexpr,
) -> None:
    tokens = (tl.program_id(0) * tile_rows + tl.arange(0, tile_rows))[:, None]
    dims = tl.arange(0, tile_columns)[None, :]
    mask = (tokens < num_tokens) & (dims < hidden_size)
    rows = tl.load(rows_ptr + tokens, tokens < num_tokens, 0)
    strengths = tl.load(strengths_ptr + rows)
    states = tl.load(states_ptr + tokens * hidden_size + dims, mask, 0.0).to(tl.float32)
    output = states + strengths * tl.load(directions_ptr + rows * hidden_size + dims, mask, 0.0)
    if rescale:
        new_norms = tl.maximum(tl.sqrt(tl.sum(output * output, 1)), 1e-30)
        output *= (tl.sqrt(tl.sum(states * states, 1)) / new_norms)[:, None]
    output = tl.where(strengths != 0, output, states).to(output_ptr.dtype.element_ty)
    tl.store(output_ptr + tokens * hidden_size + dims, output, mask)


def add_direction(
    states: Tensor, directions: Tensor, strengths: Tensor, rows: Tensor, rescale: bool
) -> Tensor:
    """Apply the edit `Add`, or with `rescale` the edit `AddAndRescale`, to each token.

    Args:
        states: [num_tokens, hidden_size]
        directions: [num_rows, hidden_size] in float32, contiguous.
        strengths: [num_rows] in float32. A token with strength 0 is copied unchanged.
        rows: [num_tokens] each token's index into `directions` and `strengths`.
        rescale: Whether to restore each state's norm.
    """
    tensors = states.new_empty(states.shape), states.contiguous(), directions, strengths, rows
    grid, tiling = get_row_tiling(*states.shape)
    launch_kernel(add_direction_kernel, grid, *tensors, *states.shape, rescale, **tiling)
    return tensors[0]
