"""M3ID (Favero et al., 2024): a contrast with the prompt alone that grows along the answer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from steerexp.core.stored_names import register_stored_name
from steerexp.steering.combiners import Combiner, Step
from steerexp.steering.methods import Method
from steerexp.steering.plans import ABSENT, Branch, Plan
from steerexp.steering.schedules import Schedule

if TYPE_CHECKING:
    from torch import Tensor

    from steerexp.steering.vectors import Vector

_MAX_EXPONENT = 50  # keeps the weight finite; long before, the contrast alone decides


@register_stored_name("steerexp.steering.m3id:GrowingContrast")
@dataclass(frozen=True)
class GrowingContrast(Combiner):
    """log p + 1[max p < confidence] · (exp(decay · (t + offset)) − 1) · (log p − log q)"""

    decay: float
    confidence: float
    offset: int

    def __call__(self, step: Step) -> Tensor:
        log_p, log_q = (logits.log_softmax(1) for logits in step.logits)
        is_unsure = log_p.amax(1, keepdim=True).exp() < self.confidence
        weight = (self.decay * (step.index + self.offset)).clamp_max(_MAX_EXPONENT).expm1()
        return log_p + is_unsure * weight * (log_p - log_q)


class M3ID(Method):
    name: str = "m3id"
    decay: NonNegativeFloat = 0.02
    confidence: float = Field(0.3, ge=0, le=1)
    offset: NonNegativeInt = 0
    plausibility: float = Field(0.0, ge=0, le=1)

    def plan(self, schedule: Schedule, depth: int, vector: Vector | None) -> Plan:
        combiner = GrowingContrast(self.decay, self.confidence, self.offset)
        return Plan((Branch(), Branch(ABSENT)), plausibility=self.plausibility, combiner=combiner)
