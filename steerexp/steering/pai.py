"""PAI (Liu et al., 2024): more attention to the media, and a contrast with the prompt alone."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from steerexp.steering.edits import Amplify
from steerexp.steering.methods import Method
from steerexp.steering.plans import ABSENT, Branch, Plan, Steering
from steerexp.steering.schedules import Schedule
from steerexp.steering.sites import AttentionScores

if TYPE_CHECKING:
    from steerexp.steering.vectors import Vector


class PAI(Method):
    name: str = "pai"
    default_lambda: float = 0.5  # of schedule.lambda
    gamma: float = Field(1.1, ge=1)
    plausibility: float = Field(0.1, ge=0, le=1)

    schedule_keys = ("lambda", "layers")

    def plan(self, schedule: Schedule, depth: int, vector: Vector | None) -> Plan:
        strengths = schedule.uniform_from(min(2, depth - 1), depth)
        raised = Steering(None, strengths, "generated", Amplify(), AttentionScores())
        # γ log p − (γ − 1) log q differs from the same sum of logits by a constant.
        strong, weak = Branch.steered(raised), Branch(ABSENT)
        return Plan.contrastive(strong, weak, self.gamma - 1, self.plausibility)
