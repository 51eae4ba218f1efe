"""Whatever goes in either reaches the model as its own processor would put it, or is refused."""

import numpy as np
import pytest
import soundfile
from PIL import Image

from steerexp.media import Medium
from steerexp.models.checks import check_clips, check_prompt
from tests.engine.helpers import AUDIO_FAMILIES, FAMILIES, IMAGE_FAMILIES
from tests.models.helpers import answer, assert_equals_plain_pass, refusal

CHAT_FAMILIES = [family for family in FAMILIES if family != "whisper"]


def clip(folder, seconds):
    file = folder / f"{seconds} s.wav"
    soundfile.write(file, np.random.default_rng(0).normal(0, 0.1, round(seconds * 16000)), 16000)
    return Medium("audio", file)


def picture(folder, width, height):
    file = folder / f"{width} x {height}.png"
    Image.linear_gradient("L").resize((width, height)).save(file)
    return Medium("image", file)


@pytest.mark.parametrize("family", IMAGE_FAMILIES)
def test_several_images_equal_the_plain_pass(tiny, reference, media, family):
    images = media["image"][:3]
    forwards = assert_equals_plain_pass(tiny(family), reference(family), *images)
    assert forwards.margin != pytest.approx(answer(tiny(family), *images[::-1]).margin, abs=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_media_of_equal_size_give_different_logits(tiny, family, tmp_path):
    model = tiny(family)
    if model.modality == "image":
        first, second = picture(tmp_path, 60, 60), Medium("image", tmp_path / "red.png")
        Image.new("RGB", (60, 60), "red").save(second.source)
    else:
        first, second = clip(tmp_path, 1), Medium("audio", tmp_path / "tone.wav")
        soundfile.write(second.source, 0.3 * np.sin(np.arange(16000) / 5), 16000)
    assert answer(model, first).margin != pytest.approx(answer(model, second).margin, abs=1e-3)


def test_audio_flamingo_hears_ten_minutes_in_windows(tiny, reference, tmp_path):
    model, clips = tiny("audio_flamingo3"), [clip(tmp_path, seconds) for seconds in (30, 45, 601)]
    assert check_clips(model, clips[:2], may_cut=False) == 0
    assert "601 s.wav" in refusal(lambda: check_clips(model, clips, may_cut=False))
    one, two = (assert_equals_plain_pass(model, reference("audio_flamingo3"), c) for c in clips[:2])
    assert one.margin != two.margin


@pytest.mark.parametrize("family", [name for name in AUDIO_FAMILIES if name != "audio_flamingo3"])
def test_clips_fill_the_window_and_are_cut_only_on_request(tiny, reference, family, tmp_path):
    model, clips = tiny(family), [clip(tmp_path, seconds) for seconds in (29, 30, 31)]
    assert check_clips(model, clips[:2], may_cut=False) == 0
    assert "31 s.wav" in refusal(lambda: check_clips(model, clips, may_cut=False))
    assert check_clips(model, clips, may_cut=True) == 1
    short, full = (
        assert_equals_plain_pass(model, reference(family), medium) for medium in clips[:2]
    )
    assert short.margin != full.margin == answer(model, clips[2]).margin
    for medium in clips:  # the contrast with silence needs the same tokens on both sides
        sound = model.read(medium)
        assert len(model.preprocess([sound]).ids) == len(model.preprocess([0 * sound]).ids)


@pytest.mark.parametrize("family", AUDIO_FAMILIES)
@pytest.mark.parametrize("seconds", [0.001, 0.05, 0.1])
def test_a_very_short_clip_is_heard_or_named(tiny, reference, family, seconds, tmp_path):
    medium = clip(tmp_path, seconds)
    if seconds < 0.1 and family != "whisper":
        message = refusal(lambda: answer(tiny(family), medium))
        assert str(medium) in message
        assert "at least 0.1 s" in message
    else:
        assert_equals_plain_pass(tiny(family), reference(family), medium)


@pytest.mark.parametrize("family", IMAGE_FAMILIES)
@pytest.mark.parametrize("size", [(1, 1), (3, 2), (600, 4), (1, 900)])
def test_a_tiny_or_thin_image_is_seen_or_named(tiny, reference, family, size, tmp_path):
    medium = picture(tmp_path, *size)
    if family in ("qwen2_5_vl", "qwen3_vl") and size == (1, 900):
        message = refusal(lambda: answer(tiny(family), medium))
        assert str(medium) in message
        assert "aspect ratio" in message
    else:
        assert_equals_plain_pass(tiny(family), reference(family), medium)


@pytest.mark.parametrize("family", CHAT_FAMILIES)
@pytest.mark.parametrize(
    "question", ["Is ${oc.env:HOME} a dog?", "{} {0} {media} {question} {{ 1 + 1 }} {% x %} %d"]
)
def test_template_syntax_is_asked_literally(tiny, reference, media, family, question):
    model = tiny(family)
    check_prompt(model, question, 4)
    assert question in model.text(model.prompt_ids(question).tolist())
    assert_equals_plain_pass(model, reference(family), media[model.modality][0], question=question)


@pytest.mark.parametrize(
    ("family", "tokens"),
    [
        ("smolvlm", ["<image>", "<end_of_utterance>", "<fake_token_around_image>"]),
        ("llava", ["<image>", "</s>"]),
        ("qwen_vl", ["<img>", "<imgpad>", "<|im_end|>", "<|extra_7|>"]),
        ("qwen2_5_vl", ["<|image_pad|>", "<|video_pad|>", "<|im_start|>"]),
        ("qwen2_audio", ["<|AUDIO|>", "<|im_end|>"]),
        ("gemma", ["<audio_soft_token>", "<image_soft_token>", "<end_of_turn>"]),
    ],
)
def test_a_control_token_is_refused_by_name(tiny, family, tokens):
    model = tiny(family)
    for token in tokens:
        message = refusal(lambda t=token: check_prompt(model, f"Is {t} a dog?", 4, "question 7"))
        assert message.startswith(f"question 7 holds {token},")
    if "<image>" not in tokens:  # another family's control token is plain text here
        check_prompt(model, "Is <image> a dog?", 4)
        assert "Is <image> a dog?" in model.text(model.prompt_ids("Is <image> a dog?").tolist())
