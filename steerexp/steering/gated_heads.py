"""Steer only those attention heads that have turned away from the direction."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import Field

from steerexp.core.stored_names import register_stored_name
from steerexp.steering.edits import Edit, unit
from steerexp.steering.methods import SteeringMethod
from steerexp.steering.sites import AttentionHeads

if TYPE_CHECKING:
    from torch import Tensor


@register_stored_name("steerexp.steering.gated_heads:GatedAdd")
@dataclass(frozen=True)
class GatedAdd(Edit):
    """h + λv where cos(h, v) is below the threshold, and h elsewhere."""

    threshold: float = 0.0

    def __call__(self, state: Tensor, direction: Tensor, strength: Tensor) -> Tensor:
        cosine = (unit(state) * unit(direction)).sum(-1, keepdim=True)
        return state + (cosine < self.threshold) * strength * direction


class GatedHeads(SteeringMethod):
    name: str = "gated_heads"
    threshold: float = Field(0.0, ge=-1, le=1)

    default_site = AttentionHeads()

    @property
    def default_edit(self) -> Edit:  # type: ignore[override]
        return GatedAdd(self.threshold)
