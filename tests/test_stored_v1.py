"""Keys, digests, file names and setting files, exactly as release 0.2.0 wrote them.

A failure means that users lose stored results: fix the code, and do not regenerate the pin. A new
preset or component needs a new entry in `stored_v1/pins.json`, and a new method a setting file too.
"""

import hashlib
import io
import json
import shutil
import wave
from pathlib import Path

import pytest
import torch
from safetensors import safe_open

from steerexp.core.pieces import spell
from steerexp.core.presets import CONF, preset
from steerexp.core.settings import instantiate
from steerexp.directions.calibration import open_calibrator, open_caption_calibrator
from steerexp.directions.corpus import Calibration
from steerexp.directions.estimators import Estimator
from steerexp.engine.engine import Engine
from steerexp.engine.jobs import Decoding, Request
from steerexp.experiment.store import ResponseStore
from steerexp.fitting import Objective
from steerexp.fitting.encodings import Encodings
from steerexp.fitting.fit import Fit
from steerexp.fitting.settings import FitSettings, objective
from steerexp.media import Medium
from steerexp.models.base import Model
from steerexp.models.chat import ChatModel, Llava
from steerexp.models.checkpoint import Checkpoint
from steerexp.steering.combiners import Combiner
from steerexp.steering.edits import Add, Edit
from steerexp.steering.methods import Method
from steerexp.steering.schedules import Schedule
from steerexp.steering.setting import Setting
from steerexp.steering.sites import AttentionHeads, BlockOutput, MlpOutput, Site
from steerexp.steering.vectors import Vector

STORED_DIRECTORY = Path(__file__).with_name("stored_v1")
PINS = json.loads((STORED_DIRECTORY / "pins.json").read_text())
METHOD_PRESETS = sorted(file.stem for file in CONF.glob("method/*.yaml"))
MODEL_PRESETS = sorted(file.stem for file in CONF.glob("model/*.yaml"))
NUM_LAYERS, HIDDEN_SIZE = 4, 2
# A key omits fields at their default, so these set every field to another value.
OBJECTIVE_FIELDS = {
    "descriptions": {"absent": -3.0, "new": 3.0, "loop": -3.0, "beta": 3.0},
    "presence": {"per_medium": 3, "weight": 3.0},
    "guard": {"beta": 3.0, "prompts": ("Why?",), "max_new_tokens": 3},
    "transcription": {"beta": 3.0, "dropping": 3.0, "looping": 3.0},
}


def get_setting_path(method_name):
    return STORED_DIRECTORY / f"{method_name}.safetensors"


def build_method(name):
    """Interpolated values fall back to the defaults of the method's class."""
    config = {key: value for key, value in preset("method", name).items() if "${" not in str(value)}
    if name == "exported":
        config["file"] = get_setting_path("asd")
    return instantiate(Method, config, "method")


def build_plan(method_name):
    method = build_method(method_name)
    values = torch.arange(NUM_LAYERS * HIDDEN_SIZE * method.num_directions)
    vector = Vector(values.view(NUM_LAYERS, -1)) if method.needs_vector else None
    return method.plan(Schedule(), NUM_LAYERS, vector)


def make_image_bytes(seed):
    return b"P6 8 8 255\n" + hashlib.shake_128(bytes([seed])).digest(8 * 8 * 3)


def make_audio_bytes(seed):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 16000, 0, "NONE", ""))
        writer.writeframes(hashlib.shake_128(bytes([seed])).digest(16000))
    return file.getvalue()


def compute_response_key(plan):
    request = Request((Medium("image", make_image_bytes(0)),), "Why?", plan, Decoding(), seed=3)
    return ResponseStore(Path("unused"), "model").key(request)


def read_safetensors(path):
    with safe_open(path, "pt") as file:
        names = file.keys()
        return file.metadata(), {name: file.get_tensor(name).tolist() for name in names}


@pytest.fixture
def image_calibration(tmp_path):
    labels = {f"{index}.ppm": ["cat" if index % 2 else "dog"] for index in range(24)}
    for index, name in enumerate(labels):
        (tmp_path / name).write_bytes(make_image_bytes(index))
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    (tmp_path / "synonyms.txt").write_text("dog, puppy\ncat\n")
    paths = {"path": tmp_path / "labels.json", "synonyms": tmp_path / "synonyms.txt"}
    return paths | {"max_new_tokens": 8}


@pytest.fixture
def audio_calibration(tmp_path):
    directories = {"speech": tmp_path / "speech", "sounds": tmp_path / "sounds"}
    for index in range(32):
        directory = directories["speech" if index % 2 else "sounds"]
        directory.mkdir(exist_ok=True)
        (directory / f"{index}.wav").write_bytes(make_audio_bytes(index))
    return directories


@pytest.mark.parametrize("name", METHOD_PRESETS)
def test_response_key(name):
    assert compute_response_key(build_plan(name)) == PINS["response_keys"][name]


@pytest.mark.parametrize("name", METHOD_PRESETS)
def test_setting_file_loads_and_is_saved_identically(name, tmp_path):
    plan, path = build_plan(name), get_setting_path(name)
    loaded = Setting.load(path)
    assert loaded.plan == plan
    assert compute_response_key(loaded.plan) == PINS["response_keys"][name]
    for setting in (loaded, Setting(plan, {"method": name})):
        setting.save(tmp_path / "saved")
        assert read_safetensors(tmp_path / "saved") == read_safetensors(path)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("name", MODEL_PRESETS)
def test_model_digest(open_pinned_model, name, dtype):
    assert open_pinned_model(name, dtype=dtype).digest == PINS["model_digests"][f"{name} {dtype}"]


@pytest.mark.parametrize("name", ["auto", "llava"])
def test_model_digest_with_a_colon_in_the_adapter_path(open_pinned_model, name):
    adapter = ":".join(preset("model", name)["adapter"].rsplit(".", 1))
    assert open_pinned_model(name, adapter=adapter).digest == PINS["model_digests"][f"{name} colon"]


@pytest.mark.parametrize("language", [None, "en", "german"])
def test_multilingual_whisper_digest(open_pinned_model, language):
    model = open_pinned_model("whisper", language=language)
    assert model.prompt_follows_media == (language is None)
    assert model.digest == PINS["model_digests"][f"whisper language={language}"]


def test_english_only_whisper_digest(open_pinned_model, checkpoint, tmp_path):
    path = shutil.copytree(checkpoint("whisper"), tmp_path / "english")
    config_path = path / "generation_config.json"
    config = json.loads(config_path.read_text()) | {"is_multilingual": False}
    config_path.write_text(json.dumps(config))
    model = open_pinned_model("whisper", path=str(path))
    assert model.digest == PINS["model_digests"]["whisper English-only"]


def test_checkpoint_digests(tmp_path):
    for name in ("config.json", "merges.txt", "model-1.safetensors", "model-2.safetensors"):
        (tmp_path / name).write_text(name)
    files = Checkpoint(str(tmp_path), None)
    assert files.weights_digest == PINS["checkpoint_digests"]["weights"]
    assert files.settings_digest == PINS["checkpoint_digests"]["settings"]


@pytest.mark.parametrize(
    ("name", "base"),
    [
        ("edit", Edit),
        ("add", Add),
        ("site", Site),
        ("combiner", Combiner),
        ("estimator", Estimator),
        ("objective", Objective),
        ("model", Model),
        ("chat_model", ChatModel),
        ("llava", Llava),
    ],
)
def test_plugin_class_key_differs_from_the_released_key(name, base):
    """The released keys missed parts of a plug-in, so their responses may be wrong."""
    plugin_class = type("Plugin", (base,), {"__module__": __name__})
    assert spell(plugin_class) != PINS["plugin_class_keys"][name]


@pytest.mark.parametrize(
    "site", [BlockOutput(), MlpOutput(), AttentionHeads()], ids=lambda s: s.name
)
@pytest.mark.parametrize("labelling", ["sentence", "mention"])
def test_mean_difference_file_name(open_pinned_model, image_calibration, tmp_path, labelling, site):
    config = Calibration(**image_calibration, estimator=labelling)
    calibrator = open_calibrator(Engine(open_pinned_model("llava")), config, tmp_path, site=site)
    assert calibrator.file.name == PINS["calibration_files"][f"{labelling} {site.name}"]


@pytest.mark.parametrize("name", ["nullu", "vti"])
def test_caption_estimator_file_name(open_pinned_model, image_calibration, tmp_path, name):
    """The corpus key is a constant, because it covers token ids of the random tokenizer."""
    engine, config = Engine(open_pinned_model("llava")), Calibration(**image_calibration)
    calibrator = open_caption_calibrator(engine, config, tmp_path, frozenset(), build_method(name))
    calibrator.corpus.key = "corpus"
    assert calibrator.file.name == PINS["calibration_files"][name]


@pytest.mark.parametrize("fields", ["default", "custom"])
@pytest.mark.parametrize("name", OBJECTIVE_FIELDS)
def test_objective_file_name(open_pinned_model, request, tmp_path, name, fields):
    family, modality = ("whisper", "audio") if name == "transcription" else ("llava", "image")
    calibration = Calibration(**request.getfixturevalue(f"{modality}_calibration"))
    component = type(objective(name))(**(OBJECTIVE_FIELDS[name] if fields == "custom" else {}))
    config = FitSettings(objectives=[component])
    fit = Fit(Engine(open_pinned_model(family)), calibration, config, tmp_path)
    assert fit.file.name == PINS["calibration_files"][f"{name} {fields}"]


@pytest.mark.parametrize("family", ["llava", "qwen3_vl", "whisper"])
def test_encoding_tensor_names(tiny, media, tmp_path, family):
    model = tiny(family)
    Encodings(model, tmp_path).prepare(media[model.modality][0])
    (path,) = (tmp_path / "encodings" / model.digest).iterdir()
    _, tensors = read_safetensors(path)
    assert sorted(tensors) == PINS["encoding_tensor_names"][family]
