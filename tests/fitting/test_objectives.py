"""Rewards on a description that is spelt out, and the questions and clips that are drawn."""

from collections import Counter
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from steerexp.data import mixing
from steerexp.data.labelled import Labelled
from steerexp.data.vocabularies import Vocabulary
from steerexp.fitting import Setup
from steerexp.fitting.descriptions import DescriptionObjective
from steerexp.fitting.optimiser import Whitening
from steerexp.fitting.presence import Balance, PresenceObjective
from steerexp.fitting.transcription import until_loop
from steerexp.media import Medium

PIECES = ["A", " hot", " dog", " and", " a", " cat", " puppy", " gir", "affe", "."]


def rewards_of(text, truth):
    """For each position, the tokens that earn something."""
    spelt = {piece.replace(" ", "Ġ"): token for token, piece in enumerate(PIECES)}
    model = SimpleNamespace(
        tokenizer=SimpleNamespace(get_vocab=lambda: spelt),
        pieces=lambda tokens: [PIECES[token] for token in tokens],
    )
    vocabulary = Vocabulary({"dog": ["puppy"], "cat": [], "hot dog": [], "giraffe": []})
    setup = Setup(model, Labelled(vocabulary, {}), [], "", 9)
    response = [PIECES.index(piece) for piece in text.split("|")]
    tokens, rewards = DescriptionObjective().rewards(setup, frozenset(truth), response)
    return [{PIECES[t]: r for t, r in zip(tokens, row, strict=True) if r} for row in rewards]


def test_a_present_object_pays_once_and_an_absent_one_always_costs():
    before, after = {" dog": 1.5, " puppy": 1.5, " cat": -10}, {" cat": -10}
    assert rewards_of("A| puppy| and", ["dog"]) == [before, before, after, after]


def test_a_name_of_several_tokens_counts_at_its_first():
    rewards = rewards_of("A| hot| dog| and| a| gir|affe", ["hot dog"])
    assert (rewards[1][" hot"], rewards[5][" gir"]) == (1.5, -10)
    assert " dog" not in rewards[2]
    assert "affe" not in rewards[6]


def test_a_loop_costs_from_its_sixth_token():
    rewards = rewards_of("|".join([" and", " a"] * 5), [])
    assert [row.get(" and", 0) + row.get(" a", 0) for row in rewards] == [0] * 7 + [-1] * 3 + [0]


CLASSES = Vocabulary({name: [] for name in ("person", "car", "bus", "dog")})
TRUTHS = st.frozensets(st.sampled_from(["person", "car", "bus", "dog"]))


@given(st.lists(TRUTHS, max_size=20), TRUTHS, st.integers(1, 3))
def test_each_class_is_as_often_yes_as_no(truths, held_out, per_medium):
    balance, surplus = Balance(truths, CLASSES, per_medium), Counter()
    for truth in truths:
        for name, chance in balance.chances(truth).items():
            surplus[name] += chance if name in truth else -chance
    assert list(surplus.values()) == pytest.approx([0] * len(surplus), abs=1e-9)
    can_teach = {name for a in truths for b in truths for name in a - b}
    assert surplus.keys() == can_teach
    assert all(0 < chance <= 1 + 1e-9 for chance in balance.chances(held_out).values())


def test_a_class_that_most_photos_have_is_denied_as_often_and_most_where_it_is_tempting():
    scenes = [["person"]] * 12 + [["person", "car"]] * 4 + [["car"], ["dog"]] * 2
    objects = {Medium("image", b"%d" % n): frozenset(scenes[n % 20]) for n in range(1000)}
    setup, random = Setup(None, Labelled(CLASSES, objects), list(objects), "", 9), Random(0)
    asked = [
        exercise
        for medium in objects
        for exercise in PresenceObjective().exercises(setup, medium, random)
        if "a person" in exercise.prompt
    ]
    denied = Counter(min(objects[each.medium]) for each in asked if each.truth == "no")
    assert denied["car"] == 100 > 10 * denied["dog"]
    assert len(asked) == pytest.approx(2 * denied.total(), abs=25)


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.floats(0.2, 30))
def test_mixed_speech_fits_the_window_and_is_never_lost(seed, seconds):
    random, time = Random(seed), np.arange(round(seconds * mixing.RATE)) / mixing.RATE
    speech = 0.2 * np.sin(2 * np.pi * 3001 * time)
    mixed = mixing.hard_speech(speech, lambda: mixing.synthetic_sound(random), random)
    assert np.isfinite(mixed).all()
    assert len(mixed) <= 30 * mixing.RATE + 1
    sums = (mixed * np.exp(2j * np.pi * 3001 * np.arange(len(mixed)) / mixing.RATE)).cumsum()
    assert abs(sums[3000:] - sums[:-3000]).max() / 3000 > 0.1 * 10 ** (-46 / 20)


@given(st.lists(st.integers(0, 2), max_size=30))
def test_a_transcript_is_cut_where_it_first_goes_round(tokens):
    def repeats(some):
        """The fewest closing tokens, at least 8 and two periods, that only echo earlier ones."""
        for period in range(1, len(some)):
            count = max(2 * period, 8)
            places = range(len(some) - count, len(some))
            if places.start >= period and all(some[n] == some[n - period] for n in places):
                return count
        return 0

    tokens += tokens[-3:] * (len(tokens) % 5)
    starts = [tokens[:stop] for stop in range(len(tokens) + 1)]
    expected = next(((some, repeats(some)) for some in starts if repeats(some)), (tokens, 0))
    assert until_loop(tokens) == expected


def test_a_step_is_the_gradient_whitened_by_its_kronecker_factors():
    gradients = torch.randn(5, 3, 4, generator=torch.Generator().manual_seed(0), dtype=float)
    factors = sum(g @ g.T for g in gradients), sum(g.T @ g for g in gradients)
    damped = (f / f.diag().mean() + 0.1 * torch.eye(len(f)) for f in factors)
    root = scipy.linalg.fractional_matrix_power(np.kron(*(f.numpy() for f in damped)), -0.5)
    noise = (gradients.square().mean() / 5).sqrt().item()
    expected = root @ gradients.mean(0).flatten().numpy() / noise
    step = Whitening(gradients[0]).step(gradients)
    np.testing.assert_allclose(step.flatten(), expected, rtol=1e-5)
    assert not Whitening(gradients[0]).step(0 * gradients).any()
