"""One epoch of fitting at LLaVA-7B's size, with random weights."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from scripts.timing.compare import Row, timed
from scripts.timing.shapes import FULL_SIZE, made_up_media, save_random_contest, shrunk
from steerexp.directions.corpus import PROMPTS, Calibration
from steerexp.engine.engine import Engine
from steerexp.engine.jobs import Decoding, Request
from steerexp.fitting.fit import Fit
from steerexp.fitting.settings import FitSettings
from steerexp.steering.plans import Plan

_DECODING = Decoding(max_new_tokens=110)  # about the mean of LLaVA-7B's real captions


def time_llava(factor: int, num_photos: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        contest = save_random_contest("llava", shrunk(FULL_SIZE["llava"], factor), directory)
        photos = made_up_media("image", num_photos, directory)
        labels = {str(photo): [["dog"], ["cat", "train"]][n % 2] for n, photo in enumerate(photos)}
        (directory / "labels.json").write_text(json.dumps(labels))
        data = Calibration(path=directory / "labels.json", max_new_tokens=_DECODING.max_new_tokens)
        requests = [Request((photo,), PROMPTS["image"], Plan(), _DECODING) for photo in photos]
        captions, _ = contest.time_engine("captions", requests)
        seconds, _ = timed(
            Fit(Engine(contest.model), data, FitSettings(epochs=1), directory).vector
        )
    notes = [f"{seconds / captions.seconds:.1f}x describing them once"]
    if torch.cuda.is_available():
        notes.append(f"peak memory {torch.cuda.max_memory_allocated() / 2**30:.0f} GB")
    yield Row(f"one epoch of fitting on {num_photos} photos", seconds, notes=notes)
