"""From the branches' logits to the scores of the next token."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from more_itertools import chunked

from steerexp.core.pieces import Piece
from steerexp.core.stored_names import register_stored_name

if TYPE_CHECKING:
    from torch import Tensor

EMBEDDINGS = -1  # the layer before the first block
_HEAD_ROWS = 128  # fewer wait for its weight to be read


@dataclass(frozen=True)
class Step:
    """One decoding step of several answers. Rows must be treated each on its own."""

    logits: Sequence[Tensor]  # of each branch, in float32: [answers, vocabulary]
    index: Tensor  # how many tokens each answer has so far: [answers, 1]
    tokens: Tensor  # the first branch's so far, padded with copies of its first: [answers, n]
    states: Mapping[int, Tensor]  # the first branch's block outputs, by layer: [answers, width]
    final_norm: Callable[[Tensor], Tensor]
    head: Callable[[Tensor], Tensor]  # an early exit is `head(final_norm(states[layer]))`
    requires_norm: bool = False  # unnormalised states are out of the head's range, as on Gemma

    def exits(self, with_norm: bool = True) -> Iterator[Tensor]:
        """The early exit of each of `states`, in their order. Several share a call of the head."""
        import torch

        with_norm |= self.requires_norm
        states = map(self.final_norm, self.states.values()) if with_norm else self.states.values()
        for together in chunked(states, max(_HEAD_ROWS // len(self.index), 1)):
            yield from self.head(torch.cat(together)).chunk(len(together))


@register_stored_name("steerexp.steering.combiners:Combiner")
class Combiner(Piece, ABC):
    def layers(self, depth: int) -> Sequence[int]:
        """Those whose states it wants in `Step.states`."""
        return ()

    @abstractmethod
    def __call__(self, step: Step) -> Tensor:
        """Scores [answers, vocabulary], which may be −∞. Change no argument in place."""
