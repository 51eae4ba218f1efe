"""AVS section 3.1: at which layers does the steering direction tell right answers from wrong?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from steerexp.core.errors import SteerexpError
from steerexp.engine.engine import Engine
from steerexp.engine.jobs import Decoding, Request
from steerexp.media import Question
from steerexp.steering.plans import Branch, Plan, View
from steerexp.steering.vectors import Vector


class Reading(NamedTuple):
    question: Question
    state: Tensor  # at the last prompt token: [layers, width]
    direction: Tensor  # [layers, width]


def read_states(
    engine: Engine, questions: Sequence[Question], vector: Vector | None
) -> Iterator[Reading]:
    """Each question's state beside `vector` or, with none, beside its own direction."""
    views = [View("real")] if vector else [View("real"), View("blank")]
    plans = {Plan((Branch(view),)): str(view.kind) for view in views}
    one_token = Decoding(max_new_tokens=1)
    requests = [
        Request(*asked, plan, one_token, output_hidden_states=True)
        for asked in questions
        for plan in plans
    ]
    waiting: dict[Question, dict[str, Tensor]] = {}
    for request, response in engine.generate(requests):
        assert response.hidden_states is not None
        question = request.media, request.prompt
        states = waiting.setdefault(question, {})
        states[plans[request.plan]] = response.hidden_states[0].float()
        if len(states) == len(views):
            del waiting[question]
            direction = vector.direction if vector else states["real"] - states["blank"]
            yield Reading(question, states["real"], direction)


def cosines(reading: Reading) -> np.ndarray:
    return torch.cosine_similarity(reading.state, reading.direction, dim=1).numpy()


@dataclass(frozen=True)
class Influence:
    """The cosine between state and direction, for each answer and layer: [answers, layers]."""

    correct: np.ndarray
    incorrect: np.ndarray

    def __post_init__(self) -> None:
        if min(len(self.correct), len(self.incorrect)) < 2:
            raise SteerexpError(
                f"task=influence needs at least two answers of each kind, and has "
                f"{len(self.correct)} correct and {len(self.incorrect)} incorrect: use more samples"
            )

    @property
    def cohens_d(self) -> np.ndarray:
        """Correct minus incorrect, in pooled standard deviations."""
        groups = self.correct, self.incorrect
        squares = sum(len(group) * group.var(axis=0) for group in groups)
        spread = np.sqrt(squares / (sum(map(len, groups)) - 2))
        gap = self.correct.mean(axis=0) - self.incorrect.mean(axis=0)
        return np.divide(gap, spread, out=np.zeros_like(gap), where=spread > 0)

    def increase_set(self) -> list[int]:
        """As in the paper, half the layers and never the last two; here those of largest effect."""
        effects = np.abs(self.cohens_d)
        strongest = np.argsort(-effects[:-2], kind="stable")[: len(effects) // 2]
        return sorted(strongest.tolist())
