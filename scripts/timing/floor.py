"""A lower bound on the time of an engine run, from its FLOPs and its memory traffic."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from scripts.timing.compare import timed
from steerexp.engine.engine_core import EngineCore
from steerexp.engine.kv_cache import (
    GPU_MEMORY_FRACTION,
    KVCache,
    get_default_cache_bytes,
    get_head_shape,
)
from steerexp.engine.model_runner import ModelRunner
from steerexp.engine.sequence import Span
from steerexp.media import Medium
from steerexp.models.base import Model


class DeviceRates(NamedTuple):
    flops: float  # per second, in large matrix products
    bandwidth: float  # bytes read plus bytes written per second, in a large copy


def measure_rates(model: Model) -> DeviceRates:
    size = 8192 if model.device.type == "cuda" else 512
    matrix = torch.randn(size, size, dtype=model.dtype, device=model.device)
    source = matrix.repeat(16, 1)
    target = torch.empty_like(source)
    product_seconds = min(timed(lambda: [matrix @ matrix for _ in range(8)])[0] for _ in range(3))
    copy_seconds = min(timed(lambda: [target.copy_(source) for _ in range(8)])[0] for _ in range(3))
    return DeviceRates(8 * 2 * size**3 / product_seconds, 8 * 2 * source.nbytes / copy_seconds)


@torch.inference_mode()
def count_encoder_flops(model: Model, medium: Medium) -> int:
    features = model.preprocess([model.read(medium)])
    with FlopCounterMode(display=False) as counter:
        model.encode(features)
    return counter.get_total_flops()


@dataclass
class WorkCounts:
    """The distinct tokens of a run. Shared prefixes count once, and padding not at all."""

    prefill_tokens: int = 0
    decode_tokens: int = 0
    decode_keys: int = 0  # attended to, summed over decode tokens and layers
    resident_blocks: int = 0  # summed over steps


@contextmanager
def count_work(model: Model) -> Iterator[WorkCounts]:
    """Yield counts that accumulate over the engine runs in the `with` block."""
    counts, config = WorkCounts(), model.text_config
    num_sliding = (getattr(config, "layer_types", None) or []).count("sliding_attention")
    run_prefill, run_decode = ModelRunner.run_prefill, ModelRunner.run_decode
    run_step = EngineCore.run_step

    def count_prefill(runner: ModelRunner, spans: list[Span], *args: Any) -> None:
        counts.prefill_tokens += sum(span.num_tokens for span in spans)
        run_prefill(runner, spans, *args)

    def count_decode(runner: ModelRunner, rows: np.ndarray, *args: Any) -> None:
        lengths = runner.table.lengths[rows]
        counts.decode_tokens += len(rows)
        counts.decode_keys += (model.depth - num_sliding) * int(lengths.sum())
        if num_sliding:
            counts.decode_keys += num_sliding * int(lengths.clip(max=config.sliding_window).sum())
        run_decode(runner, rows, *args)

    def count_step(core: EngineCore) -> Any:
        counts.resident_blocks += core.scheduler.prefix_cache.blocks.num_used_blocks
        return run_step(core)

    with (
        patch.multiple(ModelRunner, run_prefill=count_prefill, run_decode=count_decode),
        patch.object(EngineCore, "run_step", count_step),
    ):
        yield counts


def compute_floor_seconds(
    model: Model, rates: DeviceRates, counts: WorkCounts, encoder_flops: int, min_steps: int
) -> float:
    """Return the sum over prefill and decode of max(FLOPs / rate, bytes / bandwidth).

    Decode reads each token's whole context, and reads the weights `min_steps` times, or as often
    as a KV cache in all the free memory would require.
    """
    _, num_kv_heads, head_dim = get_head_shape(model)
    item_bytes, blocks = model.dtype.itemsize, list(model.blocks)
    # Layers after the last one that writes the KV cache skip all but the last prompt token.
    prefill_weights = _count_weights(blocks[: 1 + max(map(model.cache_layer, range(model.depth)))])
    decode_weights = _count_weights([*blocks, model.net.get_output_embeddings()])
    free_bytes = get_default_cache_bytes(model) / GPU_MEMORY_FRACTION
    num_steps = max(min_steps, counts.resident_blocks * KVCache.get_block_bytes(model) / free_bytes)
    prefill = max(
        (encoder_flops + 2 * prefill_weights * counts.prefill_tokens) / rates.flops,
        decode_weights * item_bytes / rates.bandwidth,
    )
    cache_elements = 2 * counts.decode_keys * num_kv_heads * head_dim
    decode = max(
        2 * decode_weights * counts.decode_tokens / rates.flops,
        (num_steps * decode_weights + cache_elements) * item_bytes / rates.bandwidth,
    )
    return prefill + decode


def _count_weights(modules: list[nn.Module]) -> int:
    return sum(p.numel() for module in modules for p in module.parameters() if p.ndim == 2)
