"""SmolVLM and Whisper with their real weights, on labelled photos and speech."""

import resource
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import hydra

from scripts.timing.compare import Contest, Row, timed
from steerexp.core.presets import CONF, default_cache_dir, preset
from steerexp.directions.calibration import open_calibrator
from steerexp.directions.corpus import PROMPTS, Calibration
from steerexp.engine.engine import Engine
from steerexp.engine.jobs import Decoding, Request
from steerexp.experiment.config import Config
from steerexp.models.spec import ModelSpec
from steerexp.steering.plans import Plan
from steerexp.steering.vectors import Vector
from steerexp.sweeps.grid import config_from


def compose(overrides: list[str]) -> Config:
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        return config_from(
            hydra.compose("config", [f"cache_dir={default_cache_dir()}", *overrides])
        )


@cache
def contest_on(name: str, **settings: str) -> Contest:
    return Contest(ModelSpec.parse(preset("model", name) | settings))


def build_requests(config: Config, vector: Vector | None = None) -> list[Request]:
    plan = config.method.plan(config.schedule, contest_on(config.model.name).model.depth, vector)
    return [Request(s.media, s.prompt, plan, config.decoding) for s in config.benchmark.samples()]


def coco(data: Path, benchmark: str, limit: int | None) -> list[str]:
    table = [f"benchmark.synonyms={data}/chair/synonyms.txt"] if benchmark == "chair" else []
    root = f"benchmark.root={data}/coco"
    return [f"benchmark={benchmark}", root, f"benchmark.limit={limit or 'null'}", *table]


def time_pope(data: Path, limit: int | None) -> Iterator[Row]:
    contest, runs = contest_on("smolvlm"), []
    for method in ("none", "vs", "avs"):
        requests = build_requests(compose([f"method={method}", *coco(data, "pope", limit)]))
        runs.append(
            (method, requests, *contest.time_engine(f"POPE-style, SmolVLM, {method}", requests))
        )
    peak = (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    )  # before the loops' model loads
    for method, requests, row, answers in runs:
        contest.add_usual(row, requests, 12, answers)
        if method != "vs":  # which costs the loops just what avs does
            contest.add_tuned(row, requests, 8, (8, 32), answers)
        row.notes.append(f"peak memory {peak:.1f} GB")
        yield row


def time_calibration(data: Path, limit: int | None) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        calibrator = _open_calibrator(data, limit, Path(scratch))
        seconds, _ = timed(calibrator.vector)
    row = Row(f"calibration on {len(calibrator.media)} photos, 128 tokens", seconds)
    decoding = Decoding(max_new_tokens=128)
    requests = [
        Request((photo,), PROMPTS["image"], Plan(), decoding, output_hidden_states=True)
        for photo in calibrator.media
    ]
    contest_on("smolvlm").add_usual(row, requests, 6)
    yield row


def time_captions(data: Path, limit: int | None) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        vector = _open_calibrator(data, limit, Path(scratch)).vector()
    config = compose(["method=asd", *coco(data, "chair", limit)])
    requests = build_requests(config.unsteered()) + build_requests(config, vector)
    work = "CHAIR, SmolVLM, 512 tokens, unsteered and asd"
    yield contest_on("smolvlm").run(work, requests, 2, 16, (16,))


def _open_calibrator(data: Path, limit: int | None, cache_dir: Path) -> Any:
    settings = Calibration(
        root=data / "coco", synonyms=data / "chair/synonyms.txt", limit=limit, max_new_tokens=128
    )
    return open_calibrator(Engine(contest_on("smolvlm").model), settings, cache_dir)


def time_steps(data: Path, limit: int | None) -> Iterator[Row]:
    """Counts forward passes. One answer in six is a caption, and the others are a word."""
    model = contest_on("smolvlm").model
    requests = build_requests(compose(["method=none", *coco(data, "chair", limit or 24)]))
    brief = "What is the main color? Answer with one word."
    requests = [
        replace(request, prompt=brief) if n % 6 else request for n, request in enumerate(requests)
    ]
    passes = list[None]()
    with model.blocks[0].register_forward_pre_hook(lambda *_: passes.append(None)):
        seconds, answers = timed(lambda: contest_on("smolvlm").answer(requests))
    notes = [f"{len(passes)} passes, longest answer {max(map(len, answers.values()))} tokens"]
    yield Row(f"{len(requests)} mostly short answers, SmolVLM", seconds, notes=notes)


def time_whisper(data: Path, limit: int | None) -> Iterator[Row]:
    speech = f"benchmark.root={data}/audio/speech", f"benchmark.limit={limit or 'null'}"
    requests = build_requests(compose(["model=whisper", "method=vs", *speech]))
    yield contest_on("whisper").run("speech, Whisper, vs", requests, len(requests))
