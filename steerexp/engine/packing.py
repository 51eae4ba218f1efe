"""Several token sequences on one media input in one differentiable pass, without a KV cache."""

from collections import abc
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from steerexp.engine.encoder_cache import MediaInput
from steerexp.engine.model_inputs import build_prefill_inputs
from steerexp.engine.sequence import Sequence, Span
from steerexp.models import onednn
from steerexp.models.attention import IMPLEMENTATION
from steerexp.steering.sites import Change


class PackedSequences:
    """The prefix tree of `sequences`, flattened. Each token attends to its ancestors.

    Attributes:
        token_indices: For each sequence, the index of each of its tokens in the packed batch.
    """

    def __init__(self, media: MediaInput, sequences: abc.Sequence[abc.Sequence[int]]) -> None:
        self.media = media
        nodes: dict[tuple[int, int], int] = {}  # by parent node and token id
        self.token_indices: list[list[int]] = []
        for token_ids in sequences:
            path = [-1]
            for token_id in token_ids:
                path.append(nodes.setdefault((path[-1], token_id), len(nodes)))
            self.token_indices.append(path[1:])
        self._token_ids = np.array([token_id for _, token_id in nodes])
        self._positions = np.zeros(len(nodes), np.int64)
        self._is_visible = torch.eye(len(nodes), dtype=torch.bool)  # [num_tokens, num_tokens]
        for (parent, _), node in nodes.items():
            if parent >= 0:
                self._positions[node] = self._positions[parent] + 1
                self._is_visible[node] |= self._is_visible[parent]
        for node, last in enumerate(media.get_last_visible(np.arange(media.prefix_length))):
            self._is_visible[node, node : last + 1] = True
        self._masks: dict[int | None, Tensor] = {}  # by sliding window

    def compute_hidden_states(self) -> Tensor:
        """Return the decoder's output [num_tokens, hidden_size], under any attached hooks."""
        model = self.media.model
        # Every sequence starts with the media prefix, so the packed batch does too.
        span = Span(Sequence(self.media, self._token_ids), 0, len(self._token_ids))
        inputs = build_prefill_inputs(model, [span], self._positions)
        model.decoder.set_attn_implementation(IMPLEMENTATION)
        return model.decoder(**inputs, batch_attention=self).last_hidden_state[0]

    def attend(
        self,
        module: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float,
        window: int | None,
        score_changes: abc.Sequence[Change],
    ) -> Tensor:
        """See `BatchAttention.attend`."""
        if module.is_causal:
            mask = self._get_mask(query, query.shape[1] // key.shape[1], window)
        else:
            key, value = self._cross_attention[module.layer_idx, :, None].to(query.device)
            mask = None
        # Query heads with one KV head are concatenated, so keys are never repeated.
        queries = query.reshape(1, key.shape[1], -1, query.shape[3])
        output = onednn.attention(queries, key, value, mask, scale)
        return output.reshape(query.shape).transpose(1, 2)

    @cached_property
    def _cross_attention(self) -> Tensor:
        assert self.media.encoded.cross_attention is not None
        return self.media.encoded.cross_attention.clone()  # autograd rejects inference tensors

    def _get_mask(self, query: Tensor, group_size: int, window: int | None) -> Tensor:
        """Return an additive mask [group_size * num_tokens, num_tokens]."""
        if window not in self._masks:
            is_visible = self._is_visible
            if window:
                distances = self._positions[:, None] - self._positions
                is_visible = is_visible & torch.from_numpy(distances < window)
            mask = torch.where(is_visible, 0, -torch.inf).to(query)
            self._masks[window] = mask.repeat(group_size, 1)
        return self._masks[window].to(query.device)
