"""Excludes a module from `torch.compile`, also from graphs that were traced earlier.

A traced graph has no guard on hooks, so it ignores those that are registered later. It does have a
guard on each module's `forward`, so replacing that attribute invalidates it.
"""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, update_wrapper
from typing import Any

import torch
from torch import nn
from torch._dynamo.eval_frame import innermost_fn

_lock = threading.Lock()


def disable_compilation(module: nn.Module, stack: ExitStack) -> None:
    """Run `module.forward` eagerly until `stack` closes. Stacks may close in any order."""
    with _lock:
        forward: Any = module.forward
        if not hasattr(forward, "eager_reference_count"):
            uncompiled = innermost_fn(forward)  # removes a `torch.compile` wrapper
            eager: Any = update_wrapper(partial(_call_eagerly, uncompiled), forward, updated=())
            eager.eager_reference_count = 0
            eager.instance_forward = vars(module).get("forward")  # accelerate sets one
            module.forward = forward = eager
        forward.eager_reference_count += 1
    stack.callback(_restore_forward, module, forward)


def _restore_forward(module: Any, eager: Any) -> None:
    with _lock:
        eager.eager_reference_count -= 1
        if eager.eager_reference_count == 0 and module.forward is eager:
            del module.forward
            if eager.instance_forward is not None:
                module.forward = eager.instance_forward


@torch.compiler.disable(reason="steerexp's hooks run only in an uncompiled decoder")
def _call_eagerly(forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return forward(*args, **kwargs)
