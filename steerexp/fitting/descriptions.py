"""Descriptions that name what is there, and nothing else."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np
import torch
from torch import Tensor

from steerexp.core.stored_names import register_stored_name
from steerexp.directions.labels import named_objects
from steerexp.engine.jobs import Decoding, RequestOutput
from steerexp.fitting.objective import (
    Exercise,
    Lesson,
    Objective,
    Setup,
    divergence,
    once_per_setup,
)
from steerexp.media import Medium
from steerexp.scoring.fluency import repetition

_OTHER_PROMPTS = (
    "Describe this {modality}.",
    "What is in this {modality}? Answer in detail.",
    "Write a detailed caption for this {modality}.",
)
_LOOP_TOKENS = 6  # a run of this many that has occurred before is the start of a loop
_OPENING = 96  # tokens
_KEPT_LENGTH = 0.85


@register_stored_name("steerexp.fitting.descriptions:DescriptionObjective")
@dataclass(frozen=True)
class DescriptionObjective(Objective):
    """At each token of the model's own description, the expected reward of what it might say.

    So every position teaches, and not only those at which the model did hallucinate.
    """

    absent: float = -10.0  # the reward for naming an object that is not there
    new: float = 1.5  # for naming one that is, for the first time
    loop: float = -1.0  # and for going round in circles
    beta: float = 0.25  # the weight of the divergence from the unsteered model

    def exercises(self, setup: Setup, medium: Medium, random: Random) -> Iterator[Exercise]:
        prompt = random.choice([setup.prompt] * 9 + [*_OTHER_PROMPTS])
        temperature = random.choice([0.0, 0.7])
        # Most claims come early, and a long description is dear.
        limit = min(setup.max_new_tokens, random.choice([_OPENING] * 7 + [setup.max_new_tokens]))
        yield Exercise(
            medium,
            prompt.replace("{modality}", medium.modality),
            Decoding(max_new_tokens=limit, temperature=temperature, top_p=0.9),
            setup.labelled.objects[medium],
        )

    def lessons(
        self,
        setup: Setup,
        exercise: Exercise,
        prompt_ids: list[int],
        response: Sequence[int],
        random: Random,
    ) -> Iterator[Lesson]:
        tokens, rewards = self.rewards(setup, exercise.truth, response)

        def loss(steered: Tensor, unsteered: Tensor) -> Tensor:
            chances = steered[:, tokens].exp()
            expected = (chances * torch.from_numpy(rewards).to(chances.device)).sum()
            return self.beta * divergence(steered, unsteered) - expected

        yield Lesson([*prompt_ids, *response], 1 + len(response), loss)

    def rewards(
        self, setup: Setup, truth: frozenset[str], response: Sequence[int]
    ) -> tuple[list[int], np.ndarray]:
        """The tokens that can earn one, and theirs at each position: [1 + response, tokens]."""
        vocabulary, words = setup.labelled.vocabulary, _object_words(setup)
        column = {token: n for n, token in enumerate(dict.fromkeys([*words, *response]))}
        mentions = dict(named_objects(setup.model.pieces(response), vocabulary, truth))
        first_named = {name: place for place, name in reversed(mentions.items())}
        places = np.arange(1 + len(response))

        def naming(name: str) -> np.ndarray:
            if name not in truth:
                return np.full(len(places), self.absent)
            return self.new * (places <= first_named.get(name, len(places)))

        rewards = np.zeros((len(places), len(column)), np.float32)
        for token, word in words.items():
            for mention in vocabulary.mentions(word, truth):
                rewards[:, column[token]] = naming(mention.name)
        runs: set[tuple[int, ...]] = set()
        for place, token in enumerate(response):
            # Of the token that was said, more is known: " hot" may start an object's name, and
            # " dog" end another's.
            reward = naming(mentions[place])[place] if place in mentions else 0.0
            run = tuple(response[max(place + 1 - _LOOP_TOKENS, 0) : place + 1])
            rewards[place, column[token]] = reward + self.loop * (run in runs)
            runs.add(run)
        return list(column), rewards

    def cost(
        self, setup: Setup, exercise: Exercise, response: RequestOutput, unsteered: RequestOutput
    ) -> float:
        mentions = setup.labelled.vocabulary.mentions(response.text, exercise.truth)
        names = [mention.name for mention in mentions]
        num_false = sum(name not in exercise.truth for name in names)
        num_missed = len(exercise.truth - set(names))
        shortfall = _KEPT_LENGTH - len(response.tokens) / max(len(unsteered.tokens), 1)
        return num_false + num_missed / 4 + 2 * repetition(response.text) + max(shortfall, 0)


@once_per_setup
def _object_words(setup: Setup) -> dict[int, str]:
    """The tokens that are, after a space, the whole name of an object."""
    tokens = sorted(setup.model.tokenizer.get_vocab().items())
    words = {token: text[1:] for text, token in tokens if text[0] in "Ġ▁" and text[1:].isalpha()}
    mentions = setup.labelled.vocabulary.mentions
    return {token: word for token, word in words.items() if mentions(word, frozenset())}
