import json
import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save

from steerexp.core.errors import SteerexpError
from steerexp.data.vocabularies import Vocabulary
from steerexp.directions.calibration import open_calibrator
from steerexp.directions.corpus import Calibration
from steerexp.directions.labels import label_states
from steerexp.engine.engine import Engine
from steerexp.engine.jobs import EngineConfig
from tests.reference import Reference

VOCABULARY = Vocabulary({}).including({"cat", "dog", "hot dog"})


def marked(pieces, marks):
    return "".join(piece for piece, mark in zip(["^", *pieces], marks, strict=True) if mark)


def test_a_sentence_that_names_an_absent_object_is_hallucinated_whole():
    pieces = re.findall(
        r"[^|]+", "A| dog| is| lo|cat|ed| in| St|.| Ives|.| Two| c|ats| sleep|.|\n\n|It| rains"
    )
    labels = label_states(pieces, VOCABULARY, frozenset({"dog"}))
    assert marked(pieces, labels.hallucinated) == " Two cats sleep.\n\n"
    assert marked(pieces, labels.factual) == "A dog is located in St. Ives.It rains"
    assert marked(pieces, labels.before_true) == "A"
    assert marked(pieces, labels.before_false) == " Two"


def test_an_object_as_first_word_is_predicted_from_the_prompt():
    labels = label_states([" Cats", " sleep"], VOCABULARY, frozenset())
    assert marked([" Cats", " sleep"], labels.before_false) == "^"


@given(st.lists(st.sampled_from([" cat", " hot", " dog", ".", " The", "\n", "", "é", "1.", "  "])))
def test_every_token_gets_exactly_one_label(pieces):
    labels = label_states(pieces, VOCABULARY, frozenset({"dog"}))
    assert (labels.factual ^ labels.hallucinated).tolist() == [False] + [True] * len(pieces)
    assert labels.hallucinated.any() == labels.before_false.any()


def calibrator(model, labels, folder, **settings):
    calibration = Calibration(path=labels[model.modality], max_new_tokens=24, **settings)
    return open_calibrator(Engine(model, EngineConfig(batch_size=3)), calibration, folder)


@pytest.mark.parametrize("family", ["llava", "gemma"])
def test_the_vector_is_factual_minus_hallucinated(tiny, wordy, tmp_path, family):
    model = tiny(family)
    slow, first = Reference(family, model), calibrator(model, wordy, tmp_path)
    found = {"factual": [], "hallucinated": [], "before_true": [], "before_false": []}
    for medium, truth in first.corpus.labelled.objects.items():
        decoded = model.read(medium)
        tokens = slow.generate(decoded, first.corpus.prompt, 24)
        states = slow.states(slow.inputs(decoded, first.corpus.prompt), tokens)
        labels = label_states(model.pieces(tokens), VOCABULARY, truth)
        for name, kept in found.items():
            kept.extend(states[torch.tensor(getattr(labels, name))])

    for estimator, towards, away in [
        ("sentence", "factual", "hallucinated"),
        ("mention", "before_true", "before_false"),
    ]:
        vector = calibrator(model, wordy, tmp_path, estimator=estimator).vector()
        expected = torch.stack(found[towards]).mean(0) - torch.stack(found[away]).mean(0)
        torch.testing.assert_close(vector.direction, expected, atol=2e-3, rtol=1e-3)
        assert vector.metadata["hallucinated_tokens"] == str(len(found[away]))


def test_a_calibration_is_reused(tiny, wordy, tmp_path, monkeypatch):
    first = calibrator(tiny("llava"), wordy, tmp_path).vector()
    monkeypatch.delattr(Engine, "generate")
    assert calibrator(tiny("llava"), wordy, tmp_path).vector() == first


def test_descriptions_without_a_hallucination_give_an_error(tiny, wordy, other_media, tmp_path):
    wordy["image"].write_text(json.dumps({str(m): ["cat", "dog"] for m in other_media["image"]}))
    with pytest.raises(SteerexpError, match="nothing hallucinated"):
        calibrator(tiny("llava"), wordy, tmp_path).vector()


@pytest.mark.parametrize("family", ["llava", "gemma"])
def test_pieces_add_up_to_the_text(tiny, family):
    tokens = tiny(family).tokenizer.encode(
        "The dog sleeps. A zebra sits.", add_special_tokens=False
    )
    assert "".join(tiny(family).pieces(tokens)) == "The dog sleeps. A zebra sits."


def test_sampled_descriptions_add_to_the_greedy_ones(tiny, wordy, tmp_path):
    greedy, more = (calibrator(tiny("llava"), wordy, tmp_path, samples=n) for n in (0, 2))
    first = more.media[:1]
    descriptions = {states.numpy().tobytes() for _, states, _ in more.corpus.describe(first)}
    assert len(descriptions) == 3
    counts = [
        int(calibrator.vector().metadata["hallucinated_tokens"]) for calibrator in (greedy, more)
    ]
    assert counts[0] < counts[1]


DAMAGE = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: content[:-1000] + bytes(1000),
    "another file": lambda content: save({"sums": torch.ones(3)}),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=list(DAMAGE))
def test_a_damaged_file_is_computed_again(tiny, wordy, tmp_path, damage):
    first = calibrator(tiny("llava"), wordy, tmp_path)
    vector = first.vector()
    first.file.write_bytes(damage(first.file.read_bytes()))
    again = calibrator(tiny("llava"), wordy, tmp_path)
    assert not again.is_stored()
    assert again.vector() == vector
    assert again.is_stored()
