"""Builds the decoder's arguments for a flat batch of tokens, and copies arrays to its device."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from steerexp.engine.encoder_cache import MediaInput
from steerexp.engine.sequence import Span
from steerexp.models.base import Model

Uploader = Callable[[Hashable, np.ndarray], Tensor]  # takes the array's name and the array


def upload(array: Any, device: torch.device) -> Tensor:
    """Copy `array` to `device`, asynchronously on CUDA. On MPS that could read freed memory."""
    tensor = torch.as_tensor(array)
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class StaticBuffers:
    """An `Uploader` that keeps one tensor for each name and shape, as CUDA graphs require."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._tensors: dict[Hashable, Tensor] = {}

    def __call__(self, name: Hashable, array: np.ndarray) -> Tensor:
        tensor, key = upload(array, self._device), (name, array.shape)
        if key not in self._tensors:
            self._tensors[key] = torch.empty_like(tensor)
        return self._tensors[key].copy_(tensor)


def get_position_offset(media: MediaInput) -> int:
    """Return the position minus the index of text after `media`. Only M-RoPE makes it nonzero."""
    positions = media.encoded.positions
    return 0 if positions is None else int(positions.max()) + 1 - positions.shape[1]


def build_decoder_inputs(
    model: Model, token_ids: Tensor, embeddings: Tensor, positions: Tensor
) -> dict[str, Any]:
    """Return the decoder's keyword arguments. See `Model.decoder_inputs` for the shapes."""
    # Given a 4D mask, the decoder builds none of its own.
    empty_mask = token_ids.new_empty(0, 0, 0, 0, dtype=torch.bool)
    inputs = model.decoder_inputs(token_ids, embeddings, positions)
    return inputs | {"attention_mask": empty_mask, "use_cache": False}


def build_prefill_inputs(model: Model, spans: list[Span], indices: np.ndarray) -> dict[str, Any]:
    """Return the decoder's keyword arguments, with encoder outputs in place of media tokens.

    Args:
        model: The model to embed with.
        spans: The tokens, which are concatenated in this order.
        indices: [num_tokens] the number of tokens that precede each one in its sequence.
    """
    ids = np.concatenate([sequence.token_ids[start:stop] for sequence, start, stop in spans])
    token_ids = upload(ids[None], model.device)
    embeddings, deepstack, offset = model.embed(token_ids), None, 0
    positions = np.tile(indices, (model.position_axes, 1))
    for sequence, start, stop in spans:
        encoded = sequence.media.encoded
        positions[:, offset : offset + stop - start] += get_position_offset(sequence.media)
        source = slice(start, min(stop, sequence.media.prefix_length))
        target = slice(offset, offset + source.stop - start)
        offset += stop - start
        if start >= source.stop:
            continue
        if encoded.embeddings is not None:
            embeddings[0, target] = encoded.embeddings[source]
        if encoded.positions is not None:
            positions[:, target] = encoded.positions[:, source]
        if encoded.deepstack is not None:
            if deepstack is None:
                deepstack = embeddings.new_zeros(len(encoded.deepstack), *embeddings.shape[1:])
            deepstack[:, target] = encoded.deepstack[:, source]
    inputs = build_decoder_inputs(model, token_ids, embeddings, upload(positions, model.device))
    return inputs if deepstack is None else inputs | model.deepstack_inputs(deepstack)
