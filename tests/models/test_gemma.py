import json

import pytest
from transformers.utils import is_timm_available

from steerexp.engine.engine import Engine
from steerexp.engine.jobs import Decoding, Request
from steerexp.experiment.runner import Runner
from steerexp.experiment.store import ResponseStore
from tests.conftest import open_model
from tests.engine.helpers import METHODS, plan_of, some_vector, tokens_of
from tests.models.helpers import answer, assert_equals_plain_pass, edit_json, refusal
from tests.reference import Reference

needs_timm = pytest.mark.skipif(not is_timm_available(), reason="needs the vision extra")


@pytest.fixture(scope="module")
def on_images(checkpoint):
    model = open_model("gemma", path=str(checkpoint("gemma")), modalities=["image"])
    return model, Reference("gemma_on_images", model)


def test_images_without_the_extra_are_refused_before_the_weights(copy_of, monkeypatch):
    monkeypatch.setattr("steerexp.models.gemma.is_timm_available", lambda: False)
    folder = copy_of("gemma")
    (folder / "model.safetensors").unlink()
    assert "`vision` extra" in refusal(
        lambda: open_model("gemma", path=str(folder), modalities=["image"])
    )


@pytest.mark.parametrize("labels", [{}, {"label_names": ["LABEL_0", "LABEL_1"], "num_classes": 2}])
def test_audio_needs_no_timm_in_the_published_layout(tiny, copy_of, media, labels):
    """There one file sets up both preprocessors, and names a class that needs torchvision."""
    folder = copy_of("gemma")
    settings = json.loads((folder / "processor_config.json").read_text())
    shared = settings.pop("feature_extractor") | settings.pop("image_processor")
    shared["image_processor_type"] = "SiglipImageProcessorFast"
    (folder / "preprocessor_config.json").write_text(json.dumps(shared))
    (folder / "processor_config.json").write_text(json.dumps(settings))
    stored = json.loads((folder / "config.json").read_text())["vision_config"]
    tower = {key: stored[key] for key in ("hidden_size", "vocab_offset", "vocab_size")}
    tower |= {"model_type": "gemma3n_vision", "architecture": "mobilenetv5_300m_enc"}
    edit_json(folder / "config.json", vision_config=tower | labels)
    model = open_model("gemma", path=str(folder))
    assert answer(model, media["audio"][0]) == answer(tiny("gemma"), media["audio"][0])


@needs_timm
@pytest.mark.parametrize("method", METHODS)
def test_on_images_tokens_equal_the_reference(on_images, media, method):
    model, reference = on_images
    plan, photo = plan_of(model, method, lambda_=0.5), media["image"][0]
    request = Request((photo,), "Is there a dog?", plan, Decoding(max_new_tokens=3))
    expected = reference.answer(
        photo.image(), request.prompt, method, 3,
        lam=0.5, vector=some_vector(model).direction, noise_seed=request.question_seed,
    )  # fmt: skip
    assert tokens_of(model, [request]) == [expected]


@needs_timm
def test_each_image_reaches_the_decoder(on_images, media):
    first, second = media["image"][:2]
    asked = [(first,), (second,), (first, second)]
    margins = {round(assert_equals_plain_pass(*on_images, *some).margin, 3) for some in asked}
    assert len(margins) == 3


@needs_timm
def test_images_from_the_command_line(evaluate, checkpoint):
    rows = evaluate("gemma", checkpoint("gemma"), "image", "method=avs", "schedule.lambda=0.7")
    assert any(row["response"] != row["baseline_response"] for row in rows)


@pytest.mark.parametrize(
    ("family", "method", "is_recomputed"),
    [
        ("gemma", "vti", True),
        ("gemma3", "dola", True),
        ("gemma", "avs", False),
        ("llava", "vista", False),
    ],
)
def test_only_responses_that_depend_on_gemmas_norms_have_new_keys(
    tiny, media, tmp_path, family, method, is_recomputed
):
    model = tiny(family)
    request = Request((media[model.modality][0],), "Why?", plan_of(model, method), Decoding())
    earlier_key = ResponseStore(tmp_path, model.digest).key(request)
    assert (Runner(Engine(model), tmp_path).store.key(request) != earlier_key) == is_recomputed
