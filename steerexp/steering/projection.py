"""Directional ablation: take a direction out of the state."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from steerexp.core.stored_names import register_stored_name
from steerexp.steering.edits import Edit, unit
from steerexp.steering.methods import CalibratedSteering

if TYPE_CHECKING:
    from torch import Tensor


@register_stored_name("steerexp.steering.projection:ProjectOut")
@dataclass(frozen=True)
class ProjectOut(Edit):
    """h − λ(h·u)u for the unit direction u. At λ = 1 nothing of it is left."""

    def __call__(self, state: Tensor, direction: Tensor, strength: Tensor) -> Tensor:
        axis = unit(direction)
        return state - strength * (state * axis).sum(-1, keepdim=True) * axis


class Projection(CalibratedSteering):
    name: str = "project"
    default_lambda: float = 1.0  # of schedule.lambda

    default_edit = ProjectOut()
