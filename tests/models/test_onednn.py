"""Attention and linear layers on oneDNN and FBGEMM equal PyTorch's own."""

import pytest
import torch
from torch.nn import functional

from steerexp.models import onednn


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 3e-2)])
@pytest.mark.parametrize("options", [{}, {"scale": 0.1}, {"is_causal": True}])
def test_an_encoders_attention(dtype, tolerance, options):
    parts = torch.randn(3, 2, 600, 2, 16, generator=torch.Generator().manual_seed(0))
    parts = parts.to(dtype).transpose(2, 3)
    exact = functional.scaled_dot_product_attention(*parts.double(), **options)
    with onednn.EncoderAttention():
        found = functional.scaled_dot_product_attention(*parts, **options)
    torch.testing.assert_close(found.double(), exact, atol=tolerance, rtol=0)


def test_masked_attention_in_bfloat16():
    parts = torch.randn(3, 1, 2, 9, 16, generator=torch.Generator().manual_seed(0)).bfloat16()
    mask = torch.full((9, 9), -torch.inf).triu(1).bfloat16()
    exact = functional.scaled_dot_product_attention(*parts.double(), is_causal=True, scale=0.3)
    found = onednn.attention(*parts, mask, 0.3)
    torch.testing.assert_close(found.double(), exact, atol=3e-2, rtol=0)


@pytest.mark.skipif(not onednn.serves(torch.empty(0)), reason="oneDNN has no kernels for this CPU")
@pytest.mark.parametrize(
    ("checkpoint_dtype", "scale", "uses_half_copy"),
    [
        (torch.bfloat16, 0.05, True),
        (torch.float16, 0.05, True),
        (torch.float32, 0.05, False),
        (torch.bfloat16, 1e-6, False),  # below float16's normal range
        (torch.bfloat16, 1e6, False),  # above it
    ],
)
def test_a_float16_copy_is_used_only_where_it_keeps_float32_accuracy(
    checkpoint_dtype, scale, uses_half_copy
):
    torch.manual_seed(0)
    linear, inputs = torch.nn.Linear(300, 70).requires_grad_(False), torch.randn(1, 5, 300)
    linear.weight.copy_((scale * torch.randn(70, 300)).to(checkpoint_dtype))
    packed = onednn.PackedLinear(linear, allow_half_copy=True)
    for _ in range(100):
        packed(inputs)
    with torch.profiler.profile() as profile:
        actual = packed(inputs)
    assert any("fp16" in event.name for event in profile.events()) == uses_half_copy
    expected = linear.double()(inputs.double())
    assert (actual - expected).norm() <= 1e-6 * expected.norm()
    compiled = torch.compile(packed, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(inputs), actual, atol=1e-4 * scale, rtol=1e-5)
