"""Faster matrix products on x86 CPUs.

PyTorch sends float32 ones, and all within its attention kernel, to MKL, which on AMD processors
runs at under half the speed of oneDNN. oneDNN ships in the same wheel, and can also keep weights
in the layout that its kernels read. Decode steps, which are bound by reading the weights, also use
FBGEMM's float32 product with float16 weights, for layers whose weights have no more precision.
"""

from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_QUERY_ROWS = 512  # whose scores fit the processor's cache
_MAX_DECODE_ROWS = 128
_HALF_COPY_CALLS = 64  # decode steps before the float16 copy, whose packing takes about as many
_MAX_HALF_COPY_PARAMETERS = 2**30  # of a model; the copy adds half to the weights' memory


def serves(tensor: Tensor) -> bool:
    """Whether oneDNN is on, and has a fast kernel for this tensor's device and dtype."""
    if not (tensor.is_cpu and torch.backends.mkldnn.enabled):
        return False
    if tensor.dtype == torch.bfloat16:
        return _HAS_KERNELS and _HAS_BFLOAT16
    return _HAS_KERNELS and tensor.dtype == torch.float32


_HAS_KERNELS = torch.backends.mkldnn.is_available() and (
    torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
)
_HAS_FBGEMM = torch.backends.quantized.engine in ("x86", "fbgemm")
_HAS_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()


class PackedLinear(nn.Module):
    """Computes in `dtype`. Gradients reach its input, but not its weight.

    With `allow_half_copy`, a layer that keeps receiving few rows adds a float16 copy of its weight
    for those calls, if the copy's error is below that of rounding to float32.
    """

    def __init__(
        self, linear: nn.Linear, dtype: torch.dtype = torch.float32, allow_half_copy: bool = False
    ) -> None:
        super().__init__()
        self.weight = _packed(linear.weight.detach().to(dtype))
        self.bias = None if linear.bias is None else linear.bias.detach().to(dtype)
        self._may_use_half_copy = allow_half_copy and dtype == torch.float32 and _HAS_FBGEMM
        self._max_decode_elements = _MAX_DECODE_ROWS * linear.in_features
        self._decode_calls = count()

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.weight.dtype)
        if inputs.requires_grad:
            return _Differentiable.apply(inputs, self)
        if (
            self._may_use_half_copy
            and not torch.compiler.is_compiling()  # Dynamo cannot trace FBGEMM's packed weight
            and inputs.numel() <= self._max_decode_elements
            and next(self._decode_calls) >= _HALF_COPY_CALLS
            and self._half_copy is not None
        ):
            return torch.ops.quantized.linear_dynamic_fp16.default(inputs, self._half_copy)
        return _product(inputs, self.weight, self.bias)

    @cached_property
    def _half_copy(self) -> Any:
        weight = self.weight.to_dense()
        if not (weight.half() - weight).norm() <= 2**-24 * weight.norm():
            return None
        return torch.ops.quantized.linear_prepack_fp16(weight, self.bias)

    @cached_property
    def transposed(self) -> Tensor:
        return _packed(self.weight.to_dense().T.contiguous())


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, layer: PackedLinear) -> Tensor:
        context.layer = layer
        return _product(inputs, layer.weight, layer.bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return _product(gradients[0].contiguous(), context.layer.transposed), None


def _packed(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight)


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def pack_linear_layers(
    net: nn.Module, head: nn.Module | None = None, decodes_long: bool = False
) -> None:
    """Swap each `nn.Linear` that oneDNN serves for a packed one. The head's is in float32.

    `decodes_long` allows float16 copies, which pay off only over hundreds of decode steps.
    """
    is_small = sum(map(Tensor.numel, net.parameters())) <= _MAX_HALF_COPY_PARAMETERS
    for name in [name for name, _ in net.named_modules()]:  # so that each old weight is let go
        layer = net.get_submodule(name)
        if type(layer) is nn.Linear:
            dtype = torch.float32 if layer is head else layer.weight.dtype
            if serves(layer.weight.new_empty(0, dtype=dtype)):
                net.set_submodule(name, PackedLinear(layer, dtype, decodes_long and is_small))


def attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float
) -> Tensor:
    """For few queries: [batch, heads, tokens, size], with an additive mask.

    In bfloat16 on a CPU, transformers' eager form is several times faster than PyTorch's kernel.
    """
    if query.dtype != torch.bfloat16 or not serves(query):
        return functional.scaled_dot_product_attention(query, key, value, mask, scale=scale)
    scores = (query * scale) @ key.mT
    return (scores if mask is None else scores + mask).softmax(-1) @ value


class EncoderAttention(TorchFunctionMode):
    """Within it, long unmasked attention runs on oneDNN."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_attention = func is functional.scaled_dot_product_attention
        if is_attention and (mixed := _long_attention(*args, **kwargs or {})) is not None:
            return mixed
        return func(*args, **kwargs or {})


def _long_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    """[batch, heads, tokens, size], or None where PyTorch's kernel must serve."""
    is_plain = attn_mask is None and not is_causal and query.shape == key.shape == value.shape
    if not (is_plain and query.ndim == 4 and query.shape[2] >= _QUERY_ROWS and serves(query)):
        return None
    query = query * (scale or query.shape[3] ** -0.5)
    mixed = torch.empty_like(query)
    for head in np.ndindex(*query.shape[:2]):
        keys, values = key[head].contiguous(), value[head].T.contiguous()
        for rows, out in zip(*(t[head].split(_QUERY_ROWS) for t in (query, mixed)), strict=True):
            out.copy_(_product(_product(rows, keys).softmax(1), values))
    return mixed
