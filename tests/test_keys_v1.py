"""The keys under which release 0.1.0 stored its work, as that release printed them."""

import io
import wave
from pathlib import Path

import pytest
import torch

from steerexp.engine.jobs import Decoding, Request
from steerexp.experiment.store import ResponseStore
from steerexp.media import Medium
from steerexp.steering import methods
from steerexp.steering.schedules import Schedule
from steerexp.steering.vectors import Vector
from tests.conftest import open_model
from tests.plugins_v1.my_methods import SteeredContrast

IMAGE = Medium("image", b"P6 2 2 255\n" + bytes(range(12)))


def key(method, medium=IMAGE, positions="all", control=False, **decoding):
    plan = method.plan(Schedule(positions=positions), 6, Vector(torch.eye(6)))
    plan = plan.randomised(1) if control else plan
    request = Request((medium,), "Why?", plan, Decoding(**decoding), seed=3)
    return ResponseStore(Path("absent"), "model").key(request)


def clip():
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(bytes(range(200)) * 16)
    return Medium("audio", file.getvalue())


def test_the_keys_of_responses():
    avs, asd = methods.AdaptiveVectorSteering(), methods.ActivationSteeringDecoding()
    keys = {
        "vs": key(methods.VectorSteering()),
        "steer": key(methods.CalibratedSteering()),
        "vcd": key(methods.VisualContrastiveDecoding()),
        "vdd": key(methods.VisualDebiasDecoding()),
        "aad": key(methods.AudioAwareDecoding(), clip()),
        "avs generated": key(avs, positions="generated"),
        "asd generated": key(asd, positions="generated"),
        "control": key(avs, control=True),
        "sampled": key(avs, temperature=0.7, top_p=0.9),
        "plug-in": key(SteeredContrast(name="steered_contrast", alpha=0.5)),
    }
    assert keys == {
        "vs": "b54a15b3a77a626f460a8f960301ec15",
        "steer": "57ae26610582c2cfd60d2fa0707e0b95",
        "vcd": "896614c87d8b8ab6996a3567365ad1e6",
        "vdd": "2d0c52b10c7b716807b839670e71c7c7",
        "aad": "f54857fbc239868f905edfe7bf0df4ec",
        "avs generated": "2c9200c7c8c66850716307995be49b05",
        "asd generated": "a9b2daba5ef2add744e537897af70f9c",
        "control": "3d46300fcb0062c63bd0bcdf1cb0685a",
        "sampled": "c485f9eae13bc53f79669b4fa995a466",
        "plug-in": "29e813c094a02ea9fbe6ad5334d799dc",
    }


@pytest.fixture
def fixed_files(monkeypatch):
    """In place of what depends on the installed libraries."""
    monkeypatch.setattr("steerexp.models.checkpoint.Checkpoint.weights_digest", "weights")
    monkeypatch.setattr("steerexp.models.checkpoint.Checkpoint.settings_digest", "settings")
    monkeypatch.setattr("steerexp.models.base.Model.preprocessor", "preprocessor")
    monkeypatch.setattr("steerexp.models.base.transformers.__version__", "5.27.1")


def test_the_digests_of_models(checkpoint, fixed_files):
    digests = {
        family: open_model(family, path=str(checkpoint(family)), **settings).digest
        for family, settings in [("llava", {}), ("whisper", {"language": "en"})]
    }
    assert digests == {
        "llava": "9a707fe88ad7e01eaaf827f8e637ffaf",
        "whisper": "326a833bcf3949f5d1366bb604bb1704",
    }


def test_the_name_of_a_calibration(cli, tiny_run, fixed_files, wordy):
    Path("a.ppm").write_bytes(IMAGE.source)
    Path("labels.json").write_text('{"a.ppm": ["dog"]}')
    Path("synonyms.txt").write_text("dog, puppy\ncat\n")
    source = "calibration.path=labels.json", "calibration.synonyms=synonyms.txt"
    cli(
        *tiny_run,
        "task=calibrate",
        "method=asd",
        *source,
        "calibration.max_new_tokens=64",
        "calibration.estimator=mention",
    )
    names = [file.name for file in Path("cache/calibration").glob("*.safetensors")]
    assert names == ["f75a96a63acbf31fecf226542040a7f5.safetensors"]
