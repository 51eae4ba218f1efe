"""DeCo (Wang et al., 2025): likely tokens, corrected by the early exit that is surest of one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import Field, NonNegativeFloat, PositiveInt

from steerexp.core.stored_names import register_stored_name
from steerexp.steering.combiners import Combiner, Step
from steerexp.steering.methods import Method
from steerexp.steering.plans import Plan
from steerexp.steering.schedules import LayerSet, Schedule, resolve_layers

if TYPE_CHECKING:
    from torch import Tensor

    from steerexp.steering.vectors import Vector

_RULED_OUT = 1e4  # finite, so that a token is left if the model may write none of the candidates


@register_stored_name("steerexp.steering.deco:ExitCorrection")
@dataclass(frozen=True)
class ExitCorrection(Combiner):
    """z + αμz' among the candidates. The exit z' gives one of them the highest probability, μ."""

    exits: tuple[int, ...]
    alpha: float
    mass: float
    max_candidates: int

    def layers(self, depth: int) -> Sequence[int]:
        return self.exits

    def __call__(self, step: Step) -> Tensor:
        logits = step.logits[0]
        chances, tokens = logits.softmax(1).topk(min(self.max_candidates, logits.shape[1]))
        is_candidate = chances.cumsum(1) - chances < self.mass
        highest, correction = chances.new_zeros(len(logits), 1), chances.new_zeros(tokens.shape)
        for early in step.exits():
            best = (early.softmax(1).gather(1, tokens) * is_candidate).amax(1, keepdim=True)
            correction = (best * early.gather(1, tokens)).where(best > highest, correction)
            highest = highest.maximum(best)
        kept = logits.gather(1, tokens)
        corrected = (kept + self.alpha * correction).where(is_candidate, kept - _RULED_OUT)
        return (logits - _RULED_OUT).scatter(1, tokens, corrected)


class DeCo(Method):
    name: str = "deco"
    alpha: NonNegativeFloat = 0.6
    exits: LayerSet | None = None
    mass: float = Field(0.9, gt=0, le=1)
    max_candidates: PositiveInt = 20

    def plan(self, schedule: Schedule, depth: int, vector: Vector | None) -> Plan:
        usual = f"{19 * depth // 32}..{27 * depth // 32}"  # the authors' are for 32 layers
        exits = resolve_layers(usual if self.exits is None else self.exits, depth, "method.exits")
        return Plan(
            combiner=ExitCorrection(
                tuple(sorted(exits)), self.alpha, self.mass, self.max_candidates
            )
        )
