"""Whisper's own guard against hallucination: its probability that a clip holds no speech."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from steerexp.steering.methods import Method
from steerexp.steering.plans import Plan
from steerexp.steering.schedules import Schedule

if TYPE_CHECKING:
    from steerexp.steering.vectors import Vector


class NoSpeech(Method):
    name: str = "no_speech"
    threshold: float = Field(0.6, ge=0, le=1)

    modalities = ("audio",)

    def plan(self, schedule: Schedule, depth: int, vector: Vector | None) -> Plan:
        return Plan(no_speech_threshold=self.threshold)
