"""What every estimator takes and gives."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from steerexp.core.pieces import Piece
from steerexp.core.stored_names import register_stored_name

if TYPE_CHECKING:
    from torch import Tensor

Labelling = Literal["sentence", "mention"]


class LabelledStates(NamedTuple):
    """Those of one description or one pair: [states, layers, width]. Either side may have none."""

    positive: "Tensor"  # to steer towards
    negative: "Tensor"  # and away from


@register_stored_name("steerexp.directions.estimators.base:Estimator")
class Estimator(Piece, ABC):
    """Its direction is stored under its `key`, which covers its settings and a user's code."""

    labelling: Labelling = "sentence"  # which states of a description count, and on which side

    @property
    def num_directions(self) -> int:
        """For each layer, side by side."""
        return 1

    @abstractmethod
    def direction(self, examples: Iterator[LabelledStates]) -> "Tensor":
        """[layers, width]. The examples are computed as they are read, and can be read once."""
