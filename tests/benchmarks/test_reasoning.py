"""Headline metrics score what a model tells the user, and `official/...` all that it wrote."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steerexp.benchmarks import Answer, Sample
from steerexp.scoring.reading import blank_reasoning, without_reasoning
from tests.report.helpers import configured, write_rows

THOUGHT = "<think>Is it a cat? Or a kite?</think>\n"


@pytest.fixture
def chair(tmp_path):
    labels = write_rows(tmp_path / "labels.jsonl", [{"file_name": "0.png", "objects": ["puppy"]}])
    return configured("benchmark=chair", f"benchmark.path={labels}").benchmark


def test_chair(chair):
    (sample,) = chair.samples()
    told = Answer(sample, "A dog sits on a bus.")
    answer = replace(told, text=THOUGHT + told.text)
    metrics = chair.score([answer])
    assert (metrics["chair_i"], metrics["official/chair_i"]) == (1 / 2, 2 / 3)  # it misses bus
    assert [answer.text[start:end] for start, end in chair.mark(answer).hallucinated] == ["bus"]
    curve = chair.length_curve([answer])
    assert curve == chair.length_curve([told])
    assert (curve["chair_i"][-1], curve["recall"][-1]) == (1 / 2, 1)  # the dog is the puppy


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(["<think>", "</think>", "<answer>", "</answer>", "a", "b ", "\n"])))
def test_a_caption_keeps_the_places_of_what_is_told(pieces):
    response = "".join(pieces)
    caption = blank_reasoning(response)
    assert caption.split() == without_reasoning(response).split()
    assert all(kept in (" ", mark) for kept, mark in zip(caption, response, strict=False))


def test_textvqa():
    benchmark, sample = (
        configured("benchmark=textvqa").benchmark,
        Sample("1", (), "", ["stop"] * 10),
    )
    answer = Answer(sample, THOUGHT + "Stop")
    assert (benchmark.credit(answer), benchmark.official_credit(answer)) == (1, 0)
    assert benchmark.credit(Answer(sample, "<think>stop")) is None


@pytest.mark.parametrize("name", ["mmvet", "llava_bench"])
def test_a_judge_is_not_shown_it(name):
    benchmark = configured(f"benchmark={name}").benchmark
    sample = Sample("1", (), "", "A dog.", {"question": "What?", "caption": "A dog."}, ("conv",))
    requests = (benchmark.request(Answer(sample, start + "A bus.")) for start in ("", THOUGHT))
    assert len(set(requests)) == 1
