"""Plain folders, long recordings, the no-speech threshold, and why an answer changed."""

import html
import json
import re
import shutil
import tracemalloc

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

import steerexp
from steerexp.engine.jobs import Decoding, Request
from steerexp.media import Medium
from steerexp.media.pauses import cut_at_pauses
from steerexp.steering.plans import Plan
from tests.engine.helpers import QUESTIONS, plan_of, respond, tokens_of


def rows_of(folder):
    return list(map(json.loads, (folder / "predictions.jsonl").read_text().splitlines()))


@given(st.integers(1, 20_000), st.integers(1, 5000), st.integers(0, 99))
def test_windows_are_the_recording_and_end_in_its_pauses(length, block, seed):
    """At 100 samples a second, with a pause of half a second in every seven."""
    samples = np.random.default_rng(seed).uniform(0.1, 1, length).astype(np.float32)
    samples[(np.arange(length) + seed) % 700 < 50] = 0
    windows = list(cut_at_pauses(np.split(samples, range(block, length, block)), 100, 30))
    assert np.array_equal(np.concatenate(windows), samples)
    assert all(min(1000, length) <= len(window) <= 3000 for window in windows)
    assert not any(window[-10:].any() for window in windows[:-1])


def test_reading_windows_takes_no_more_memory_for_a_longer_recording(tmp_path):
    peaks = []
    for minutes in 2, 8:
        soundfile.write(file := tmp_path / f"{minutes}.wav", np.zeros(minutes * 60 * 8000), 8000)
        tracemalloc.start()
        assert sum(map(len, Medium("audio", file).windows(16000, 30))) == minutes * 60 * 16000
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_whisper_hears_all_of_a_recording_unless_it_may_cut(cli, checkpoint, tmp_path):
    (tmp_path / "clips").mkdir()
    noise = np.random.default_rng(0).normal(0, 0.1, 70 * 16000) * np.linspace(0, 1, 70 * 16000)
    soundfile.write(file := tmp_path / "clips/long.wav", noise, 16000)
    model = steerexp.load("whisper", path=str(checkpoint("whisper")))
    windows = [(window, 16000) for window in Medium("audio", file).windows(16000, 30)]
    parts = model.ask_many(windows, method="aad", max_new_tokens=3)
    assert len(parts) >= 3
    assert model.ask(file, method="aad", max_new_tokens=3) == " ".join(parts)
    run = "model=whisper", f"model.path={checkpoint('whisper')}", "benchmark.root=clips"
    run += "method=aad", "decoding.max_new_tokens=3", "wandb.enabled=false"
    cli(*run, "benchmark.cut_long_audio=true", "output_dir=cut")
    cli(*run, "output_dir=whole")
    (cut,), (whole,) = rows_of(tmp_path / "cut"), rows_of(tmp_path / "whole")
    assert (cut["clip_cut"], whole["clip_cut"]) == (True, False)
    assert whole["response"] == " ".join(parts) != cut["response"]


@pytest.mark.real_model
def test_no_word_is_lost_between_windows(data):
    import jiwer

    from steerexp.scoring.transcripts import normalise

    folder = data / "speech_or_not/train"
    rows = map(json.loads, (folder / "metadata.jsonl").read_text().splitlines())
    spoken = [row for row in rows if row["text"].isupper()][:16]
    clips = [Medium("audio", folder / row["file_name"]).waveform(16000, 30) for row in spoken]
    assert sum(map(len, clips)) > 60 * 16000
    heard = steerexp.load("whisper").ask((np.concatenate(clips), 16000))
    reference = " ".join(row["text"] for row in spoken)
    edits = jiwer.process_words(*(normalise(text, "english") for text in (reference, heard)))
    assert edits.wer < 0.15
    assert edits.deletions < 0.03 * len(reference.split())


def test_an_audio_chat_models_limit_is_its_own(checkpoint, tmp_path):
    path = shutil.copytree(checkpoint("qwen2_audio"), tmp_path / "model")
    for file in path.glob("*processor_config.json"):
        file.write_text(file.read_text().replace('"chunk_length": 30', '"chunk_length": 10'))
    model = steerexp.load("qwen2_audio", path=str(path), dtype="float32")
    with pytest.raises(steerexp.SteerexpError, match="hears only the first 10 s"):
        model.ask((np.zeros(11 * 16000), 16000), "Why?")


def test_the_threshold_is_on_whispers_own_probability(tiny, reference, media):
    model, slow, clip = tiny("whisper"), reference("whisper"), media["audio"][1]
    tokens = model.generation_config
    start = torch.tensor([[tokens.decoder_start_token_id]])
    features = slow.inputs(model.read(clip), "")["input_features"]
    logits = slow.net(features, decoder_input_ids=start).logits[0, 0].detach()
    chance = float(logits.softmax(0)[tokens.no_timestamps_token_id - 1])
    plans = Plan(), *(Plan(no_speech_threshold=share * chance) for share in (1.01, 0.99))
    requests = [Request((clip,), "", plan, Decoding(max_new_tokens=3)) for plan in plans]
    plain, above, below = tokens_of(model, requests)
    assert plain == above != below == ()


def test_the_threshold_is_refused_on_a_chat_model(cli, checkpoint, questions):
    model = "model=qwen2_audio", f"model.path={checkpoint('qwen2_audio')}"
    with pytest.raises(SystemExit, match="is for Whisper"):
        cli(*model, "method=no_speech", "benchmark=custom", f"benchmark.path={questions['audio']}")


def test_a_plain_folder_gives_a_page_of_what_changed(cli, tiny_run, media, tmp_path):
    (tmp_path / "photos/.hidden").mkdir(parents=True)
    for medium, name in zip(
        media["image"], ["a.png", "<b>.PNG", "c.png", ".hidden/d.png"], strict=True
    ):
        shutil.copy(medium.source, tmp_path / "photos" / name)
    (tmp_path / "photos/notes.txt").touch()
    run = *tiny_run[:3], *tiny_run[-2:], "benchmark=folder", "benchmark.root=photos"
    cli(*run, "schedule.lambda=5", "report.examples=1", "report.explain=true", "output_dir=out")
    rows, page = rows_of(tmp_path / "out"), (tmp_path / "out/report.html").read_text()
    assert [row["id"] for row in rows] == ["<b>.PNG", "a.png", "c.png"]
    changed = sum(row["response"] != row["baseline_response"] for row in rows)
    assert page.count("<article") == page.count("they part") == changed > 1
    texts = re.findall(r'<div class="answer">(.*?)</div>', page, re.DOTALL)
    assert html.unescape(re.sub("</?mark>", "", texts[1])) in [row["response"] for row in rows]
    assert "<mark>" in texts[1]
    assert "<b>" not in page
    shutil.copy(media["audio"][0].source, tmp_path / "photos")
    with pytest.raises(SystemExit, match="both images and clips"):
        cli(*run)


def test_the_likeliest_tokens_are_each_branchs(tiny, reference, media):
    model, slow, medium = tiny("llava"), reference("llava"), media["image"][0]
    plan, decoded = plan_of(model, "aad"), model.read(medium)
    request = Request(
        (medium,), QUESTIONS[0], plan, Decoding(max_new_tokens=3), output_top_tokens=True
    )
    (response,) = respond(model, [request])
    real, blank = (
        slow.net(**slow.continued(slow.inputs(shown, QUESTIONS[0]), response.tokens[:2])).logits
        for shown in (decoded, slow.blank(decoded))
    )
    for found, logits in zip(response.top_tokens, (real, blank, 2 * real - blank), strict=True):
        chances, tokens = logits[0, -1].softmax(0).topk(4)
        assert [token for token, _ in found] == tokens.tolist()
        assert [chance for _, chance in found] == pytest.approx(chances.tolist(), rel=1e-2)
