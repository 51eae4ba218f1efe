"""Beside the native engines: llama.cpp's server, and faster-whisper's CTranslate2."""

import os
import shlex
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from ctranslate2.converters import TransformersConverter
from faster_whisper import BatchedInferencePipeline, WhisperModel

from scripts.consumers.llama_cpp import ask, serving
from scripts.timing.compare import Row, timed
from scripts.timing.real import build_requests, coco, compose, contest_on
from steerexp.core.groups import grouped
from steerexp.data.mixing import RATE
from steerexp.engine.jobs import Request
from steerexp.fitting.shipped import shipped_vector
from steerexp.fitting.trainer import plan_of
from steerexp.media import MAX_CLIP_SECONDS
from steerexp.models.base import Model

_SLOTS = 8


def time_llama_cpp(data: Path, limit: int | None) -> Iterator[Row]:
    """Its preprocessing is its own, so the answers are not compared."""
    if not (command := shlex.split(os.environ.get("LLAMA_SERVER", ""))):
        sys.exit("set LLAMA_SERVER to 'llama-server --model MODEL.gguf --mmproj PROJECTOR.gguf'")
    command += ["--threads", str(torch.get_num_threads())]
    for work, benchmark in {
        "POPE-style": coco(data, "pope", limit),
        "CHAIR, 128 tokens": [*coco(data, "chair", limit), "decoding.max_new_tokens=128"],
    }.items():
        asked = build_requests(compose(["method=none", *benchmark]))
        requests = list(
            {(request.media, request.prompt): request for request in asked}.values()
        )  # POPE repeats some
        row, _ = contest_on("smolvlm").time_engine(f"{work}, SmolVLM, none", requests)
        row.others["llama.cpp"] = _seconds_in_llama_cpp(command, requests)
        yield row


def _seconds_in_llama_cpp(command: Sequence[str], requests: Sequence[Request]) -> float:
    """A photo's questions go to one slot in turn, so that its prompt cache serves them."""
    by_photo = list(grouped(requests, lambda request: request.media).values())
    with serving(command, _SLOTS) as client, ThreadPoolExecutor(_SLOTS) as pool:

        def work(slot: int) -> None:
            for request in (request for asked in by_photo[slot::_SLOTS] for request in asked):
                limit = request.decoding.max_new_tokens
                ask(
                    client,
                    Path(str(request.media[0])),
                    request.prompt,
                    max_tokens=limit,
                    id_slot=slot,
                )

        return timed(lambda: list(pool.map(work, range(_SLOTS))))[0]


def time_faster_whisper(data: Path, limit: int | None) -> Iterator[Row]:
    """For a grid it would run four folded checkpoints, each as long as the stock one."""
    clips = f"benchmark.root={data}/speech_or_not/train"
    every = build_requests(compose(["model=whisper", "method=none", clips]))
    samples = compose(["model=whisper", clips]).benchmark.samples()
    requests = [request for request, sample in zip(every, samples, strict=True) if sample.answer][
        : limit or 300
    ]
    for size in "tiny", "small":
        contest = contest_on("whisper", path=f"openai/whisper-{size}", language="en")
        row, answers = contest.time_engine(
            f"{len(requests)} utterances, Whisper-{size}, none", requests
        )
        seconds, texts = _in_faster_whisper(contest.model, requests)
        row.others["faster-whisper"] = seconds
        ours = [contest.model.text(answers[request]).strip() for request in requests]
        row.notes.append(f"{sum(map(str.__eq__, ours, texts))} transcripts are the same")
        yield row

        direction = shipped_vector(contest.model).direction
        plans = [plan_of(direction, strength) for strength in (0.25, 0.5, 0.75, 1.0)]
        grid = [
            Request(request.media, request.prompt, plan, request.decoding)
            for request in requests
            for plan in plans
        ]
        row, _ = contest.time_engine("the same at 4 strengths of fitted", grid)
        row.others["faster-whisper"] = len(plans) * seconds
        yield row


def _in_faster_whisper(model: Model, requests: Sequence[Request]) -> tuple[float, list[str]]:
    """In float32, greedy and batched. Its pipeline batches the stretches of one recording."""
    with tempfile.TemporaryDirectory() as scratch:
        files = ["tokenizer.json", "preprocessor_config.json"]
        converter = TransformersConverter(str(model.checkpoint.folder), copy_files=files)
        folder, threads = converter.convert(scratch, force=True), torch.get_num_threads()
        pipeline = BatchedInferencePipeline(
            WhisperModel(folder, "cpu", compute_type="float32", cpu_threads=threads)
        )

    def transcribe(asked: Sequence[Request]) -> list[str]:
        clips = [request.media[0].waveform(RATE, MAX_CLIP_SECONDS) for request in asked]
        ends = np.cumsum([len(clip) for clip in clips]) / RATE
        stretches = [{"start": a, "end": b} for a, b in zip([0, *ends], ends, strict=False)]
        segments, _ = pipeline.transcribe(
            np.concatenate(clips), "en", beam_size=1, clip_timestamps=stretches, batch_size=16
        )
        return [segment.text.strip() for segment in segments]

    transcribe(requests[:1])  # warm up
    return timed(partial(transcribe, requests))
