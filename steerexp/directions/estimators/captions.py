"""The estimators of VTI and Nullu, on pairs of a faithful and a hallucinated caption."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from steerexp.core.errors import SteerexpError
from steerexp.core.stored_names import register_stored_name
from steerexp.directions.estimators.base import Estimator, LabelledStates

if TYPE_CHECKING:
    from torch import Tensor


@register_stored_name("steerexp.directions.estimators.captions:CaptionEstimator")
class CaptionEstimator(Estimator):
    """Each caption gives one state. That of the last block is read after the final norm."""

    averages_tokens: ClassVar[bool]  # over the media, prompt and caption; else it takes the last


@register_stored_name("steerexp.directions.estimators.captions:MeanAndComponent")
@dataclass(frozen=True)
class MeanAndComponent(CaptionEstimator):
    """The mean difference, plus the first principal component of all layers' differences."""

    averages_tokens = False

    def direction(self, examples: Iterator[LabelledStates]) -> "Tensor":
        differences = _differences(examples)
        mean = differences.mean(0)
        centred = (differences - mean).flatten(1)
        (component,) = _axes(centred, 1)
        projections = centred @ component
        # Differences that do not vary have no component, and the sign of 0 removes it.
        return mean + projections[projections.abs().argmax()].sign() * component.view_as(mean)


@register_stored_name("steerexp.directions.estimators.captions:Subspace")
@dataclass(frozen=True)
class Subspace(CaptionEstimator):
    """Each layer's top right singular vectors of the differences: [layers, rank * width]."""

    rank: int
    averages_tokens = True

    @property
    def num_directions(self) -> int:
        return self.rank

    def direction(self, examples: Iterator[LabelledStates]) -> "Tensor":
        differences = _differences(examples)
        if self.rank > min(len(differences), differences.shape[2]):
            raise SteerexpError(
                f"method.rank={self.rank} needs at least as many pairs of captions and as wide a "
                f"model, but there are {len(differences)} pairs of width {differences.shape[2]}"
            )
        return _axes(differences.transpose(0, 1), self.rank).flatten(1)


def _differences(examples: Iterator[LabelledStates]) -> "Tensor":
    """[pairs, layers, width]"""
    import torch

    return torch.cat([faithful - hallucinated for faithful, hallucinated in examples])


def _axes(rows: "Tensor", count: int) -> "Tensor":
    """The top right singular vectors of [..., rows, width]: [..., count, width]."""
    import torch

    return torch.linalg.svd(rows, full_matrices=False).Vh[..., :count, :]
