import pytest
import torch
import transformers as hf

from scripts.random_models.parts import Shape, chat_template, train_tokenizer
from steerexp.media import Medium
from steerexp.models.auto import Auto
from tests.conftest import open_model
from tests.models.helpers import answer, refusal

SHAPE = Shape()


def save(folder, config, processor):
    torch.manual_seed(0)
    hf.AutoModelForMultimodalLM.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def llava_next(folder, **decoder):
    """A family with no adapter, which takes any decoder."""
    tokenizer = train_tokenizer(["<pad>", "</s>", "<image>"], pad_token="<pad>", eos_token="</s>")
    tiles = {"image_grid_pinpoints": [[56, 112], [112, 56]]}
    processor = hf.LlavaNextProcessor(
        hf.LlavaNextImageProcessorPil(size={"shortest_edge": 56}, crop_size=56, **tiles),
        tokenizer,
        patch_size=14,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=chat_template("[INST] ", "<image>\n", " [/INST]"),
    )
    config = hf.LlavaNextConfig(
        text_config=SHAPE.decoder(tokenizer) | decoder,
        vision_config={"model_type": "clip_vision_model", **SHAPE.vision_tower()},
        image_token_index=processor.image_token_id,
        **tiles,
    )
    return save(folder, config, processor)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_an_omitted_input_of_the_decoder_is_named(checkpoint, tiny, media, monkeypatch, dtype):
    processor = tiny("qwen3_vl").processor  # the stock one needs torchvision
    monkeypatch.setattr(Auto, "load_processor", lambda _: processor)
    model = open_model("auto", path=str(checkpoint("qwen3_vl")), dtype=dtype)
    assert "deepstack_visual_embeds" in refusal(lambda: answer(model, media["image"][0]))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_family_without_an_adapter_is_accepted(tmp_path, media, dtype):
    folder = llava_next(tmp_path, model_type="mistral", sliding_window=24)
    model, photo = open_model("auto", path=folder, dtype=dtype), media["image"][1]
    tokens = answer(model, photo, question="Why?").tokens
    assert not model.needs_check
    if dtype == "float32":
        inputs = model.processor(photo.image(), "[INST] <image>\nWhy? [/INST]", return_tensors="pt")
        assert tokens == tuple(model.load_net().generate(**inputs, max_new_tokens=4)[0, -4:])


@pytest.mark.parametrize(("family", "modality"), [("smolvlm", "image"), ("qwen2_audio", "audio")])
def test_from_the_command_line_it_answers_as_the_adapter(evaluate, checkpoint, family, modality):
    folder, options = checkpoint(family), ["method=avs", "schedule.lambda=0.7"]
    expected = evaluate(family, folder, modality, *options)
    options += ["+model.processor.do_image_splitting=false"] * (modality == "image")
    assert evaluate("auto", folder, modality, *options, "cache_dir=other") == expected


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("decoder", "reason"),
    [
        (None, "attend to later ones"),
        ({"model_type": "granite", "logits_scaling": 1.1}, "logits differ"),
        ({"model_type": "lfm2", "full_attn_idxs": [1, 3]}, "hidden states differ"),  # convolutions
    ],
)
def test_a_model_that_the_engine_gets_wrong_is_refused(
    checkpoint, tmp_path, media, decoder, reason, dtype
):
    folder = llava_next(tmp_path, **decoder) if decoder else str(checkpoint("gemma3"))
    model = open_model("auto", path=folder, dtype=dtype)
    for _ in range(2):  # asking again gets round nothing
        message = refusal(lambda: answer(model, media["image"][0]))
        assert message.startswith(f"model=auto cannot run {folder}: ")
        assert reason in message


def test_what_is_no_chat_model_of_the_modality_is_refused_before_the_weights(checkpoint, tmp_path):
    hf.LlamaConfig().save_pretrained(tmp_path)
    assert "no image or audio chat model" in refusal(lambda: open_model("auto", path=str(tmp_path)))
    deaf = {"path": str(checkpoint("llava")), "modalities": ["audio"]}
    assert "takes no audio input" in refusal(lambda: open_model("auto", **deaf))


def test_remote_code_is_refused(tmp_path):
    config = '{"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}'
    (tmp_path / "config.json").write_text(config)
    (tmp_path / "mine.py").write_text("raise SystemExit('it ran')")
    message = refusal(lambda: open_model("auto", path=str(tmp_path)))
    assert "no remote code" in message


def test_it_needs_a_path(cli):
    with pytest.raises(SystemExit, match=r"model\.path=None: set it to"):
        cli("model=auto")


@pytest.mark.real_model
def test_real_smolvlm_is_accepted(data):
    options = {"path": "HuggingFaceTB/SmolVLM-256M-Instruct"}
    model = open_model("auto", processor={"do_image_splitting": False}, **options)
    photo = Medium("image", data / "coco/val2017/000000000139.jpg")
    assert answer(model, photo, question="Is there a chair? Answer yes or no.").margin > 0
    assert not model.needs_check
