"""Device maps of the families at their real sizes, on the meta device with pretended GPUs."""

import json
from collections import Counter
from functools import cache

import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from steerexp.core.errors import SteerexpError
from steerexp.models.placement import device_map
from tests.conftest import open_model
from tests.engine.helpers import FAMILIES
from tests.models.gpus import pretend_gpus
from tests.models.helpers import refusal


def sizes(width, depth, heads, kv_heads, mlp, vocabulary):
    return {
        **{"hidden_size": width, "num_hidden_layers": depth, "intermediate_size": mlp},
        **{"num_attention_heads": heads, "num_key_value_heads": kv_heads, "vocab_size": vocabulary},
    }


QWEN_VL = sizes(4096, 32, 32, 32, 22016, 151936) | {
    **{
        "model_type": "qwen",
        "layer_norm_epsilon": 1e-6,
        "rotary_emb_base": 1e4,
        "seq_length": 2048,
    },
    "visual": {
        **{"width": 1664, "layers": 48, "heads": 16, "mlp_ratio": 4.9231},
        **{"patch_size": 14, "output_dim": 4096, "image_start_id": 151857},
    },
}
CONFIGS = {
    "llava": hf.LlavaConfig,
    "gemma": hf.Gemma3nConfig,
    "qwen2_audio": lambda: hf.Qwen2AudioConfig(text_config=sizes(4096, 32, 32, 32, 11008, 156032)),
    "qwen2_5_vl": lambda: hf.Qwen2_5_VLConfig(
        text_config=sizes(3584, 28, 28, 4, 18944, 152064),
        vision_config={"hidden_size": 1280, "out_hidden_size": 3584},
    ),
    "qwen3_vl": lambda: hf.Qwen3VLConfig(
        text_config=sizes(4096, 36, 32, 8, 12288, 151936), vision_config={"out_hidden_size": 4096}
    ),
    "qwen2_5_omni": lambda: hf.Qwen2_5OmniThinkerConfig(
        text_config=sizes(3584, 28, 28, 4, 18944, 152064),
        vision_config={"hidden_size": 1280, "out_hidden_size": 3584},
    ),
    "audio_flamingo3": lambda: hf.AudioFlamingo3Config(
        text_config=sizes(3584, 28, 28, 4, 18944, 151672)
    ),
    "gemma3": lambda: hf.Gemma3Config(text_config=sizes(2560, 34, 8, 4, 10240, 262208)),
    "smolvlm": lambda: hf.Idefics3Config(  # Idefics3-8B, the largest of the family
        text_config=sizes(4096, 32, 32, 8, 14336, 128259)
    ),
    "whisper": lambda: hf.WhisperConfig(  # large
        d_model=1280, encoder_layers=32, decoder_layers=32, encoder_ffn_dim=5120,
        decoder_ffn_dim=5120, encoder_attention_heads=20, decoder_attention_heads=20,
    ),
}  # fmt: skip


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    @cache
    def save(family):
        folder = tmp_path_factory.mktemp(family)
        if family == "qwen_vl":
            (folder / "config.json").write_text(json.dumps(QWEN_VL))
        else:
            CONFIGS[family]().save_pretrained(folder)
        if family == "whisper":  # whose special tokens would otherwise come from a tokenizer
            tokens = {"is_multilingual": False, "no_timestamps_token_id": 50362}
            (folder / "generation_config.json").write_text(json.dumps(tokens))
        return str(folder)

    return save


@pytest.fixture
def place(monkeypatch, folder_of):
    def on(family, free_gib, **settings):
        pretend_gpus(monkeypatch, free_gib)
        settings = {"path": folder_of(family), "device": "auto", "dtype": "bfloat16"} | settings
        return open_model(family, **settings).device_map()

    return on


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_that_fits_one_card_stays_on_the_emptiest(place, family):
    assert place(family, [39, 2, 39.5, 39]) == {"": 2}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_split_falls_between_the_decoders_blocks(place, family):
    places = place(family, [{"whisper": 2.2, "gemma3": 7.5}.get(family, 14.5)] * 4)
    blocks = {name: gpu for name, gpu in places.items() if name.rpartition(".")[2].isdigit()}
    assert set(blocks.values()) == {0, 1}
    assert list(blocks.values()) == sorted(blocks.values())
    assert {name.rpartition(".")[0] for name in blocks} < {
        *("model.language_model.layers", "model.text_model.layers"),
        *("model.layers", "model.decoder.layers"),
    }
    assert {gpu for name, gpu in places.items() if name not in blocks} == {0}
    assert not any("tower." in name or "visual." in name or "encoder." in name for name in places)


def test_what_no_card_holds_is_offloaded(place):
    counts = Counter(place("llava", [12]).values())
    assert set(counts) == {0, "cpu"}
    assert counts["cpu"] == 7  # 13.2 GiB of weights, less 90% of 12, in blocks of 0.377


def test_max_memory_caps_and_chooses_the_cards(place):
    assert set(place("llava", [80] * 4, max_memory={1: "10GiB", 3: "10GiB"}).values()) == {1, 3}
    spilt = place("llava", [80], max_memory={"0": "10GiB", "cpu": "1GiB"})
    assert set(spilt.values()) == {0, "cpu", "disk"}
    assert "names no GPU" in refusal(lambda: place("llava", [80], max_memory={1: "10GiB"}))


def test_cards_too_full_for_the_encoders_give_one_line(place):
    assert "model.device=cpu" in refusal(lambda: place("gemma", [3, 3]))


@given(st.lists(st.floats(0.5, 30), min_size=1, max_size=5), st.integers(1, 20))
def test_every_weight_has_one_place_and_no_card_is_overfilled(free_gib, depth):
    def gibibyte():
        return nn.Linear(2**14, 2**14, bias=False, device="meta")

    blocks = nn.ModuleList(gibibyte() for _ in range(depth))
    decoder = nn.ModuleDict({"layers": blocks, "head": gibibyte()})
    decoder.scale = nn.Parameter(torch.ones(1))
    net = nn.ModuleDict({"tower": nn.Sequential(gibibyte()), "decoder": decoder})
    with pytest.MonkeyPatch.context() as monkeypatch:
        pretend_gpus(monkeypatch, free_gib)
        if 0.9 * max(free_gib) <= 2:
            with pytest.raises(SteerexpError):
                device_map(net, blocks, None)
            return
        places = device_map(net, blocks, None)
    held = Counter()
    for name, weight in net.named_parameters():
        (part,) = (part for part in places if not part or f"{name}.".startswith(f"{part}."))
        held[places[part]] += weight.nbytes / 2**30
    assert all(held[gpu] <= 0.9 * free for gpu, free in enumerate(free_gib))
    if depth + 2 < 0.75 * max(free_gib):
        assert len(set(places.values())) == 1
