"""Nullu (Yang et al., 2025): takes the subspace of hallucination out of the later MLPs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import PositiveInt

from steerexp.steering.methods import CaptionMethod
from steerexp.steering.plans import Branch, Plan, Steering
from steerexp.steering.projection import ProjectOut
from steerexp.steering.schedules import Schedule
from steerexp.steering.sites import MlpOutput

if TYPE_CHECKING:
    from steerexp.steering.vectors import Vector


class Nullu(CaptionMethod):
    name: str = "nullu"
    default_lambda: float = 1.0  # of schedule.lambda
    rank: PositiveInt = 4

    estimator = "subspace"

    @property
    def num_directions(self) -> int:
        return self.rank

    def plan(self, schedule: Schedule, depth: int, vector: Vector | None) -> Plan:
        assert vector is not None
        strengths = schedule.uniform_from(depth // 2, depth)
        # The axes are orthogonal, so taking out one after another takes out their span.
        steering = (
            Steering(axis, strengths, schedule.positions, ProjectOut(), MlpOutput())
            for axis in vector.split(self.rank)
        )
        return Plan((Branch.steered(*steering),))
