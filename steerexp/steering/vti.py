"""VTI (Liu et al., 2025): each MLP's output is turned along the direction of faithful captions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from steerexp.core.stored_names import register_stored_name
from steerexp.steering.edits import Edit, turned
from steerexp.steering.methods import CaptionMethod
from steerexp.steering.plans import Branch, Plan, Steering
from steerexp.steering.schedules import Schedule
from steerexp.steering.sites import MlpOutput

if TYPE_CHECKING:
    from torch import Tensor

    from steerexp.steering.vectors import Vector


@register_stored_name("steerexp.steering.vti:Turn")
@dataclass(frozen=True)
class Turn(Edit):
    """‖m‖ · u(u(m) + 0.1 λ u(v)), where u scales to length 1."""

    def __call__(self, state: Tensor, direction: Tensor, strength: Tensor) -> Tensor:
        return turned(state, direction, 0.1 * strength)


class VTI(CaptionMethod):
    name: str = "vti"
    default_lambda: float = 0.8  # of schedule.lambda

    estimator = "mean_and_component"

    def plan(self, schedule: Schedule, depth: int, vector: Vector | None) -> Plan:
        strengths = schedule.uniform(schedule.lambda_, depth)
        steering = Steering(vector, strengths, schedule.positions, Turn(), MlpOutput())
        return Plan((Branch.steered(steering),))
