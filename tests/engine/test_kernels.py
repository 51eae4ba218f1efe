"""The Triton kernels against float64 PyTorch: on a GPU if there is one, else in the interpreter."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from steerexp.core.errors import SteerexpError
from steerexp.engine.kv_cache import HeadShape
from steerexp.engine.sequence import BLOCK_SIZE
from tests.engine.helpers import KERNEL_DEVICE

triton = pytest.importorskip("triton")
kernels = pytest.importorskip("steerexp.engine.attention.kernels")
kernel_check = pytest.importorskip("steerexp.engine.attention.kernel_check")
pointwise = pytest.importorskip("steerexp.models.kernels")

# Triton's interpreter has no bfloat16 matrix product.
DTYPES = [torch.float32, torch.float16, *[torch.bfloat16] * (KERNEL_DEVICE == "cuda")]
TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
# Multi-head, grouped-query with a group that is no power of two, and padded or wide heads
HEAD_SHAPES = [HeadShape(2, 2, 128), HeadShape(7, 1, 80), HeadShape(4, 2, 256)]


@settings(max_examples=12)
@given(
    seed=st.integers(0, 1000),
    dtype=st.sampled_from(DTYPES),
    head_shape=st.sampled_from(HEAD_SHAPES),
    is_decode=st.booleans(),
    window=st.sampled_from([None, 1, 37]),
    num_splits=st.sampled_from([1, 5]),
    gain=st.just(1),
)
@example(0, torch.float16, HEAD_SHAPES[0], True, None, 5, 300)  # scores beyond float16's range
def test_attention_equals_dense_attention(
    seed, dtype, head_shape, is_decode, window, num_splits, gain
):
    random, (num_heads, num_kv_heads, head_dim) = np.random.default_rng(seed), head_shape
    group_size, scale = num_heads // num_kv_heads, head_dim**-0.5
    tile_tokens = 1 if is_decode else kernels.get_prefill_tile_tokens(group_size, dtype)

    def draw_tensor(*shape, gain=1):
        return torch.tensor(gain * random.normal(size=shape), device=KERNEL_DEVICE).to(dtype)

    def to_indices(values):
        return torch.tensor(np.array(values), dtype=torch.int32, device=KERNEL_DEVICE)

    # Three sequences draw their slots from 150 written ones. The others hold NaN.
    slots = random.permutation(8 * BLOCK_SIZE)[:150]
    keys = draw_tensor(num_kv_heads, len(slots), head_dim, gain=gain)
    values = draw_tensor(len(slots), num_kv_heads, head_dim).transpose(0, 1)
    blocks = [keys.new_full((8, num_kv_heads, BLOCK_SIZE, head_dim), torch.nan) for _ in range(2)]
    kernels.write_kv(*blocks, to_indices(slots), keys, values)
    contexts = [random.permutation(len(slots)) for _ in range(3)]
    tiles, bounds, rows = [], [], []
    for row, stop in enumerate(random.integers(1, len(slots), 3)):
        start = stop - 1 if is_decode else random.integers(stop)
        image_end = random.integers(start, stop)  # tokens up to it attend to each other
        for first in range(start, stop, tile_tokens):
            tiles.append((row, len(bounds) + first - start, min(tile_tokens, stop - first)))
        bounds += [(position, max(position, image_end)) for position in range(start, stop)]
        rows += [row] * (stop - start)
    query = draw_tensor(num_heads, len(rows), head_dim, gain=gain).transpose(0, 1)
    score_rows = np.where(random.random(len(rows)) < 0.5, random.permutation(len(rows)), -1)
    bias = draw_tensor(len(rows), num_heads, len(slots)).float()
    layout = map(to_indices, (slots[np.array(contexts)], tiles, bounds))
    arguments = *layout, scale, window, tile_tokens
    output = kernels.compute_attention(
        query, *blocks, *arguments, num_splits, to_indices(score_rows), bias
    )
    stored_scores = torch.zeros_like(bias)
    kernels.write_scores(stored_scores, query, blocks[0], *arguments, to_indices(score_rows))

    keys, values = (part.double().repeat_interleave(group_size, 0) for part in (keys, values))
    for token, (position, last) in enumerate(bounds):
        visible = slice(max(position + 1 - (window or len(slots)), 0), last + 1)
        context = contexts[rows[token]][visible]
        scores = scale * torch.einsum("hd,hkd->hk", query[token].double(), keys[:, context])
        if (score_row := score_rows[token]) >= 0:
            assert_close(stored_scores[score_row, :, visible], scores, 1e-4)
            scores += bias[score_row, :, visible]
        expected = torch.einsum("hk,hkd->hd", scores.softmax(1), values[:, context])
        assert_close(output[token], expected, TOLERANCES[dtype])


def assert_close(actual, expected, tolerance):
    assert (actual.double() - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_first_use_check_passes(dtype):
    arguments = torch.device(KERNEL_DEVICE), dtype, HeadShape(6, 2, 24), True
    assert kernel_check.check_kernels.__wrapped__(*arguments) is None


@pytest.mark.parametrize(
    ("module", "function", "name"),
    [
        (kernels, "compute_attention", "prefill attention"),
        (pointwise, "apply_rotary", "rotary embedding"),
        (pointwise, "gate_activation", "gated activation"),
        (pointwise, "add_direction", "steering"),
    ],
)
def test_the_first_use_check_names_a_wrong_kernel(monkeypatch, module, function, name):
    correct = getattr(module, function)
    monkeypatch.setattr(module, function, lambda *args: 1.01 * correct(*args))
    arguments = torch.device(KERNEL_DEVICE), torch.float32, HeadShape(2, 1, 16), False
    with pytest.raises(SteerexpError, match=rf"{name} differs .* 1\.00%.*attention_backend=cpu"):
        kernel_check.check_kernels.__wrapped__(*arguments)


def test_the_first_use_check_reports_a_kernel_that_cannot_be_built(monkeypatch):
    def fail_to_launch(*args, **options):
        raise RuntimeError("Failed to find C compiler. Please specify via CC.")

    monkeypatch.setattr(kernels, "launch_kernel", fail_to_launch)
    arguments = torch.device(KERNEL_DEVICE), torch.float32, HeadShape(2, 1, 16), False
    with pytest.raises(SteerexpError, match=r"Failed to find C compiler.*attention_backend=cpu"):
        kernel_check.check_kernels.__wrapped__(*arguments)


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles_without_a_gpu(capability):
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.engine.compile_kernels", str(capability)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TRITON_INTERPRET": "0"},
    )
    binaries = json.loads(printed)
    defined = {
        name
        for module in (kernels, pointwise)
        for name, value in vars(module).items()
        if isinstance(value, triton.runtime.KernelInterface) and not name.startswith("_")
    }
    assert {binary["name"] for binary in binaries} == defined
    for binary in binaries:
        assert binary["capability"] == capability
        assert binary["cubin_bytes"] > 0
        assert binary["shared_bytes"] <= 99 * 1024  # the limit on 8.6 and 8.9
