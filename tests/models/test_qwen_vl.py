import json
import pickle
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from steerexp.models.qwen_vl_net import QwenVLConfig, QwenVLNet
from tests.conftest import open_model
from tests.models.helpers import answer, edit_json, refusal

FRAGMENTS = [*"s 07.?\n\r\t猫🐕", "e\u0301", "'s", "'LL", "there", " dog", "Answer", "ing", "\n\n"]
PUBLISHED = {
    "vocab_size": 151936,
    "hidden_size": 4096,
    "intermediate_size": 22016,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "layer_norm_epsilon": 1e-6,
    "rotary_emb_base": 10000,
    "seq_length": 2048,
    "visual": {
        "heads": 16,
        "image_size": 448,
        "image_start_id": 151857,
        "layers": 48,
        "mlp_ratio": 4.9231,
        "output_dim": 4096,
        "patch_size": 14,
        "width": 1664,
    },
}


@pytest.mark.parametrize("num_images", [1, 2])
def test_logits_equal_a_slow_pass_on_the_original_keys(tiny, reference, media, num_images):
    model, slow = tiny("qwen_vl"), reference("qwen_vl")
    images = [medium.image() for medium in media["image"][:num_images]]
    question = "Are there 12 dogs?"
    with torch.inference_mode():
        found = model.net(**model.process(images, question, return_tensors="pt")).logits[0]
    expected = slow.processor.logits(**slow.inputs(images, question))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


@given(st.lists(st.sampled_from(FRAGMENTS), min_size=5).map("".join))
def test_the_tokenizer_follows_tiktoken(tiny, reference, text):
    expected = reference("qwen_vl").processor.inputs(text)["input_ids"][0].tolist()
    assert tiny("qwen_vl").tokenizer.encode(text) == expected


def test_the_published_config_gives_the_published_size():
    with torch.device("meta"):
        net = QwenVLNet(QwenVLConfig.from_original(PUBLISHED))
    assert round(net.num_parameters() / 1e8) == 97  # 7.7 billion, and 1.9 for the tower
    assert net.visual.resblocks[47].mlp.c_fc.weight.shape == (8192, 1664)
    assert net.visual.attn_pool.query.shape == (256, 4096)


def test_the_template_of_vcd_can_be_chosen(checkpoint, media):
    template = "{media}{question} Answer:"
    model = open_model("qwen_vl", path=str(checkpoint("qwen_vl")), template=template)
    ids = model.process([media["image"][0].image()], "Why?")["input_ids"][0]
    assert model.tokenizer.decode(ids) == f"<img>{'<imgpad>' * 4}</img>Why? Answer:"


def test_pickled_shards_load_only_on_request(tiny, copy_of, media):
    folder = copy_of("qwen_vl")
    weights = load_file(folder / "model.safetensors")
    shards = {name: f"pytorch_model-0000{n % 2 + 1}-of-00002.bin" for n, name in enumerate(weights)}
    for file in set(shards.values()):
        torch.save({name: weights[name] for name in shards if shards[name] == file}, folder / file)
    index = {"metadata": {}, "weight_map": shards}
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    (folder / "model.safetensors").unlink()

    assert "model.allow_pickle=true" in refusal(lambda: open_model("qwen_vl", path=str(folder)).net)
    model = open_model("qwen_vl", path=str(folder), allow_pickle=True)
    assert answer(model, media["image"][0]) == answer(tiny("qwen_vl"), media["image"][0])


def test_an_allowed_pickle_may_hold_only_tensors(copy_of):
    folder = copy_of("qwen_vl")

    class Touch:
        def __reduce__(self):
            return Path.touch, (folder / "ran",)

    (folder / "model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(Touch(), protocol=2))
    model = open_model("qwen_vl", path=str(folder), allow_pickle=True)
    assert "cannot load the weights" in refusal(lambda: model.net)
    assert not (folder / "ran").exists()


def test_a_quantised_checkpoint_is_refused(copy_of):
    folder = copy_of("qwen_vl")
    edit_json(folder / "config.json", quantization_config={"bits": 4})
    assert "quantised" in refusal(lambda: open_model("qwen_vl", path=str(folder)))
