import pytest
from hypothesis import given
from hypothesis import strategies as st

from steerexp.core.errors import SteerexpError
from steerexp.steering.schedules import Schedule, resolve_layers, spell_layers


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        (3, {3}),
        (-1, {7}),
        ("2..4", {2, 3, 4}),
        ("2-4", {2, 3, 4}),
        ("-3..-1", {5, 6, 7}),
        ("5..-2", {5, 6}),
        ((0, "2..3", -1), {0, 2, 3, 7}),
        ("0, 2..3", {0, 2, 3}),
        ("all", set(range(8))),
        ("default", {2, 3, 4, 5}),
    ],
)
def test_layer_sets(layers, expected):
    assert resolve_layers(layers, 8, "key") == expected


@pytest.mark.parametrize(
    ("layers", "message"),
    [(8, "no layer 8"), (-9, "no layer -9"), ("4..2", "backwards"), ((), "none"), ("1:3", "1:3")],
)
def test_bad_layer_sets_are_named(layers, message):
    with pytest.raises(SteerexpError, match=f"schedule.layers.*{message}"):
        Schedule(layers=layers).uniform(0.1, 8)


def test_the_default_rule_gives_the_papers_sets():
    """The paper counts from 1: 15 to 30 of Qwen2-Audio's 32, and 17 to 33 of Gemma's 35."""
    assert resolve_layers("default", 32, "key") == {layer - 1 for layer in range(15, 31)}
    assert resolve_layers("default", 35, "key") == {layer - 1 for layer in range(17, 34)}


def test_avs_on_qwen2_audio_by_hand():
    assert Schedule().adaptive(32) == pytest.approx([0.025] * 14 + [0.075] * 16 + [0.025] * 2)


@given(st.data(), st.integers(1, 40), st.floats(-1, 1), st.floats(0, 1))
def test_avs_keeps_the_total_strength_of_vs(data, depth, strength, beta):
    layers = data.draw(st.sets(st.integers(0, depth - 1), min_size=1))
    increase = data.draw(st.sets(st.sampled_from(sorted(layers)), min_size=1))
    schedule = Schedule(lambda_=strength, beta=beta, layers=tuple(layers), increase=tuple(increase))
    assert sum(schedule.adaptive(depth)) == pytest.approx(strength * len(layers), abs=1e-9)


def test_an_increase_set_outside_the_steered_layers_is_refused():
    with pytest.raises(SteerexpError, match=r"holds layers \[5\]"):
        Schedule(layers="0..3", increase=(3, 5)).adaptive(8)


@given(st.sets(st.integers(0, 39), min_size=1))
def test_a_spelt_layer_set_reads_back(layers):
    assert resolve_layers(spell_layers(layers), 40, "key") == layers


@pytest.mark.parametrize(
    ("depth", "expected"), [(1, (1.0,)), (2, (1.5, 0.5)), (3, (2.0, 0.5, 0.5))]
)
def test_the_default_increase_set_of_a_shallow_decoder_is_its_first_layer(depth, expected):
    assert Schedule(lambda_=1, beta=0.5).adaptive(depth) == expected
