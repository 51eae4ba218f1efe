"""Compiles the Triton kernels for one compute capability without a GPU, and prints a JSON report.

It runs in its own process, because Triton cannot compile once its interpreter is enabled.
"""

import json
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from steerexp.engine.attention import kernel_check
from steerexp.engine.attention import kernels as attention_kernels
from steerexp.engine.kv_cache import HeadShape
from steerexp.models import kernels as pointwise_kernels

# The dtype, the head shape and whether scores are edited, for LLaVA-7B, Gemma 3n and SmolVLM
MODELS = [
    (torch.float16, HeadShape(32, 32, 128), True),
    (torch.bfloat16, HeadShape(8, 2, 256), False),
    (torch.float32, HeadShape(9, 3, 64), False),
]


def compile_kernels(capability):
    target, compiled = GPUTarget("cuda", capability, 32), {}
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: target,
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
        )
    )

    def compile_kernel(kernel, grid, *args, **options):
        binary = kernel.warmup(*args, grid=grid, **options)
        compiled[binary.hash] = binary

    attention_kernels.launch_kernel = pointwise_kernels.launch_kernel = compile_kernel
    for dtype, head_shape, has_score_edits in MODELS:
        kernel_check.run_kernels(torch.device("cpu"), dtype, head_shape, has_score_edits)
    return list(compiled.values())


if __name__ == "__main__":
    report = [
        {
            "name": binary.name,
            "capability": binary.metadata.target.arch,
            "cubin_bytes": len(binary.asm["cubin"]),
            "shared_bytes": binary.metadata.shared,
        }
        for binary in compile_kernels(int(sys.argv[1]))
    ]
    print(json.dumps(report))
