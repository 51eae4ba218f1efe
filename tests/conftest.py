import json
import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import settings
from PIL import Image

from steerexp.media import Medium

torch.backends.cudnn.allow_tf32 = False  # so that a GPU's float32 can be compared with a CPU's
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import
os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data():
    """COCO photos, speech and official scorers' verdicts, which are not ours to distribute."""
    if not SHARED_DATA.is_dir():
        pytest.skip(f"the labelled test data is not at {SHARED_DATA}")
    return SHARED_DATA


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """The folder of a family's tiny random checkpoint."""

    @cache
    def save(family, seed=0):
        from scripts.random_models import Shape, save_random_model

        return save_random_model(family, tmp_path_factory.mktemp(family), Shape(), seed=seed)

    return save


@pytest.fixture(scope="session")
def tiny(checkpoint):
    """A family's tiny model, loaded once."""

    @cache
    def load(family):
        return open_model(family, path=str(checkpoint(family)))

    return load


def open_model(family, **overrides):
    from steerexp.core.presets import preset
    from steerexp.models.spec import ModelSpec

    defaults = {"dtype": "float32", "device": "cpu"}
    return ModelSpec.parse(preset("model", family) | defaults | overrides).open()


@pytest.fixture
def open_pinned_model(checkpoint, monkeypatch):
    """Opens a model with constants for the digest's inputs that vary between installations."""

    def open_preset(name, **overrides):
        overrides = {"path": str(checkpoint("llava" if name == "auto" else name))} | overrides
        model = open_model(name, **overrides)
        with monkeypatch.context() as patch:
            patch.setattr("steerexp.models.checkpoint.Checkpoint.weights_digest", "weights")
            patch.setattr("steerexp.models.checkpoint.Checkpoint.settings_digest", "settings")
            patch.setattr("steerexp.models.base.Model.preprocessor", "preprocessor")
            patch.setattr("steerexp.models.base.transformers.__version__", "5.27.1")
            assert model.digest  # a cached property, so the value outlives the patches
        return model

    return open_preset


@pytest.fixture(scope="session")
def media(tmp_path_factory):
    """Four images of unequal size and four clips of unequal length, by modality."""
    return make_media(tmp_path_factory.mktemp("media"), seed=0)


@pytest.fixture(scope="session")
def other_media(tmp_path_factory):
    """As many again, to calibrate on."""
    return make_media(tmp_path_factory.mktemp("other_media"), seed=1)


def make_media(folder, seed):
    random = np.random.default_rng(seed)
    made = {"image": [], "audio": []}
    for n, (width, height) in enumerate([(64, 48), (40, 90), (70, 70), (120, 50)]):
        blocks = Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8))
        blocks.resize((width, height)).save(folder / f"{n}.png")
        time = np.arange(8000 + 5000 * n) / 16000
        tone = np.sin(2 * np.pi * (200 + 500 * n) * time * (1 + time))
        soundfile.write(
            folder / f"{n}.wav", 0.3 * tone + random.normal(0, 0.02 * n, len(time)), 16000
        )
        made["image"].append(Medium("image", folder / f"{n}.png"))
        made["audio"].append(Medium("audio", folder / f"{n}.wav"))
    return made


@pytest.fixture(autouse=True)
def _separate_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STEEREXP_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run `python -m steerexp ...` inside this process, in an empty folder; returns its output."""
    from steerexp.__main__ import main

    monkeypatch.chdir(tmp_path)

    def run(*overrides):
        monkeypatch.setattr("sys.argv", ["steerexp", *map(str, overrides)])
        main()
        return capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def questions(media):
    """A `benchmark=custom` table of yes/no questions on `media`, by modality."""
    tables = {}
    for modality, files in media.items():
        rows = [
            {modality: medium.source.name, "question": f"Is there a {thing}?", "answer": answer}
            for medium in files
            for thing, answer in [("dog", "yes"), ("train or an engine", "no")]
        ]
        tables[modality] = files[0].source.with_name(f"{modality}.jsonl")
        tables[modality].write_text("".join(json.dumps(row) + "\n" for row in rows))
    return tables


@pytest.fixture
def tiny_run(checkpoint, questions):
    """The overrides that put `questions` to a tiny LLaVA."""
    model = "model=llava", f"model.path={checkpoint('llava')}", "model.dtype=float32"
    data = "benchmark=custom", f"benchmark.path={questions['image']}"
    return [*model, *data, "decoding.max_new_tokens=4", "wandb.enabled=false"]


@pytest.fixture
def wordy(monkeypatch, other_media, tmp_path):
    """Make the tiny models' tokens read as sentences about animals; returns label files.

    They label `other_media`, so that `media` are left to test on.
    """
    words = [" dog", " cat", " sits", " there", ". The", " near", ". A", " small"]
    monkeypatch.setattr(
        "steerexp.models.base.Model.pieces",
        lambda _, tokens: [words[(token + n) % 8] for n, token in enumerate(tokens)],
    )
    files = {}
    for modality, labelled in other_media.items():
        truth = {str(medium): ["cat" if n % 2 else "dog"] for n, medium in enumerate(labelled)}
        files[modality] = tmp_path / f"{modality}-labels.json"
        files[modality].write_text(json.dumps(truth))
    return files


@pytest.fixture(scope="session")
def reference(tiny):
    """A family's slow and obvious version, loaded once."""
    from tests.reference import Reference

    return cache(lambda family: Reference(family, tiny(family)))
