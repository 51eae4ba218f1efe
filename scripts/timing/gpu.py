"""The GPU tests, then the main workloads at the papers' model sizes, with random weights."""

import gc
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from scripts.timing.compare import Contest, Row, timed
from scripts.timing.floor import (
    DeviceRates,
    compute_floor_seconds,
    count_encoder_flops,
    count_work,
    measure_rates,
)
from scripts.timing.shapes import (
    FULL_SIZE,
    asd_grid,
    build_avs_plan,
    build_yes_no_prompts,
    create_random_contest,
    made_up_media,
    random_vector,
    shrunk,
)
from steerexp.directions.corpus import PROMPTS
from steerexp.engine.jobs import Decoding, EngineConfig, Request
from steerexp.media import Medium
from steerexp.models.base import Model
from steerexp.steering.methods import ActivationSteeringDecoding
from steerexp.steering.plans import Plan
from steerexp.steering.schedules import Schedule

_TEST_FILES = "test_kernels.py", "test_cuda_backend.py", "test_gpu.py"
_TEST_TIMEOUT_SECONDS = 180
_LAST_START_SECONDS = 480  # no later workload starts, so that the command ends within 9 minutes
_CAPTION_TOKENS = 110  # about the mean of LLaVA-7B's real captions
_TUNED_BATCH_SIZE = 48  # prompts; twice as many rows under asd, which nearly fills 80 GB


@dataclass
class Workload:
    name: str
    num_media: int
    prompts: Sequence[str]
    plans: Sequence[Plan]
    max_new_tokens: int
    loop_plans: Sequence[Plan]  # a sample of `plans` with the same mean cost, for the loops

    def build_requests(self, media: Sequence[Medium], plans: Sequence[Plan]) -> list[Request]:
        decoding = Decoding(max_new_tokens=self.max_new_tokens)
        return [
            Request((m,), p, plan, decoding) for m in media for p in self.prompts for plan in plans
        ]


def run_gpu_tests() -> Row:
    root = Path(__file__).parents[2]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short"]
    command += ["-k", "not without_a_gpu", "--numprocesses=auto", "--maxprocesses=12"]
    command += [f"tests/engine/{file}" for file in _TEST_FILES]
    run = partial(subprocess.run, command, cwd=root, timeout=_TEST_TIMEOUT_SECONDS)
    start = time.perf_counter()
    try:
        outcome = "failed" if run().returncode else "passed"
    except subprocess.TimeoutExpired:
        outcome = "timed out"
    return Row(f"GPU tests {outcome}", time.perf_counter() - start, has_failed=outcome != "passed")


def time_gpu(
    families: Sequence[str], factor: int, num_media: int, run_tests: bool
) -> Iterator[Row]:
    """`factor` divides the models' widths and the captions' length."""
    deadline = time.monotonic() + _LAST_START_SECONDS
    if run_tests:
        yield run_gpu_tests()
    for family in families:
        yield from _time_family(family, factor, num_media, deadline)
        gc.collect()
        torch.cuda.empty_cache()


def _time_family(family: str, factor: int, num_media: int, deadline: float) -> Iterator[Row]:
    if time.monotonic() > deadline:
        print(f"{family}: skipped at the time limit; select it with --families")
        return
    with tempfile.TemporaryDirectory() as scratch:
        contest = create_random_contest(family, shrunk(FULL_SIZE[family], factor), Path(scratch))
        model, media = (
            contest.model,
            made_up_media(contest.model.modality, num_media, Path(scratch)),
        )
        rates, encoder_flops = measure_rates(model), count_encoder_flops(model, media[0])
        print(f"{family}: {rates.flops / 1e12:.0f} TFLOP/s, {rates.bandwidth / 1e12:.2f} TB/s")
        for workload in _build_workloads(model, num_media, max(_CAPTION_TOKENS // factor, 4)):
            if time.monotonic() > deadline:
                print(f"{family}, {workload.name}: skipped at the time limit")
                continue
            row = _time_workload(contest, workload, media, rates, encoder_flops)
            yield replace(row, work=f"{family}, {row.work}")


def _build_workloads(model: Model, num_media: int, num_tokens: int) -> list[Workload]:
    vector, describe, avs = random_vector(model), [PROMPTS[model.modality]], [build_avs_plan(model)]
    both = [Plan(), ActivationSteeringDecoding().plan(Schedule(), model.depth, vector)]
    grid, questions = asd_grid(model.depth, vector), build_yes_no_prompts(model)
    return [
        Workload("captions, unsteered and asd", num_media, describe, both, num_tokens, both),
        Workload("yes/no questions with avs", -(-num_media // 8), questions, avs, 3, avs),
        Workload("36-point asd grid", -(-num_media // 16), describe, grid, num_tokens, grid[-1:]),
        Workload("one sequence", 1, describe, both[:1], num_tokens, both[:1]),
    ]


def _time_workload(
    contest: Contest,
    workload: Workload,
    media: Sequence[Medium],
    rates: DeviceRates,
    encoder_flops: int,
) -> Row:
    model, loops = contest.model, contest.loops[""]
    requests = workload.build_requests(media[: workload.num_media], workload.plans)
    warmup = replace(workload, max_new_tokens=2).build_requests(media[:1], workload.loop_plans)
    contest.answer(warmup)  # compiles the kernels
    with count_work(model) as counts:
        seconds, _ = timed(lambda: contest.answer(requests, EngineConfig(cuda_graphs=True)))
    row = Row(f"{workload.name}, {workload.num_media} media, with CUDA graphs", seconds)
    row.others["without"], _ = timed(
        lambda: contest.answer(requests, EngineConfig(cuda_graphs=False))
    )
    all_encoder_flops, min_steps = workload.num_media * encoder_flops, workload.max_new_tokens - 1
    floor = compute_floor_seconds(model, rates, counts, all_encoder_flops, min_steps)
    row.notes.append(f"{seconds / floor:.2f} times the floor of {floor:.2f} s")

    torch.cuda.empty_cache()  # the engine's KV cache
    loops.usual(warmup[-1])
    sample = workload.build_requests(media[:1], workload.loop_plans)[:4]
    loop_seconds, _ = timed(partial(loops.one_by_one, sample))
    row.others["usual loop"] = loop_seconds * len(requests) / len(sample)
    if len(requests) > 1:  # for one request, the tuned loop is the usual one
        # One full batch for each plan, even where the engine has fewer media than that.
        prompts = list(dict.fromkeys(workload.prompts))
        batch_media = media[: _TUNED_BATCH_SIZE // len(prompts)]
        sample = replace(workload, prompts=prompts).build_requests(batch_media, workload.loop_plans)
        loop_seconds, _ = timed(partial(loops.tuned, sample, _TUNED_BATCH_SIZE))
        num_distinct = workload.num_media * len(prompts) * len(workload.plans)
        row.others["tuned loop"] = loop_seconds * num_distinct / len(sample)
    torch.cuda.empty_cache()
    return row
