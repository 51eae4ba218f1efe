"""CUDA graphs for the decode step, which is otherwise bound by kernel launches from Python."""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from functools import cache

import torch
from torch import Tensor

from steerexp.engine.sequence import next_power_of_two
from steerexp.models.base import Model

Step = Callable[[], list[Tensor]]

_WARMUP_RUNS = 2  # of each graph before its capture, which costs about as much as two more
_BUCKET_STEP = 64  # tokens; matrix products cost about the same within one tile of this size


def get_padded_batch_size(num_tokens: int) -> int:
    """Return the bucket of a decode batch: a power of two, or a multiple of `_BUCKET_STEP`."""
    return min(next_power_of_two(num_tokens), -(-num_tokens // _BUCKET_STEP) * _BUCKET_STEP)


def supports_cuda_graphs(model: Model) -> bool:
    """Return whether a replay would equal an eager decode step of `model`.

    A graph holds one GPU's work, some quantised kernels ignore the capture stream, and a replay
    would skip hooks that the caller has registered on the decoder.
    """
    if model.device_type != "cuda" or getattr(model.config, "quantization_config", None):
        return False
    if any(m._forward_hooks or m._forward_pre_hooks for m in model.decoder.modules()):
        return False
    return all(weight.device == model.device for weight in model.decoder.parameters())


class CudaGraphRunner:
    """Captures and replays decode steps. The graphs are valid until the KV cache is reallocated."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._pool = device, torch.cuda.graph_pool_handle()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}
        self._run_counts = Counter[Hashable]()
        self._is_capturable: dict[Hashable, bool] = {}

    def run_step(
        self, step: Step, program: Hashable, shapes: Hashable, components: Iterable[object]
    ) -> list[Tensor]:
        """Return the outputs of `step`, from a replay once it has been run often enough.

        Args:
            step: The forward pass. It must read its inputs from static buffers.
            program: Identifies the code that `step` runs.
            shapes: Identifies everything else that a capture of it depends on.
            components: The sites and edits that `step` calls. A replay runs no Python, so a step
                with a user's component is never captured.
        """
        key = program, shapes
        self._run_counts[key] += 1
        if self._run_counts[key] == _WARMUP_RUNS and program not in self._is_capturable:
            outputs, synchronizes = self._run_and_detect_sync(step)
            is_builtin = all(type(c).__module__.startswith("steerexp.") for c in components)
            self._is_capturable[program] = is_builtin and not synchronizes
            return outputs
        if self._run_counts[key] <= _WARMUP_RUNS or not self._is_capturable[program]:
            return step()
        with torch.cuda.device(self._device):
            if key not in self._graphs:
                self._graphs[key] = self._capture(step)
            graph, outputs = self._graphs[key]
            graph.replay()
        return [output.clone() for output in outputs]  # all graphs share one memory pool

    def _run_and_detect_sync(self, step: Step) -> tuple[list[Tensor], bool]:
        """A host-device synchronisation, as in dynamic RoPE, cannot be captured."""
        stream, mode = _get_capture_stream(self._device), torch.cuda.get_sync_debug_mode()
        stream.wait_stream(main_stream := torch.cuda.current_stream(self._device))
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                with torch.cuda.stream(stream):  # also creates this stream's cuBLAS workspace
                    outputs = step()
            finally:
                torch.cuda.set_sync_debug_mode(mode)
                main_stream.wait_stream(stream)
        return outputs, any("called a synchronizing" in str(w.message) for w in caught)

    def _capture(self, step: Step) -> tuple[torch.cuda.CUDAGraph, list[Tensor]]:
        """`torch.cuda.graph` is avoided because it first releases all cached memory."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(_get_capture_stream(self._device)):
            # The prefetch thread keeps pinning memory during the capture.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                return graph, step()
            finally:
                graph.capture_end()


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
