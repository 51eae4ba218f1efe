"""Compares the Triton kernels with plain PyTorch before their first use on a device."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional

from steerexp.core.errors import SteerexpError
from steerexp.engine.attention import kernels
from steerexp.engine.kv_cache import HeadShape
from steerexp.engine.sequence import BLOCK_SIZE
from steerexp.models import kernels as pointwise
from steerexp.models.checkpoint import first_sentence
from steerexp.steering.edits import Add, AddAndRescale, apply_edit

Comparison = tuple[str, Tensor, Tensor]  # a kernel's name, its output and the expected output

# The largest relative error in the norm of an output
_TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
_NUM_KEYS, _NUM_QUERIES, _WINDOW = 150, 3, 140


@cache
def check_kernels(
    device: torch.device, dtype: torch.dtype, head_shape: HeadShape, has_score_edits: bool
) -> None:
    """Raise a SteerexpError unless every kernel runs on `device` and agrees with PyTorch.

    `dtype` and `head_shape` are the model's, so the attention variants compiled here are the
    ones that it runs. Those for score edits are compiled only if `has_score_edits` is set.
    """
    remedy = "set engine.attention_backend=cpu to run plain PyTorch operations on this device"
    try:
        comparisons = run_kernels(device, dtype, head_shape, has_score_edits)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton's compiler and launcher raise many unrelated types
        raise SteerexpError(
            f"the Triton kernels cannot run on {device} ({first_sentence(error)}): {remedy}"
        ) from error
    for name, actual, expected in comparisons:
        difference = float((actual.float() - expected).norm() / expected.norm())
        if not difference <= _TOLERANCES[dtype]:  # NaN fails too
            raise SteerexpError(
                f"the Triton kernel for {name} differs from PyTorch by {difference:.2%} on "
                f"{device} in {dtype}, where rounding explains {_TOLERANCES[dtype]:.2%}: {remedy}"
            )


def run_kernels(
    device: torch.device, dtype: torch.dtype, head_shape: HeadShape, has_score_edits: bool
) -> list[Comparison]:
    """Run each variant of each kernel, and its PyTorch reference, on a seeded random input."""
    generator = torch.Generator().manual_seed(0)

    def draw_tensor(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, device="cpu").to(device, dtype)

    return [
        *_run_attention_kernels(draw_tensor, head_shape, has_score_edits),
        *_run_pointwise_kernels(draw_tensor, head_shape),
    ]


def _run_attention_kernels(
    draw_tensor: Callable[..., Tensor], head_shape: HeadShape, has_score_edits: bool
) -> Iterator[Comparison]:
    """The last tokens of one sequence attend to shuffled slots through a sliding window."""
    num_heads, num_kv_heads, head_dim = head_shape
    group_size, scale = num_heads // num_kv_heads, head_dim**-0.5
    query = draw_tensor(_NUM_QUERIES, num_heads, head_dim)
    keys, values = draw_tensor(2, _NUM_KEYS, num_kv_heads, head_dim).transpose(1, 2)
    to_indices = partial(torch.as_tensor, dtype=torch.int32, device=query.device)
    num_blocks = _NUM_KEYS // BLOCK_SIZE + 1
    slots = to_indices(draw_tensor(num_blocks * BLOCK_SIZE).argsort()[:_NUM_KEYS])
    shape = 2, num_blocks, num_kv_heads, BLOCK_SIZE, head_dim
    key_blocks, value_blocks = map(torch.clone, query.new_full(shape, torch.nan))
    kernels.write_kv(key_blocks, value_blocks, slots, keys, values)

    positions = to_indices(range(_NUM_KEYS - _NUM_QUERIES, _NUM_KEYS))
    bounds = torch.stack([positions, positions], dim=1)
    distances = positions[:, None, None] - to_indices(range(_NUM_KEYS))
    is_visible = (distances >= 0) & (distances < _WINDOW)
    keys, values = (part.float().repeat_interleave(group_size, 0) for part in (keys, values))
    # Elementwise products, because a float32 matmul may be allowed to use TF32.
    scores = scale * (query.float()[:, :, None] * keys).sum(-1)

    def attend(scores: Tensor) -> Tensor:
        weights = scores.masked_fill(~is_visible, -torch.inf).softmax(-1)
        return (weights[..., None] * values).sum(2)

    prefill_tokens = kernels.get_prefill_tile_tokens(group_size, query.dtype)
    variants = {"prefill": (prefill_tokens, 1), "decode": (1, 1), "split decode": (1, 2)}
    for name, (tile_tokens, num_splits) in variants.items():
        first_tokens = range(0, _NUM_QUERIES, tile_tokens)
        tiles = [(0, first, min(tile_tokens, _NUM_QUERIES - first)) for first in first_tokens]
        arguments = slots[None], to_indices(tiles), bounds, scale, _WINDOW, tile_tokens
        compute = partial(kernels.compute_attention, query, key_blocks, value_blocks, *arguments)
        yield f"{name} attention", compute(num_splits), attend(scores)
        if has_score_edits:  # with the scores as their own bias
            rows, bias = to_indices(range(_NUM_QUERIES)), scores.new_zeros(scores.shape)
            kernels.write_scores(bias, query, key_blocks, *arguments, rows)
            yield f"{name} score edits", compute(num_splits, rows, bias), attend(2 * scores)


def _run_pointwise_kernels(
    draw_tensor: Callable[..., Tensor], head_shape: HeadShape
) -> Iterator[Comparison]:
    states = draw_tensor(_NUM_QUERIES, head_shape.num_heads, head_shape.head_dim)
    cos, sin = draw_tensor(2, _NUM_QUERIES, head_shape.head_dim)
    first, second = states.float().chunk(2, dim=-1)
    rotated = states.float() * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]
    yield "rotary embedding", pointwise.apply_rotary(states, cos, sin), rotated

    states, others = states.flatten(1), draw_tensor(*states.flatten(1).shape)
    for is_gelu in False, True:
        activate = partial(functional.gelu, approximate="tanh") if is_gelu else functional.silu
        expected = activate(states.float()) * others
        yield "gated activation", pointwise.gate_activation(states, others, is_gelu), expected

    directions, strengths = others.float(), draw_tensor(_NUM_QUERIES).float()
    rows = torch.arange(_NUM_QUERIES, device=states.device).flip(0)
    for edit in Add(), AddAndRescale():
        expected = apply_edit(edit, states.float(), directions[rows], strengths[rows])
        rescale = isinstance(edit, AddAndRescale)
        actual = pointwise.add_direction(states, directions, strengths, rows, rescale)
        yield "steering", actual, expected
