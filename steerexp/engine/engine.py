"""The engine's entry point, which retries with a smaller budget after running out of memory."""

import gc
from collections.abc import Hashable, Iterable, Iterator
from contextlib import closing
from copy import copy
from functools import partial

import torch
from cachetools import LRUCache
from more_itertools import partition
from torch import Tensor

from steerexp.core.errors import SteerexpError, listing
from steerexp.core.groups import grouped
from steerexp.engine.attention import select_backend
from steerexp.engine.encoder_cache import EncoderCache, Prefetcher
from steerexp.engine.engine_core import EngineCore
from steerexp.engine.jobs import EngineConfig, Request, RequestOutput
from steerexp.engine.kv_cache import KVCache, get_default_cache_bytes
from steerexp.engine.long_audio import transcribe_recording
from steerexp.engine.scheduler import SchedulingBudget
from steerexp.engine.validation import validate_adapter
from steerexp.models.base import Model

_MAX_WEAK_STATES = 1024


class Engine:
    """Generates outputs for requests on one model. The weights load on first use."""

    def __init__(self, model: Model, config: EngineConfig | None = None) -> None:
        self.model, self.config = model, config or EngineConfig()
        self.backend_class = select_backend(model, self.config.attention_backend)
        get_capacity = partial(
            _get_block_capacity, model, self.backend_class.kv_cache_class, self.config.memory_gb
        )
        on_gpu = model.device_type == "cuda"
        self.budget = SchedulingBudget(on_gpu, self.config.batch_size, get_capacity)
        self.batch_size = self.budget.batch_size
        self.encoder_cache = EncoderCache(model)
        self._weak_state_cache = LRUCache[Hashable, Tensor](_MAX_WEAK_STATES)

    def with_encoder_cache(self, encoder_cache: EncoderCache) -> "Engine":
        """Return a shallow copy that gets its media inputs from `encoder_cache`."""
        engine = copy(self)
        engine.encoder_cache = encoder_cache
        return engine

    def generate(self, requests: Iterable[Request]) -> Iterator[tuple[Request, RequestOutput]]:
        """Yield each request with its output, in order of completion."""
        if self.model.needs_check:
            config = EngineConfig(attention_backend=self.config.attention_backend)
            validate_adapter(self.model, Engine(self.model, config)._generate_with_retries)
        generate = self._generate_with_retries
        whole, in_windows = partition(lambda request: request.in_windows, requests)
        yield from generate(whole)
        for same_recording in grouped(in_windows, lambda request: request.media).values():
            yield from transcribe_recording(self.model, same_recording, generate, self.batch_size)

    def create_core(self, prefetcher: Prefetcher) -> EngineCore:
        """Return a step loop with an empty KV cache, for the requests of `prefetcher`."""
        model, backend = self.model, self.backend_class(self.model)
        return EngineCore(
            model, self.config, backend, self.budget, prefetcher, self._weak_state_cache
        )

    def _generate_with_retries(
        self, requests: Iterable[Request]
    ) -> Iterator[tuple[Request, RequestOutput]]:
        unfinished = dict.fromkeys(requests)
        while unfinished:
            with closing(Prefetcher(self.encoder_cache, unfinished)) as prefetcher:
                yield from self._generate_until_out_of_memory(prefetcher, unfinished)
            if prefetcher.error:
                raise prefetcher.error
            if unfinished:
                gc.collect()  # the traceback held the tensors
                torch.cuda.empty_cache()

    def _generate_until_out_of_memory(
        self, prefetcher: Prefetcher, unfinished: dict[Request, None]
    ) -> Iterator[tuple[Request, RequestOutput]]:
        """Remove each finished request from `unfinished`, and shrink the budget on failure."""
        core = self.create_core(prefetcher)
        try:
            for request, output in core.generate():
                del unfinished[request]
                yield request, output
        except torch.OutOfMemoryError as error:
            if self.budget.num_sequences == 1:
                request, *_ = *(g.request for g in core.scheduler.running.groups), *unfinished
                raise SteerexpError(
                    f"out of memory on one question about {listing(request.media)}: "
                    "use more GPUs, a smaller model.dtype or fewer decoding.max_new_tokens"
                ) from error
            self.budget.shrink(core.runner.kv_cache.num_blocks or self.budget.num_blocks)


def _get_block_capacity(
    model: Model, kv_cache_class: type[KVCache], memory_gb: float | None
) -> float:
    capacity_bytes = memory_gb * 2**30 if memory_gb else get_default_cache_bytes(model)
    return capacity_bytes / kv_cache_class.get_block_bytes(model)
