"""What is done to a state. The engine and `attach` call these same functions."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from steerexp.core.errors import SteerexpError
from steerexp.core.pieces import Piece
from steerexp.core.stored_names import register_stored_name

if TYPE_CHECKING:
    from torch import Tensor


@register_stored_name("steerexp.steering.edits:Edit")
class Edit(Piece, ABC):
    needs_direction: ClassVar[bool] = True  # if not, and none is given, it receives zeros

    @abstractmethod
    def __call__(self, state: Tensor, direction: Tensor, strength: Tensor) -> Tensor:
        """The new state. It is never used where the strength is 0.

        All three are float32, have a row for each token, and broadcast against each other. Rows
        belong to different questions and settings, so each must be treated on its own. Change
        no argument in place.
        """


@register_stored_name("steerexp.steering.edits:Add")
@dataclass(frozen=True)
class Add(Edit):
    """ASD Eq. 2: h + λv."""

    def __call__(self, state: Tensor, direction: Tensor, strength: Tensor) -> Tensor:
        return state + strength * direction


@register_stored_name("steerexp.steering.edits:AddAndRescale")
@dataclass(frozen=True)
class AddAndRescale(Edit):
    """AVS Eqs. 2 and 3: h + λv, brought back to the norm of h."""

    def __call__(self, state: Tensor, direction: Tensor, strength: Tensor) -> Tensor:
        moved = state + strength * direction
        return moved * (norm(state) / norm(moved))


@register_stored_name("steerexp.steering.edits:Amplify")
@dataclass(frozen=True)
class Amplify(Edit):
    """s + λ|s|, which at `AttentionScores` makes the model look at its media more."""

    needs_direction = False

    def __call__(self, state: Tensor, direction: Tensor, strength: Tensor) -> Tensor:
        return state + strength * state.abs()


def norm(states: Tensor) -> Tensor:
    """Over the last axis, and safe to divide by."""
    return states.norm(dim=-1, keepdim=True).clamp_min(1e-30)


def unit(states: Tensor) -> Tensor:
    return states / norm(states)


def turned(states: Tensor, direction: Tensor, amount: Tensor) -> Tensor:
    """Towards the direction, by an amount that depends on neither's length. The norm is kept."""
    return norm(states) * unit(unit(states) + amount * unit(direction))


def apply_edit(edit: Edit, state: Tensor, direction: Tensor, strength: Tensor) -> Tensor:
    """state: [tokens, ...] in the model's dtype; direction: [tokens, size]; strength: [tokens]"""
    ones = [1] * (state.ndim - 2)
    if (size := direction.shape[1]) == math.prod(state.shape[1:]):
        direction = direction.reshape(state.shape)
    elif size in (1, state.shape[-1]):
        direction = direction.reshape(-1, *ones, size)
    else:
        raise SteerexpError(
            f"a direction of width {size} does not fit states of shape {list(state.shape[1:])}"
        )
    edited = edit(state.float(), direction, strength.reshape(-1, *ones, 1))
    if edited.shape != state.shape:
        raise SteerexpError(
            f"{type(edit).__name__} turned states of shape {list(state.shape)} "
            f"into {list(edited.shape)}"
        )
    return edited.to(state.dtype)
