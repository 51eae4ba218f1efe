"""Right answers to yes/no questions on whether something is there."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from random import Random

from torch import Tensor

from steerexp.benchmarks.presence import QUESTIONS, co_occurrence, with_article
from steerexp.core.stored_names import register_stored_name
from steerexp.data.vocabularies import Vocabulary
from steerexp.engine.jobs import Decoding, RequestOutput
from steerexp.fitting.objective import Exercise, Lesson, Objective, Setup, once_per_setup
from steerexp.media import Medium
from steerexp.scoring.yes_or_no import read_yes_no

_INSTRUCTIONS = (
    *["\nAnswer the question using a single word or phrase."] * 2,
    " Answer yes or no.",
    " Please answer with yes or no.",
)
_SHORT = Decoding(max_new_tokens=4)


@register_stored_name("steerexp.fitting.presence:PresenceObjective")
@dataclass(frozen=True)
class PresenceObjective(Objective):
    """Cross-entropy of the right word, which for each class is as often yes as no."""

    per_medium: int = 2  # present objects at most, on average; as many absent ones overall
    weight: float = 1.0

    def exercises(self, setup: Setup, medium: Medium, random: Random) -> Iterator[Exercise]:
        truth = setup.labelled.objects[medium]
        chances = _balances(setup)(self.per_medium).chances(truth)
        asked = [name for name, chance in chances.items() if random.random() < chance]
        question = QUESTIONS[medium.modality] + random.choice(_INSTRUCTIONS)
        for name in asked:
            prompt = question.replace("{a} {object}", with_article(name)).replace("{object}", name)
            answer = "yes" if name in truth else "no"
            yield Exercise(medium, prompt, _SHORT, answer, needs_response=False)

    def lessons(
        self,
        setup: Setup,
        exercise: Exercise,
        prompt_ids: list[int],
        response: Sequence[int],
        random: Random,
    ) -> Iterator[Lesson]:
        yes, no = setup.model.yes_no_ids
        right = yes if exercise.truth == "yes" else no

        def loss(steered: Tensor, unsteered: Tensor) -> Tensor:
            return -self.weight * steered[0, right].logsumexp(0)

        if right:
            yield Lesson(prompt_ids, 1, loss)

    def cost(
        self, setup: Setup, exercise: Exercise, response: RequestOutput, unsteered: RequestOutput
    ) -> float:
        return (read_yes_no(response.text, exercise.prompt) != exercise.truth) / 2


class Balance:
    """How often to ask about each class, so that its name says nothing of the answer.

    Otherwise a vector can learn to say yes to a common class without looking.
    """

    def __init__(
        self, truths: Sequence[frozenset[str]], vocabulary: Vocabulary, per_medium: int
    ) -> None:
        self._vocabulary, self._per_medium = vocabulary, per_medium
        self._together = co_occurrence(truths)
        # Sums over the media, by class. The noes fall short of the yeses where few media lack it.
        self._yeses = _summed(map(self._chances_of_yes, truths))
        self._appeal = _summed(map(self._appeals, truths))
        self._noes = _summed(map(self._chances_of_no, truths))

    def chances(self, truth: frozenset[str]) -> dict[str, float]:
        """Of a question on each class, for a medium that has those in `truth`."""
        present = {
            name: chance * self._noes[name] / self._yeses[name]
            for name, chance in self._chances_of_yes(truth).items()
            if name in self._noes
        }
        return present | self._chances_of_no(truth)

    def _chances_of_yes(self, truth: frozenset[str]) -> dict[str, float]:
        return {name: min(1, self._per_medium / len(truth)) for name in sorted(truth)}

    def _chances_of_no(self, truth: frozenset[str]) -> dict[str, float]:
        return {
            name: min(1, self._yeses[name] * appeal / self._appeal[name])
            for name, appeal in self._appeals(truth).items()
            if name in self._appeal
        }

    def _appeals(self, truth: frozenset[str]) -> dict[str, float]:
        """Of each class that is surely absent: more, the more often it goes with these."""
        possible = {name for known in truth for name in self._vocabulary.overlapping(known)}
        return {
            name: 1 + sum(self._together[name][known] for known in truth)
            for name in sorted(self._together.keys() - possible)
        }


def _summed(rows: Iterable[dict[str, float]]) -> dict[str, float]:
    sums: dict[str, float] = {}
    for row in rows:
        for name, value in row.items():
            sums[name] = sums.get(name, 0) + value
    return sums


@once_per_setup
def _balances(setup: Setup) -> Callable[[int], Balance]:
    """By `per_medium`."""
    truths = [setup.labelled.objects[medium] for medium in setup.media]
    return cache(partial(Balance, truths, setup.labelled.vocabulary))
