"""Whole commands, timed from outside: imports, loading, Ray, W&B and reports all count."""

import csv
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import psutil
import yaml
from transformers import Qwen2Model

from scripts.random_models import Shape, save_random_model
from scripts.timing.compare import Row, timed
from scripts.timing.real import build_requests, coco, compose, contest_on
from scripts.timing.shapes import THINGS, made_up_media
from steerexp.engine.jobs import Request
from steerexp.experiment.config import Config
from steerexp.models.base import Model
from steerexp.models.chat import ChatModel
from steerexp.steering.vectors import Vector
from steerexp.tasks.dispatch import run


class Command(NamedTuple):
    seconds: float
    peak_gb: float  # of its largest process
    log: str


def steerexp(folder: Path, *overrides: str, fails: bool = False) -> Command:
    """Run in `folder`, which also holds the cache. A copy of the package there comes first."""
    environment = os.environ | {"STEEREXP_CACHE": str(folder / "cache"), "WANDB_MODE": "offline"}
    command = [sys.executable, "-m", "steerexp", *overrides]
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.Error):  # one may end while it is being read
                family = [process, *process.children(recursive=True)]
                peak = max(peak, *(member.memory_info().rss for member in family))
            time.sleep(0.02 if time.perf_counter() - start < 5 else 0.25)
        seconds = time.perf_counter() - start
        log.seek(0)
        text = log.read()
    if bool(process.returncode) != fails:
        sys.exit(f"{' '.join(overrides)} ended with status {process.returncode}:\n{text}")
    return Command(seconds, peak / 2**30, text)


def time_grids(data: Path, limit: int | None) -> Iterator[Row]:
    strengths = "0,0.005,0.01,0.015,0.02,0.025"  # SmolVLM stays fluent at these
    grids = {
        "36-point asd grid": [
            "method=asd",
            "method.vector=vector.safetensors",
            f"schedule.lambda_pos={strengths}",
            f"schedule.lambda_neg={strengths}",
        ],
        "5 x 4 avs grid": [
            "method=avs",
            "schedule.lambda=0.01,0.025,0.05,0.075,0.1",
            "schedule.beta=0,0.25,0.5,0.75",
        ],
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        calibration = (
            f"calibration.root={data}/coco",
            f"calibration.synonyms={data}/chair/synonyms.txt",
        )
        size = "calibration.limit=32", "calibration.max_new_tokens=96"
        steerexp(folder, "task=calibrate", *calibration, *size, "output_dir=.", "cache_dir=aside")
        vector = Vector.load(folder / "vector.safetensors")
        for number, (work, grid) in enumerate(grids.items()):
            places = f"output_dir={number}", f"cache_dir=cache{number}"
            sweep = steerexp(folder, "-m", *grid, *coco(data, "pope", limit), *places)
            texts: dict[Request, str] = {}
            for file in sorted((folder / str(number)).glob("points/*/predictions.jsonl")):
                saved = yaml.safe_load(file.with_name("config.yaml").read_text())
                config = Config.from_resolved({key: saved[key] for key in Config.model_fields})
                requests = build_requests(config, vector if config.method.needs_vector else None)
                rows = map(json.loads, file.read_text().splitlines())
                texts |= {
                    request: row["response"] for request, row in zip(requests, rows, strict=True)
                }
            row = Row(f"POPE-style, SmolVLM, {work}, whole command", sweep.seconds)
            contest_on("smolvlm").add_usual(row, list(texts), 12, texts)
            yield row


def time_startup(data: Path, limit: int | None) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        yield Row("--help", steerexp(folder, "--help").seconds)
        yield Row("a config error", steerexp(folder, "schedule.positions=x", fails=True).seconds)

        ids = [
            f"{kind}/{n}" for kind in ("random", "popular", "adversarial") for n in range(1, 3001)
        ]
        rows = (
            json.dumps({"id": id_, "response": "No." if len(id_) % 2 else "Yes"}) for id_ in ids
        )
        (folder / "saved.jsonl").write_text("\n".join(rows))
        scoring = "task=score", "benchmark=pope", f"benchmark.root={data}/official"
        seconds = steerexp(folder, *scoring, "predictions=saved.jsonl").seconds
        yield Row("task=score on 9,000 rows", seconds)

        yield Row("the demo", steerexp(folder).seconds)
        again = steerexp(folder)
        loading = "loads the weights" if "Loading" in again.log else "loads no weights"
        yield Row("the demo again, fully stored", again.seconds, notes=[loading])

        grid = "-m", *_tiny_run(folder, 4, 4), "schedule.lambda=0.1,0.2"
        alone = steerexp(folder, *grid[1:-1], "cache_dir=one").seconds
        swept = steerexp(folder, *grid, "cache_dir=two").seconds
        note = f"{swept - alone:.1f} s more than one run without Ray"
        yield Row("a two-point sweep on Tune, tiny model", swept, notes=[note])


def time_scaling(data: Path, limit: int | None) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        small, large = (
            steerexp(folder, *coco(data, "pope", size), f"cache_dir={size}") for size in (6, 60)
        )
        yield _growth("POPE-style, SmolVLM, avs: 60 photos against 6", small, large)

        small, large = (
            steerexp(
                folder,
                "-m",
                *coco(data, "pope", 4),
                f"schedule.lambda={','.join(str((n + 1) / 100) for n in range(size))}",
                f"cache_dir=grid{size}",
            )
            for size in (2, 20)
        )
        yield _growth("the same on 4 photos: 20 points against 2", small, large)
        yield _overhead(folder, num_clips=limit or 957)


def _growth(work: str, small: Command, large: Command) -> Row:
    slower = f"{large.seconds / small.seconds:.1f}x the time"
    memory = f"{large.peak_gb / small.peak_gb:.2f}x the peak memory ({large.peak_gb:.1f} GB)"
    return Row(work, large.seconds, notes=[slower, memory])


def _tiny_run(folder: Path, num_clips: int, num_rows: int) -> list[str]:
    """Overrides for a tiny audio model on one-second clips, each with distinct questions."""
    save_random_model("qwen2_audio", folder / "tiny", Shape(depth=4, tower_depth=1))
    clips = made_up_media("audio", num_clips, folder, seconds=1)
    with (folder / "questions.csv").open("w") as file:
        table = csv.writer(file)
        table.writerow(["audio", "question", "answer"])
        for row in range(num_rows):
            number, clip = divmod(row, num_clips)
            first, second = THINGS[number % 10], THINGS[number // 10 % 10]
            question = f"Is there a sound of a {first} or a {second} in the audio?"
            table.writerow([clips[clip], question, "yes" if number % 2 else "no"])
    model = "model=qwen2_audio", f"model.path={folder}/tiny", "model.dtype=float32"
    questions = "benchmark=custom", f"benchmark.path={folder}/questions.csv"
    return [*model, *questions, "decoding.max_new_tokens=3"]


def _overhead(folder: Path, num_clips: int) -> Row:
    """The whole task at AuHallQA's size, less its time inside the encoder, decoder and head."""
    num_rows, inside = round(92_643 * num_clips / 957), [0.0]
    places = f"cache_dir={folder}/large", f"output_dir={folder}/out"
    config = compose([*_tiny_run(folder, num_clips, num_rows), *places])

    def counted(call: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            seconds, result = timed(lambda: call(*args, **kwargs))
            inside[0] += seconds
            return result

        return wrapper

    with ExitStack() as patches, redirect_stdout(sys.stderr):
        patches.enter_context(patch.dict(os.environ, WANDB_MODE="offline"))
        for owner, name in [(ChatModel, "encode"), (Qwen2Model, "forward"), (Model, "logits")]:
            patches.enter_context(patch.object(owner, name, counted(getattr(owner, name))))
        seconds, _ = timed(lambda: run(config))
    note = f"{1000 * (seconds - inside[0]) / num_rows:.2f} ms a row outside the model"
    return Row(f"{num_rows:,} rows on {num_clips} clips, tiny model, avs", seconds, notes=[note])
