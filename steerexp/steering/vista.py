"""VISTA (Li et al., 2025): each question's visual direction, and logits mixed with earlier ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import TYPE_CHECKING

from pydantic import Field, PositiveInt

from steerexp.core.stored_names import register_stored_name
from steerexp.steering.combiners import Combiner, Step
from steerexp.steering.edits import Edit, turned, unit
from steerexp.steering.methods import Method
from steerexp.steering.plans import ABSENT, Branch, Contrast, Plan, Steering
from steerexp.steering.schedules import Schedule
from steerexp.steering.sites import MlpOutput

if TYPE_CHECKING:
    from torch import Tensor

    from steerexp.steering.vectors import Vector


@register_stored_name("steerexp.steering.vista:TurnIfOpposed")
@dataclass(frozen=True)
class TurnIfOpposed(Edit):
    """‖m‖ · u(u(m) + λ(1 + max(0, −cos(m, v))) · u(v)), where u scales to length 1."""

    def __call__(self, state: Tensor, direction: Tensor, strength: Tensor) -> Tensor:
        cosine = (unit(state) * unit(direction)).sum(-1, keepdim=True)
        return turned(state, direction, strength * (1 - cosine.clamp_max(0)))


@register_stored_name("steerexp.steering.vista:SelfLogits")
@dataclass(frozen=True)
class SelfLogits(Combiner):
    """(1 − γ)z + γ · the mean logits of the `window` layers before the last: see `Step.exits`."""

    gamma: float
    window: int

    def layers(self, depth: int) -> Sequence[int]:
        return range(max(depth - 1 - self.window, 0), depth - 1)

    def __call__(self, step: Step) -> Tensor:
        if step.requires_norm:  # Gemma 3n's head also caps its logits, so it is not linear
            total = reduce(add, step.exits())
            return step.logits[0].lerp(total / len(step.states), self.gamma)
        first, *others = (state.float() for state in step.states.values())
        mean = sum(others, first) / len(step.states)  # the head is linear, so it runs once
        return step.logits[0].lerp(step.head(mean), self.gamma)


class Vista(Method):
    name: str = "vista"
    default_lambda: float = 0.17  # of schedule.lambda
    gamma: float = Field(0.3, ge=0, le=1)
    window: PositiveInt = 6

    schedule_keys = ("lambda", "layers", "positions")

    def plan(self, schedule: Schedule, depth: int, vector: Vector | None) -> Plan:
        strengths = schedule.uniform(schedule.lambda_, depth)
        steering = Steering(
            Contrast(weak=ABSENT), strengths, schedule.positions, TurnIfOpposed(), MlpOutput()
        )
        combiner = SelfLogits(self.gamma, self.window) if self.gamma else None
        return Plan((Branch.steered(steering),), combiner=combiner)
