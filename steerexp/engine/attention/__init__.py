"""Attention over the paged KV cache, and the selection of its backend."""

import os
from importlib.util import find_spec

import torch

from steerexp.core.errors import SteerexpError
from steerexp.engine.attention.backend import AttentionBackend
from steerexp.engine.attention.cpu import CpuBackend
from steerexp.engine.jobs import BackendName
from steerexp.models.base import Model
from steerexp.models.devices import usable_gpus

_MIN_CAPABILITY = 8, 0  # the oldest that Triton supports


def select_backend(model: Model, name: BackendName) -> type[AttentionBackend]:
    """Resolve `engine.attention_backend`, without loading the weights."""
    if name == "cpu" or (name == "auto" and model.device_type != "cuda"):
        return CpuBackend
    if (reason := _get_cuda_incompatibility(model)) is None:
        from steerexp.engine.attention.cuda import CudaBackend  # imports Triton

        return CudaBackend
    if name == "auto":
        return CpuBackend
    raise SteerexpError(f"engine.attention_backend=cuda {reason}")


def _get_cuda_incompatibility(model: Model) -> str | None:
    if find_spec("triton") is None:
        return "requires the triton package"
    if model.device_type != "cuda":
        if model.device_type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1":
            if model.dtype == torch.bfloat16:
                return "cannot run model.dtype=bfloat16 in Triton's interpreter; use float32"
            return None
        return (
            f"requires a CUDA device, but the model runs on {model.device_type}; "
            "on a CPU, TRITON_INTERPRET=1 runs the kernels in Triton's slow interpreter"
        )
    gpus = usable_gpus()
    if model.spec.device != "auto":
        gpus = [torch.device(model.spec.device).index or 0]
    if torch.version.hip or min(map(torch.cuda.get_device_capability, gpus)) < _MIN_CAPABILITY:
        return "requires NVIDIA GPUs of compute capability 8.0 or later"
    return None
