"""The attention function that steerexp plugs into transformers' decoders."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from steerexp.core.errors import SteerexpError
from steerexp.steering.sites import Change

IMPLEMENTATION = "steerexp"


@contextmanager
def restoring_attention(decoder: Any) -> Iterator[None]:
    """Give the decoder its attention function back when the block ends."""
    implementation = decoder.config._attn_implementation  # it has no public getter
    try:
        yield
    finally:
        decoder.set_attn_implementation(implementation)


def score_bias(scores: Tensor, is_media: Tensor | None, changes: Sequence[Change]) -> Tensor:
    """What the changes at `AttentionScores` add to scores [tokens, heads, keys].

    is_media: [tokens, keys], or None if every key is.
    """
    changed = scores.transpose(1, 2)
    for change in changes:
        changed = change(changed)
    bias = changed.transpose(1, 2) - scores
    return bias if is_media is None else torch.where(is_media[:, None], bias, 0)


def media_token_ids(config: Any) -> list[int]:
    """The tokens whose places in a prompt an encoder fills."""
    ids = (getattr(config, f"{modality}_token_id", None) for modality in ("image", "audio"))
    if found := [token for token in ids if token is not None]:
        return found
    raise SteerexpError(f"{config.model_type} names no image_token_id and no audio_token_id")


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    *,
    batch_attention: Any = None,
    score_changes: Sequence[Change] = (),
    is_media: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """query: [batch, heads, tokens, size]

    The engine passes `batch_attention`, and `attach` passes `is_media`.
    """
    scaling = options.get("scaling") or query.shape[3] ** -0.5
    if batch_attention is not None:
        window = options.get("sliding_window")
        return batch_attention.attend(
            module, query, key, value, scaling, window, score_changes
        ), None
    if score_changes:
        num_rows, num_heads, num_tokens, _ = query.shape
        keys = key.repeat_interleave(num_heads // key.shape[1], dim=1)
        scores = (scaling * query @ keys.mT).transpose(1, 2).flatten(0, 1)
        if is_media is not None:  # a sliding window's cache keeps only the latest keys
            is_media = is_media[:, -key.shape[2] :].repeat_interleave(num_tokens, 0).to(key.device)
        bias = score_bias(scores, is_media, score_changes)
        options["position_bias"] = bias.unflatten(0, (num_rows, num_tokens)).transpose(1, 2)
    return sdpa_attention_forward(module, query, key, value, mask, **options)


AttentionInterface.register(IMPLEMENTATION, _attention)
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
