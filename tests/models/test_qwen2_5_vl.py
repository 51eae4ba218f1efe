import json

import numpy as np
import pytest
import transformers
from PIL import Image

from tests.conftest import open_model
from tests.models.helpers import answer, edit_json


def test_it_caps_the_pixels_of_the_published_processor(copy_of):
    folder = copy_of("qwen2_5_vl")
    (folder / "processor_config.json").unlink()
    (folder / "preprocessor_config.json").write_text("{}")
    edit_json(
        folder / "preprocessor_config.json",
        image_processor_type="Qwen2VLImageProcessor", processor_class="Qwen2_5_VLProcessor",
        min_pixels=3136, max_pixels=12845056, patch_size=14, merge_size=2, temporal_patch_size=2,
    )  # fmt: skip
    model = open_model("qwen2_5_vl", path=str(folder))
    ids = model.preprocess([Image.new("RGB", (2000, 1500))]).ids
    assert 1200 < (ids == model.config.image_token_id).sum() <= 1280


def test_it_keeps_m_rope_under_the_published_flat_config(tiny, copy_of, media):
    file, photo = copy_of("qwen2_5_vl") / "config.json", media["image"][0]
    config = json.loads(file.read_text())
    decoder = config.pop("text_config")
    rope = decoder.pop("rope_parameters")
    scaling = {"type": "mrope", "mrope_section": rope["mrope_section"]}
    old_keys = {"rope_scaling": scaling, "rope_theta": rope["rope_theta"]}
    file.write_text(json.dumps(decoder | config | old_keys))
    model = open_model("qwen2_5_vl", path=str(file.parent))
    assert answer(model, photo) == answer(tiny("qwen2_5_vl"), photo)


def test_it_preprocesses_as_its_stock_processor(tiny, media):
    pytest.importorskip("torchvision")
    model, image = tiny("qwen2_5_vl"), media["image"][1].image()
    videos = transformers.Qwen2VLVideoProcessor()
    folder = model.checkpoint.folder
    stock = transformers.Qwen2_5_VLProcessor.from_pretrained(folder, video_processor=videos)
    expected = stock(text=model.render("Why?", 1), images=[image], return_tensors="np")
    found = model.process([image], "Why?", return_tensors="np")
    assert found.keys() == expected.keys()
    for name in found:  # Pillow and torchvision round pixels differently
        np.testing.assert_allclose(found[name], expected[name], atol=0.04)
