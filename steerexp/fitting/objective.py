"""What a fitted vector is fitted to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from cachetools import cached

from steerexp.core.pieces import Piece
from steerexp.core.stored_names import register_stored_name

if TYPE_CHECKING:
    from random import Random

    from torch import Tensor

    from steerexp.data.labelled import Labelled
    from steerexp.engine.jobs import Decoding, RequestOutput
    from steerexp.media import Medium
    from steerexp.models.base import Model

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Setup:
    """What the objectives of one fit share."""

    model: Model
    labelled: Labelled  # the media with their truth, and the vocabulary
    media: Sequence[Medium]  # those that are learnt from; the rest are held out
    prompt: str  # which asks for a description
    max_new_tokens: int


def once_per_setup(function: Callable[[Setup], T]) -> Callable[[Setup], T]:
    """A cache that does not keep the setup, and so its model, alive."""
    return cached(WeakKeyDictionary(), key=lambda setup: setup)(function)


@dataclass(frozen=True, eq=False)
class Exercise:
    """A question that the model is asked while it learns."""

    medium: Medium
    prompt: str
    decoding: Decoding
    truth: Any = None
    needs_response: bool = True  # to make its lessons


class Lesson(NamedTuple):
    """Tokens that the model is made to read, and a loss on what it predicts at the last few."""

    ids: Sequence[int]  # with the prompt's
    num_scored: int
    # From the steered and the unsteered log-probabilities, each [num_scored, vocabulary]
    loss: Callable[[Tensor, Tensor], Tensor]


@register_stored_name("steerexp.fitting.objective:Objective")
class Objective(Piece, ABC):
    """Lessons give the gradient. Costs, on held-out media, choose the strength."""

    rate: ClassVar[float] = 0.003  # the learning rate that suits it

    @abstractmethod
    def exercises(self, setup: Setup, medium: Medium, random: Random) -> Iterable[Exercise]:
        """They are drawn afresh in each epoch."""

    @abstractmethod
    def lessons(
        self,
        setup: Setup,
        exercise: Exercise,
        prompt_ids: list[int],
        response: Sequence[int],
        random: Random,
    ) -> Iterable[Lesson]:
        """`response` holds the tokens of the model as it is steered so far, if they are needed."""

    @abstractmethod
    def cost(
        self, setup: Setup, exercise: Exercise, response: RequestOutput, unsteered: RequestOutput
    ) -> float:
        """How bad a whole response is. One false claim costs about 1."""


def divergence(log_p: Tensor, log_q: Tensor) -> Tensor:
    """KL(p ‖ q), summed over the positions."""
    return (log_p.exp() * (log_p - log_q)).sum()
