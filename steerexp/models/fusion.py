"""Fused inference forwards for the norms, rotary embeddings and MLPs of known decoder modules.

They are set on module instances for the duration of a `with` block, so transformers' classes are
not modified. A module of any other class keeps its own forward.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from steerexp.models import kernels

Forward = Callable[..., Any]

_RMS_NORMS = {
    *("LlamaRMSNorm", "Qwen2RMSNorm", "Qwen2_5_VLRMSNorm", "Qwen2_5OmniRMSNorm"),
    *("Qwen3VLTextRMSNorm", "Gemma3nRMSNorm"),
}
_GATED_MLPS = {"LlamaMLP", "Qwen2MLP", "Qwen3VLTextMLP", "Gemma3MLP", "Gemma3nTextMLP"}
_IS_GELU = {"SiLUActivation": False, "SiLU": False, "GELUTanh": True}  # by activation class
_ROTARY_ATTENTIONS = {
    *("LlamaAttention", "Qwen2Attention", "Qwen2_5_VLAttention", "Qwen2_5OmniAttention"),
    *("Qwen3VLTextAttention", "Gemma3Attention"),
}


class FusedForwards:
    """The fused forwards of one decoder, which must be called with a batch size of 1."""

    def __init__(self, decoder: nn.Module) -> None:
        self._replacements: list[tuple[dict[str, Any], str, Forward]] = []
        for module in decoder.modules():
            # accelerate wraps `forward` to move tensors, and calls the original as `_old_forward`.
            name = "_old_forward" if hasattr(module, "_hf_hook") else "forward"
            is_overridden = name == "forward" and name in vars(module)
            if not is_overridden and (forward := _select_forward(module)):
                self._replacements.append((vars(module), name, partial(forward, module)))

    @contextmanager
    def enable(self) -> Iterator[None]:
        originals = [attributes.get(name) for attributes, name, _ in self._replacements]
        for attributes, name, forward in self._replacements:
            attributes[name] = forward
        try:
            yield
        finally:
            for (attributes, name, _), original in zip(self._replacements, originals, strict=True):
                attributes[name] = original
                if original is None:
                    del attributes[name]


def _select_forward(module: Any) -> Forward | None:
    module_class = type(module)
    name = module_class.__name__ if module_class.__module__.startswith("transformers.") else None
    if name in _RMS_NORMS:
        return _normalize
    if name == "Gemma3RMSNorm":
        return _normalize_with_unit_offset
    if name in _GATED_MLPS and type(module.act_fn).__name__ in _IS_GELU:
        return None if getattr(module, "activation_sparsity", 0) else _run_gated_mlp
    if name in _ROTARY_ATTENTIONS:
        return _bind_rotary(module_class.forward, _rotate_query_and_key)
    if name == "Gemma3nTextAttention":
        return _bind_rotary(module_class.forward, _rotate_states)
    return None


def _normalize(norm: Any, states: Tensor) -> Tensor:
    weight = getattr(norm, "weight", None)
    return functional.rms_norm(states, states.shape[-1:], weight, norm.variance_epsilon)


def _normalize_with_unit_offset(norm: Any, states: Tensor) -> Tensor:
    """Scale by `1 + weight` without rounding that sum to half precision."""
    normalized = functional.rms_norm(states, states.shape[-1:], None, norm.eps)
    return torch.addcmul(normalized, normalized, norm.weight)


def _run_gated_mlp(mlp: Any, states: Tensor) -> Tensor:
    activation = mlp.act_fn
    if activation._forward_hooks or activation._forward_pre_hooks:  # a custom site needs the call
        return type(mlp).forward(mlp, states)
    is_gelu = _IS_GELU[type(activation).__name__]
    gated = kernels.gate_activation(mlp.gate_proj(states), mlp.up_proj(states), is_gelu)
    return mlp.down_proj(gated)


@cache
def _bind_rotary(forward: Forward, rotary: Forward) -> Forward:
    """Copy an attention `forward`, with `rotary` as the `apply_rotary_pos_emb` in its globals."""
    original = inspect.unwrap(forward)  # the wrapper only renames a deprecated cache argument
    namespace = original.__globals__ | {"apply_rotary_pos_emb": rotary}
    return FunctionType(original.__code__, namespace, None, original.__defaults__)


def _rotate_states(states: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 2) -> Tensor:
    """`states` is [1, num_tokens, num_heads, head_dim], which is what `unsqueeze_dim=2` means."""
    return kernels.apply_rotary(states[0], cos[0], sin[0])[None]


def _rotate_query_and_key(query: Tensor, key: Tensor, cos: Tensor, sin: Tensor) -> list[Tensor]:
    """`query` and `key` are [1, num_heads, num_tokens, head_dim]."""
    return [_rotate_states(part.transpose(1, 2), cos, sin).transpose(1, 2) for part in (query, key)]
