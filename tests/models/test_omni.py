"""Qwen2.5-Omni on images, and its audio processor. The tests of every family give it audio."""

import numpy as np
import pytest

from steerexp.engine.jobs import Decoding, Request
from tests.conftest import open_model
from tests.engine.helpers import plan_of, some_vector, tokens_of
from tests.models.helpers import assert_equals_plain_pass
from tests.reference import Reference


@pytest.fixture(scope="module")
def on_images(checkpoint):
    model = open_model("qwen2_5_omni", path=str(checkpoint("qwen2_5_omni")), modalities=["image"])
    return model, Reference("qwen2_5_omni_on_images", model)


@pytest.mark.parametrize("method", ["avs", "asd", "vcd", "vdd"])
def test_tokens_equal_the_reference(on_images, media, method):
    model, reference = on_images
    plan, photo = plan_of(model, method, lambda_=0.5), media["image"][0]
    request = Request((photo,), "Is there a dog?", plan, Decoding(max_new_tokens=3))
    expected = reference.answer(
        photo.image(), request.prompt, method, 3,
        lam=0.5, vector=some_vector(model).direction, noise_seed=request.question_seed,
    )  # fmt: skip
    assert tokens_of(model, [request]) == [expected]


def test_each_image_reaches_the_decoder(on_images, media):
    first, second = media["image"][:2]
    asked = [(first,), (second,), (first, second)]
    margins = {round(assert_equals_plain_pass(*on_images, *some).margin, 3) for some in asked}
    assert len(margins) == 3


def test_audio_processor_overrides_are_obeyed(checkpoint):
    path = str(checkpoint("qwen2_5_omni"))
    default = open_model("qwen2_5_omni", path=path)
    model = open_model("qwen2_5_omni", path=path, processor={"chunk_length": 4})
    assert model.max_clip_seconds == 4 != default.max_clip_seconds
    features = model.preprocess([np.zeros(16000, np.float32)])
    assert features.tensors["input_features"].shape[-1] == 400
