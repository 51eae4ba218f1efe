"""Every benchmark, from the command line, with a model of its modality."""

import json
import shutil

import numpy as np
import pytest
import soundfile

from steerexp.core.presets import CONF
from tests.benchmarks import test_amber, test_mmhal
from tests.benchmarks.helpers import write_jsonl
from tests.benchmarks.test_hub import POPE, SETS

RUN_ONLY_KEYS = {"seconds", "cut_clips", "preprocessing"}  # task=score has no model
AUDIO = {"asr", "speech_demo", "mmau", "mmau_test", "auhallqa", "auhallqa_2025"}
UNSCORED = {"folder", "mmau_test", "mmvet", "llava_bench", "mmhal"}  # withheld answers, or no judge


@pytest.fixture
def source(publish, media, questions, wordy, tmp_path):
    """The overrides that give a benchmark some made-up data."""

    def overrides(preset):
        clip = media["audio"][0].source
        if preset in SETS:
            split, config, rows, *_ = SETS[preset]
            (tmp_path / "synonyms.txt").write_text("dog, puppy\n")
            table = ["benchmark.synonyms=synonyms.txt"] * (preset == "chair")
            return [f"benchmark.hub={publish(rows, split, config)}", *table]
        if preset.startswith("amber"):
            hub = f"benchmark.hub={publish(test_amber.HUB_ROWS, 'train')}"
            return [hub, f"benchmark.annotations={test_amber.write_data(tmp_path / 'data')}"]
        if preset == "mmhal":
            (tmp_path / "hub").mkdir()
            return [f"benchmark.hub={test_mmhal.archive(tmp_path / 'hub')}"]
        if preset == "repope":
            row = POPE | {"category": "random", "image_source": "7"}
            write_jsonl(tmp_path / "coco_repope_random.json", [POPE | {"image": "7.jpg"}])
            hub = publish([row, row | {"question_id": "2", "question": "Dropped?"}], "test")
            return [f"benchmark.hub={hub}", f"benchmark.annotations={tmp_path}"]
        if preset.startswith("auhallqa"):
            kind = "random" if preset == "auhallqa" else "order"
            rows = [
                {"entry_id": n, "audio_index": clip.stem, "prompt_text": "Dog?", "label": truth}
                | {"audio": clip.name, "query": "Dog?", "ground_truth": truth}
                for n, truth in enumerate(["Yes", "No"])
            ]
            hub = f"benchmark.hub.{kind}={publish(rows, 'test')}"
            return [hub, f"benchmark.kinds=[{kind}]", f"benchmark.root={clip.parent}"]
        (tmp_path / "photos").mkdir()
        shutil.copy(media["image"][0].source, tmp_path / "photos")
        return {
            "demo": ["benchmark.limit=2"],
            "caption_demo": ["benchmark.limit=2"],
            "speech_demo": ["benchmark.limit=3"],
            "folder": ["benchmark.root=photos"],
            "custom": [f"benchmark.path={questions['image']}"],
            "presence": [f"benchmark.path={wordy['image']}"],
        }[preset]

    return overrides


@pytest.mark.parametrize("preset", sorted(file.stem for file in CONF.glob("benchmark/*.yaml")))
def test_it_answers_scores_and_scores_again(cli, checkpoint, source, tmp_path, preset):
    family = "gemma" if preset in AUDIO else "llava"
    model = f"model={family}", f"model.path={checkpoint(family)}", "model.dtype=float32"
    data = f"benchmark={preset}", *source(preset), "wandb.enabled=false"
    cli(*model, *data, "decoding.max_new_tokens=3", "output_dir=run")
    cli(*data, "task=score", "predictions=run/predictions.jsonl", "output_dir=again")
    first, again = (
        json.loads((tmp_path / f"{n}/metrics.json").read_text()) for n in ("run", "again")
    )
    assert (first["headline"].split(", ")[0] in first) == (preset not in UNSCORED)
    assert first["length"] + first["baseline/length"] > 0
    assert again == {key: first[key] for key in first.keys() - RUN_ONLY_KEYS}
    assert (tmp_path / "run/report.html").stat().st_size


def test_a_cut_clip_is_known_as_such_once_the_media_are_gone(cli, checkpoint, tmp_path):
    for seconds in 1, 31:
        soundfile.write(tmp_path / f"{seconds}.wav", np.zeros(seconds * 8000), 8000)
    (tmp_path / "clips.csv").write_text("file_name,text\n1.wav,go\n31.wav,the ferry leaves at noon")
    data = "benchmark=asr", "benchmark.path=clips.csv", "wandb.enabled=false"
    model = "model=whisper", f"model.path={checkpoint('whisper')}", "decoding.max_new_tokens=3"
    cli(*model, *data, "benchmark.cut_long_audio=true", "output_dir=run")
    for clip in tmp_path.glob("*.wav"):
        clip.unlink()
    cli(*data, "task=score", "predictions=run/predictions.jsonl", "output_dir=again")
    first, again = (
        json.loads((tmp_path / f"{n}/metrics.json").read_text()) for n in ("run", "again")
    )
    assert (again["cut_clips"], again["wer"]) == (1, first["wer"])
