"""From media to lessons and costs: the objectives ask, and the engine answers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

import numpy as np

from steerexp.core.digests import seed_from
from steerexp.core.groups import grouped
from steerexp.engine.engine import Engine
from steerexp.engine.jobs import Request, RequestOutput
from steerexp.fitting.encodings import Encodings
from steerexp.fitting.objective import Exercise, Lesson, Objective, Setup
from steerexp.fitting.packing import PackedLessons
from steerexp.media import Medium
from steerexp.steering.plans import Plan


class _Asked(NamedTuple):
    origin: Medium  # the exercise's own medium may be a mixture that was made from it
    objective: Objective
    exercise: Exercise


class Curriculum:
    """All that it draws depends on `seed`, the medium and the epoch, so a fit can resume."""

    def __init__(
        self,
        setup: Setup,
        objectives: Sequence[Objective],
        engine: Engine,
        encodings: Encodings,
        seed: int,
    ) -> None:
        self._setup, self._objectives, self._seed = setup, objectives, seed
        self._engine, self._encodings = engine.with_encoder_cache(encodings), encodings

    def lessons(self, media: Sequence[Medium], plan: Plan, epoch: int) -> Iterator[PackedLessons]:
        """On what the model says under `plan`. Each is made as it is read."""
        asked = self._exercises(media, epoch)
        wanted = [entry.exercise for entry in asked if entry.exercise.needs_response]
        responses = self._answer(wanted, [plan], epoch)
        for medium, entries in grouped(asked, lambda entry: entry.exercise.medium).items():
            source, random = self._encodings.source(medium), self._random(medium, epoch, "lessons")
            lessons: list[Lesson] = []
            for _, objective, exercise in entries:
                prompt_ids = source.tokenize_prompt(exercise.prompt, source).tolist()
                tokens = responses[exercise, plan].tokens if exercise.needs_response else ()
                lessons += objective.lessons(self._setup, exercise, prompt_ids, tokens, random)
            if lessons:
                yield PackedLessons(source, lessons)

    def costs(self, media: Sequence[Medium], plans: Sequence[Plan]) -> np.ndarray:
        """Of greedy responses: [media, plans]. The first plan is the unsteered one."""
        asked = [
            entry._replace(exercise=_greedy(entry.exercise)) for entry in self._exercises(media)
        ]
        responses = self._answer([entry.exercise for entry in asked], plans)
        costs = {medium: np.zeros(len(plans)) for medium in media}
        for origin, objective, exercise in asked:
            arms = [responses[exercise, plan] for plan in plans]
            costs[origin] += [objective.cost(self._setup, exercise, arm, arms[0]) for arm in arms]
        return np.stack(list(costs.values()))

    def _exercises(self, media: Sequence[Medium], epoch: int = 0) -> list[_Asked]:
        asked = [
            _Asked(medium, objective, exercise)
            for medium in media
            for turn, objective in enumerate(self._objectives)
            for exercise in objective.exercises(
                self._setup, medium, self._random(medium, epoch, turn)
            )
        ]
        for entry in asked:
            self._encodings.prepare(entry.exercise.medium)
        return asked

    def _answer(
        self, exercises: Sequence[Exercise], plans: Sequence[Plan], epoch: int = 0
    ) -> dict[tuple[Exercise, Plan], RequestOutput]:
        seed = seed_from(self._seed, epoch)
        requests = {
            Request((asked.medium,), asked.prompt, plan, asked.decoding, seed): (asked, plan)
            for asked in exercises
            for plan in plans
        }
        return {
            requests[request]: response for request, response in self._engine.generate(requests)
        }

    def _random(self, medium: Medium, *purpose: object) -> Random:
        return Random(seed_from(self._seed, medium.digest, purpose))


def _greedy(exercise: Exercise) -> Exercise:
    return replace(exercise, decoding=exercise.decoding.model_copy(update={"temperature": 0.0}))
