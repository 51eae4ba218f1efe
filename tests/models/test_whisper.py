"""Whisper checkpoints as other programs save them."""

import json
import shutil

import pytest
import torch
import transformers

import steerexp
from steerexp.core.errors import SteerexpError
from steerexp.engine.jobs import Decoding, Request
from steerexp.media import Medium
from steerexp.steering.plans import Plan
from tests.conftest import open_model
from tests.engine.helpers import tokens_of

pytestmark = pytest.mark.real_model


@pytest.fixture(scope="module")
def base_model():
    return open_model("whisper")


@pytest.fixture
def directory(base_model, tmp_path):
    """A copy of whisper-tiny."""
    return shutil.copytree(base_model.checkpoint.weight_files[0].parent, tmp_path / "whisper")


def update_generation_config(directory, **fields):
    path = directory / "generation_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def transcribe(model, clip):
    return tokens_of(model, [Request((clip,), "", Plan(), Decoding(max_new_tokens=8))])[0]


@pytest.mark.parametrize(
    "fields",
    [
        {"task": "translate"},
        {"task": "transcribe", "language": "french"},
        {"language": "<|es|>"},
        {"forced_decoder_ids": [[1, 50261], [2, 50358], [3, 50363]]},  # German, translate
    ],
)
def test_a_stored_task_and_language_are_obeyed_as_in_transformers(
    base_model, directory, data, fields
):
    update_generation_config(directory, **fields)
    model = open_model("whisper", path=str(directory))
    clip = Medium("audio", data / "other_languages/fleurs-de-001.ogg")
    net = transformers.WhisperForConditionalGeneration.from_pretrained(directory)
    expected = net.generate(**model.preprocess([model.read(clip)]).tensors, max_new_tokens=8)
    assert transcribe(model, clip) == tuple(expected[0].tolist()) != transcribe(base_model, clip)


def test_model_language_overrides_the_stored_one(base_model, directory):
    update_generation_config(directory, language="de")
    model = open_model("whisper", path=str(directory), language="fr")
    assert "<|fr|><|transcribe|>" in model.tokenizer.decode(model.prompt_ids(""))


def test_responses_that_ignored_the_stored_prompt_are_not_reused(directory, monkeypatch):
    monkeypatch.setattr("steerexp.models.checkpoint.Checkpoint.settings_digest", "fixed")
    earlier = {open_model("whisper", path=str(directory), language=n).digest for n in (None, "de")}
    update_generation_config(directory, task="translate", language="de")
    later = {open_model("whisper", path=str(directory), language=n).digest for n in (None, "de")}
    assert earlier.isdisjoint(later)


def test_an_unknown_stored_task_is_named(directory):
    update_generation_config(directory, task="summarise")
    with pytest.raises(SteerexpError, match="task=summarise"):
        open_model("whisper", path=str(directory))


@pytest.mark.parametrize("is_missing", [True, False])
def test_a_missing_or_outdated_generation_config(base_model, directory, data, is_missing):
    path = directory / "generation_config.json"
    stored = json.loads(path.read_text())
    for name in "is_multilingual", "lang_to_id", "task_to_id", "no_timestamps_token_id":
        del stored[name]
    path.write_text(json.dumps(stored))
    if is_missing:
        path.unlink()
    model = open_model("whisper", path=str(directory))
    clip = Medium("audio", data / "speech_or_not/test/7127-75947-0030.flac")
    assert transcribe(model, clip) == transcribe(base_model, clip)


def test_no_speech_is_refused_where_a_fine_tune_has_lost_the_prediction(directory):
    silence = torch.zeros(16000).numpy(), 16000
    assert steerexp.load("whisper").ask(silence, method="no_speech", max_new_tokens=2) == ""
    net = transformers.WhisperForConditionalGeneration.from_pretrained(directory)
    with torch.no_grad():  # <|nocaptions|> becomes as unlikely as an ordinary word
        net.proj_out.weight[50362] = net.proj_out.weight[1000]
    net.save_pretrained(directory / "tuned")
    transformers.AutoProcessor.from_pretrained(directory).save_pretrained(directory / "tuned")
    model = steerexp.load("whisper", path=str(directory / "tuned"))
    with pytest.raises(SteerexpError, match=r"no_speech cannot work .* probability of no speech"):
        model.ask(silence, method="no_speech")
