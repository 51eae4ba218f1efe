"""How far the engine is from what this CPU's matrix products allow."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from scripts.timing.compare import Row, timed
from scripts.timing.real import build_requests, coco, compose, contest_on
from steerexp.models.onednn import PackedLinear

_PRODUCTS = "mkldnn::_linear_pointwise", "aten::linear"
_BAG = "aten::embedding_bag"  # a decoding step's attention
_ATTENTION = "aten::scaled_dot_product_attention", _BAG


def peak_flops() -> float:
    """The best of several large float32 products, through MKL and through oneDNN."""
    size = 2048
    plain, inputs = torch.nn.Linear(size, size).requires_grad_(False), torch.randn(size, size)
    layers = [plain, PackedLinear(plain)] * 8
    return 2 * size**3 / min(timed(partial(layer, inputs))[0] for layer in layers)


def _flops(event: Any) -> int:
    first, second, *_ = event.shapes()
    if event.name() in _PRODUCTS:
        return 2 * math.prod(first) * second[0]
    if event.name() == _BAG:
        return 2 * first[-1] * math.prod(second)
    return 4 * math.prod(first) * second[-2]  # queries by keys, then weights by values


def time_profile(data: Path, limit: int | None) -> Iterator[Row]:
    contest, peak = contest_on("smolvlm"), peak_flops()
    for work, overrides in {
        "POPE-style, SmolVLM, none": ["method=none", *coco(data, "pope", limit or 8)],
        "POPE-style, SmolVLM, avs": ["method=avs", *coco(data, "pope", limit or 8)],
        "CHAIR, SmolVLM, 128 tokens, none": [
            "method=none",
            "decoding.max_new_tokens=128",
            *coco(data, "chair", limit or 32),
        ],
    }.items():
        requests = build_requests(compose(overrides))
        row, _ = contest.time_engine(work, requests)
        with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler:
            seconds, _ = timed(lambda requests=requests: contest.answer(requests))  # type: ignore[misc]
        # profiler.events() would first build a tree of them all, which takes many minutes.
        recorded = profiler.profiler.kineto_results.events()
        events = [event for event in recorded if event.name() in _PRODUCTS + _ATTENTION]
        for name, kinds in {"matrix products": _PRODUCTS, "attention": _ATTENTION}.items():
            inside = sum(event.duration_ns() for event in events if event.name() in kinds) / 1e9
            row.notes.append(f"{inside / seconds:.0%} in {name}")
        achieved = sum(map(_flops, events)) / row.seconds
        row.notes.append(
            f"{achieved / 1e9:.0f} of {peak / 1e9:.0f} GFLOP/s ({achieved / peak:.0%})"
        )
        yield row
