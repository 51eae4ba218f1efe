"""Exports of the real models, in the real programs that read them."""

import json
import subprocess
import sys

import numpy as np
import pytest
import transformers

import steerexp
from scripts.consumers import whisper as consumers
from steerexp.benchmarks.speech_demo import SpeechDemo
from steerexp.data.demo import demo_photos
from steerexp.engine.jobs import Decoding, Request
from steerexp.fitting.shipped import shipped_vector
from steerexp.fitting.trainer import plan_of
from steerexp.steering.plans import Plan
from tests.conftest import open_model
from tests.engine.helpers import tokens_of

pytestmark = pytest.mark.real_model

WITHOUT_STEEREXP = """
import json, sys, numpy, transformers as hf
from PIL import Image

folder, medium = sys.argv[1:]
processor = hf.AutoProcessor.from_pretrained(folder)
if medium.endswith(".npy"):
    inputs = processor(numpy.load(medium), sampling_rate=16000, return_tensors="pt")
    model = hf.AutoModelForSpeechSeq2Seq.from_pretrained(folder)
    tokens = model.generate(**inputs, language="en", max_new_tokens=24)[0]
else:
    content = [{"type": "image"}, {"type": "text", "text": "Describe it in detail."}]
    chat = [{"role": "user", "content": content}]
    text = processor.apply_chat_template(chat, add_generation_prompt=True)
    assert processor.image_processor.do_image_splitting  # as in the base model
    images = [Image.open(medium).convert("RGB")]
    inputs = processor(text=text, images=images, do_image_splitting=False, return_tensors="pt")
    model = hf.AutoModelForMultimodalLM.from_pretrained(folder)
    tokens = model.generate(**inputs, max_new_tokens=24)[0, inputs["input_ids"].shape[1] :]
assert "steerexp" not in sys.modules
print(json.dumps(tokens.tolist()))
"""


@pytest.fixture
def demo(tmp_path):
    return SpeechDemo(name="demo", prompt="", max_new_tokens=1, cache_dir=tmp_path).samples()


@pytest.fixture
def clips(demo):
    """Four noises and three utterances."""
    chosen = *demo[:4], *demo[-3:]
    return [consumers.Clip(s.media[0].waveform(16000, 30), s.answer) for s in chosen]


@pytest.mark.parametrize("family", ["whisper", "smolvlm"])
def test_a_folded_model_gives_the_engines_tokens_without_steerexp(cli, demo, tmp_path, family):
    cli(
        "task=export",
        f"model={family}",
        "method=fitted",
        "export.format=checkpoint",
        "output_dir=m",
    )
    if family == "whisper":
        model, (medium,), file = open_model(family, language="en"), demo[-2].media, "clip.npy"
        np.save(file, model.read(medium))
    else:
        model, (medium,) = open_model(family), demo_photos()["coffee.png"]
        file = medium.source
    plans = plan_of(shipped_vector(model).direction), Plan()
    requests = [
        Request((medium,), "Describe it in detail.", p, Decoding(max_new_tokens=24)) for p in plans
    ]
    steered, plain = tokens_of(model, requests)
    command = sys.executable, "-c", WITHOUT_STEEREXP, "m", file
    tokens = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert tuple(token for token in tokens if token not in model.stop_ids) == steered
    assert family == "whisper" or steered != plain


def test_a_folded_whisper_writes_only_speech_in_faster_whisper(cli, clips, tmp_path):
    cli("task=export", "model=whisper", "method=fitted", "export.format=checkpoint", "output_dir=m")
    transcribe = consumers.in_faster_whisper("m", tmp_path / "converted")
    found = consumers.on_clips(transcribe, clips)
    assert (found["sounds with words"], found["dropped"]) == (0, 0)
    assert found["WER"] < 10
    recording = consumers.on_recording(transcribe, [*clips[2:5], *clips[:4], *clips[:4], clips[5]])
    assert (recording["lost"], recording["inserted"]) == (0, 0)


def test_apply_steers_a_pipeline_with_timestamps(cli, clips):
    cli("task=export", "model=whisper", "method=fitted", "output_dir=out")
    pipeline = transformers.pipeline("automatic-speech-recognition", "openai/whisper-tiny")

    def transcribe(samples):
        return pipeline(samples.copy(), return_timestamps=True, max_new_tokens=24)["text"]

    with steerexp.apply(pipeline.model, "out/setting.safetensors"):
        found = consumers.on_clips(transcribe, clips)
    assert (found["sounds with words"], found["dropped"]) == (0, 0)
    assert transcribe(clips[0].samples).strip()
