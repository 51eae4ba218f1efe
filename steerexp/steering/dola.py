"""DoLa (Chuang et al., 2024): the last layer against the early exit that is least like it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import Field, PositiveFloat

from steerexp.core.stored_names import register_stored_name
from steerexp.steering.combiners import EMBEDDINGS, Combiner, Step
from steerexp.steering.methods import Method
from steerexp.steering.plans import Plan
from steerexp.steering.schedules import LayerSet, Schedule, resolve_layers

if TYPE_CHECKING:
    from torch import Tensor

    from steerexp.steering.vectors import Vector


@register_stored_name("steerexp.steering.dola:LayerContrast")
@dataclass(frozen=True)
class LayerContrast(Combiner):
    """log p − log q for the exit q that diverges most from p, under a repetition penalty."""

    exits: tuple[int, ...]
    repetition_penalty: float

    def layers(self, depth: int) -> Sequence[int]:
        return self.exits

    def __call__(self, step: Step) -> Tensor:
        log_p = step.logits[0].log_softmax(1)
        p, scores = log_p.exp(), log_p
        most = log_p.new_full((len(log_p), 1), -float("inf"))
        for early in step.exits(with_norm=False):
            log_q = early.log_softmax(1)
            # KL(M‖p) + KL(M‖q), with M = (p + q) / 2
            mean = (p + log_q.exp()) / 2
            divergence = (2 * mean.xlogy(mean) - mean * (log_p + log_q)).sum(1, keepdim=True)
            scores = (log_p - log_q).where(divergence > most, scores)
            most = most.maximum(divergence)
        seen, penalty = scores.gather(1, step.tokens), self.repetition_penalty
        return scores.scatter(1, step.tokens, (seen * penalty).where(seen < 0, seen / penalty))


class DoLa(Method):
    name: str = "dola"
    exits: LayerSet = "early"
    repetition_penalty: PositiveFloat = 1.2
    plausibility: float = Field(0.1, ge=0, le=1)

    def plan(self, schedule: Schedule, depth: int, vector: Vector | None) -> Plan:
        every_other = range(EMBEDDINGS, depth - 1, 2)
        middle = max(len(every_other) // 2, 1)
        halves = {"early": every_other[:middle], "late": every_other[-middle:]}
        exits = halves.get(str(self.exits)) or resolve_layers(self.exits, depth, "method.exits")
        combiner = LayerContrast(tuple(sorted(exits)), self.repetition_penalty)
        return Plan(plausibility=self.plausibility, combiner=combiner)
