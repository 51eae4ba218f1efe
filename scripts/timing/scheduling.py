"""The host's share of the engine at LLaVA-7B's size: scheduling decisions, and time per step."""

import json
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
import transformers

from scripts.timing.compare import Row, timed
from scripts.timing.shapes import (
    FULL_SIZE,
    build_avs_plan,
    create_random_contest,
    made_up_media,
    random_vector,
    shrunk,
)
from steerexp.directions.corpus import PROMPTS
from steerexp.engine.cuda_graphs import get_padded_batch_size
from steerexp.engine.encoder_cache import Prefetcher
from steerexp.engine.engine import Engine
from steerexp.engine.interventions import Intervention
from steerexp.engine.jobs import Decoding, EngineConfig, Request
from steerexp.engine.kv_cache import GPU_MEMORY_FRACTION
from steerexp.engine.model_runner import ModelRunner
from steerexp.engine.scheduler import Scheduler, SchedulerOutput, SchedulingBudget
from steerexp.engine.sequence import BLOCK_SIZE, BranchInput, SequenceGroup
from steerexp.steering.methods import ActivationSteeringDecoding
from steerexp.steering.plans import Branch, Plan
from steerexp.steering.schedules import Schedule

_FREE_BYTES = (79.2 - 13.2) * 2**30  # an H100's memory, less the weights
_TOKEN_BYTES = 2 * 32 * 4096 * 2  # keys and values of 32 layers in float16
_PREFIX_LENGTH, _PROMPT_LENGTH = 611, 626
_NUM_SEQUENCES = 256


class SchedulerCounts(NamedTuple):
    num_steps: int
    num_tokens: int  # in those decode steps
    num_shapes: int  # padded batch sizes
    num_preemptions: int


def simulate_scheduler(lengths: Sequence[tuple[int, int]]) -> SchedulerCounts:
    """Schedule an unsteered and an `asd` caption of each pair of `lengths`, without a model."""
    output_lengths: dict[SequenceGroup, int] = {}

    def create_groups(photo: Any, pair: tuple[int, int]) -> list[SequenceGroup]:
        media: Any = SimpleNamespace(key=photo, prefix_length=_PREFIX_LENGTH)
        unsteered, *steered = (
            BranchInput(media, np.zeros(_PROMPT_LENGTH, np.int64), *[Intervention(index, ())] * 2)
            for index in range(3)
        )
        groups = []
        for branches, length in zip(([unsteered], steered), pair, strict=True):
            plan = Plan((Branch(),) * len(branches), (1.0,) * len(branches))
            request = Request((photo,), "", plan, Decoding(max_new_tokens=512))
            groups.append(SequenceGroup(request, branches))
            output_lengths[groups[-1]] = length
        return groups

    capacity = GPU_MEMORY_FRACTION * _FREE_BYTES / (BLOCK_SIZE * _TOKEN_BYTES)
    scheduler = Scheduler(SchedulingBudget(True, None, lambda: capacity), 0, ())
    arrivals, sizes = map(create_groups, range(len(lengths)), lengths), []
    while True:
        if len(rows := scheduler.schedule_decode()):
            sizes.append(len(rows))
        scheduled = SchedulerOutput()
        while scheduler.schedule_prefill(scheduled) and (groups := next(arrivals, None)):
            scheduler.add_groups(groups)
        if not (batch := scheduler.running):
            num_shapes = len(set(map(get_padded_batch_size, sizes)))
            return SchedulerCounts(len(sizes), sum(sizes), num_shapes, scheduler.num_preemptions)
        batch.append_tokens(np.zeros(len(batch), int), np.ones(len(batch), bool))
        is_finished = batch.output_lengths >= [output_lengths[group] for group in batch.groups]
        if is_finished.any():
            scheduler.finish_groups(is_finished)


def time_books(data: Path, limit: int | None) -> Iterator[Row]:
    """The lengths are those of 500 real captions of LLaVA-7B, each with its stop token."""
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
        data / "checkpoints/llava-1.5-7b-hf"
    )
    lines = (data / "answers/llava7b_captions.jsonl").read_text().splitlines()[:limit]
    lengths = [min(len(tokenizer.tokenize(json.loads(n)["caption"])) + 1, 512) for n in lines]
    pairs = list(zip(lengths, reversed(lengths), strict=True))
    seconds, counts = timed(lambda: simulate_scheduler(pairs))
    notes = [
        f"{counts.num_steps:,} decode steps of {counts.num_tokens / counts.num_steps:.0f} tokens",
        f"{counts.num_shapes} padded batch sizes",
        f"{counts.num_preemptions} preemptions",
    ]
    yield Row(f"scheduling {len(lengths)} captions at 7B, unsteered and asd", seconds, notes=notes)


def time_host() -> Iterator[Row]:
    """Time whole decode steps of the `cuda` backend, with the decoder's forward pass stubbed out.

    The model has LLaVA-7B's layer count and prompt length, and is narrow, so that the remaining
    tensor operations, which a GPU would run, take little time.
    """
    with tempfile.TemporaryDirectory() as scratch:
        shape = shrunk(FULL_SIZE["llava"], 128)
        model = create_random_contest("llava", shape, Path(scratch)).model
        model.stop_ids = frozenset()
        photos = made_up_media("image", _NUM_SEQUENCES, Path(scratch))
        asd = ActivationSteeringDecoding().plan(Schedule(), model.depth, random_vector(model))
        for name, plan in {"unsteered": Plan(), "asd": asd, "avs": build_avs_plan(model)}.items():
            # One request finishes in each step of the second half.
            requests = [
                Request((photo,), PROMPTS["image"], plan, Decoding(max_new_tokens=32 + index))
                for index, photo in enumerate(photos[: _NUM_SEQUENCES // len(plan.branches)])
            ]
            engine = Engine(model, EngineConfig(attention_backend="cuda", memory_gb=100))
            engine.budget.batch_size = engine.budget.max_sequences = _NUM_SEQUENCES
            seconds = _time_steps(engine, requests, num_steps=48)
            notes = [
                f"{1000 * statistics.median(seconds[1:31]):.2f} ms a step",
                f"{1000 * statistics.median(seconds[31:]):.2f} ms a step in which a request ends",
            ]
            yield Row(f"host time, {_NUM_SEQUENCES} sequences, {name}", sum(seconds[1:]), {}, notes)


@torch.inference_mode()
def _time_steps(engine: Engine, requests: list[Request], num_steps: int) -> list[float]:
    model = engine.model
    states = torch.randn(4 * _NUM_SEQUENCES, model.depth, model.width, device=model.device)

    def skip_forward(runner: Any, forward: Any, hook_inputs: Any, read_sites: Any) -> Any:
        return [states[:, 0], *(torch.randn_like(states) for _ in read_sites)]

    seconds = []
    with (
        patch.object(ModelRunner, "_execute", skip_forward),
        closing(Prefetcher(engine.encoder_cache, requests)) as prefetcher,
    ):
        core = engine.create_core(prefetcher)
        for _ in range(num_steps):
            start = time.perf_counter()
            core.run_step()
            seconds.append(time.perf_counter() - start)
    return seconds
