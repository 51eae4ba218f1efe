"""ASD Eq. 1: the mean of the positive states minus the mean of the negative ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from steerexp.core.stored_names import register_stored_name
from steerexp.directions.estimators.base import Estimator, LabelledStates, Labelling

if TYPE_CHECKING:
    from torch import Tensor


@register_stored_name("steerexp.directions.estimators.mean_difference:MeanDifference")
@dataclass(frozen=True)
class MeanDifference(Estimator):
    labelling: Labelling = "sentence"

    def direction(self, examples: Iterator[LabelledStates]) -> "Tensor":
        sums: list[Any] = [0, 0]
        counts = [0, 0]
        for example in examples:
            for side, states in enumerate(example):
                sums[side] += states.double().sum(0)
                counts[side] += len(states)
        return sums[0] / counts[0] - sums[1] / counts[1]
