"""Tracks each thread's forward pass through a plain transformers decoder, for hooks to read."""

import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from steerexp.core.errors import SteerexpError
from steerexp.core.stored_names import get_stored_name
from steerexp.models.blocks import PlainDecoder
from steerexp.models.eager import disable_compilation
from steerexp.steering.sites import Change, Site


@dataclass(eq=False)
class ForwardPass:
    batch_size: int
    token_count: int  # per row, excluding cached tokens
    cached_token_count: int
    is_cache_disabled: bool
    # The hooks that have run, by their index in the tracker and their layer
    completed_hooks: set[tuple[int, int]] = field(default_factory=set)


LayerChange = Callable[[ForwardPass, int, Tensor], Tensor]  # takes the pass, layer and state


class PassTracker:
    """Registers the hooks of sites, and fails any decoder pass in which they did not run."""

    def __init__(self, decoder: PlainDecoder, stack: ExitStack) -> None:
        """Closing `stack` removes all hooks. The hooks hold a reference to it until then."""
        self._decoder, self._stack = decoder, stack
        self._layers_by_site: list[tuple[Site, list[int]]] = []
        self._thread_state = threading.local()
        self._latest_pass: ForwardPass | None = None
        for module in decoder.root_module, decoder.module, *decoder.blocks:
            disable_compilation(module, stack)
        begin_pass, end_pass = map(torch.compiler.disable, (self._begin_pass, self._end_pass))
        stack.enter_context(decoder.module.register_forward_pre_hook(begin_pass, with_kwargs=True))
        stack.enter_context(decoder.module.register_forward_hook(end_pass))

    def register_site(self, site: Site, layers: list[int], change: LayerChange) -> None:
        site_index = len(self._layers_by_site)
        for layer in layers:
            layer_change = self._bind_layer(site, site_index, layer, change)
            try:
                self._stack.enter_context(site.hook(self._decoder, layer, layer_change))
            except AttributeError as error:
                if error.obj is not self._decoder:
                    raise
                raise SteerexpError(
                    f"the site {type(site).__name__} reads decoder.{error.name}, but outside "
                    "steerexp's engine a decoder has only `blocks` and `residual`"
                ) from error
        self._layers_by_site.append((site, layers))

    def is_tracking_thread(self) -> bool:
        """Whether the tracker sees the passes of the current thread."""
        return True

    def _bind_layer(self, site: Site, site_index: int, layer: int, change: LayerChange) -> Change:
        @torch.compiler.disable
        def change_state(state: Tensor) -> Tensor:
            if not self.is_tracking_thread():
                return state
            # Gradient checkpointing repeats a block on one of autograd's threads.
            current = getattr(self._thread_state, "forward_pass", self._latest_pass)
            if current is None or len(state) != current.batch_size * current.token_count:
                raise SteerexpError(
                    f"the site {type(site).__name__} passed states of shape {list(state.shape)}, "
                    "but `change` takes one row for each token of the decoder's forward pass"
                )
            current.completed_hooks.add((site_index, layer))
            return change(current, layer, state)

        return change_state

    def _begin_pass(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not self.is_tracking_thread():
            return
        candidates = *args[:1], kwargs.get("input_ids"), kwargs.get("inputs_embeds")
        batch_size, token_count = next(c for c in candidates if c is not None).shape[:2]
        is_cache_disabled = kwargs.get("use_cache") is False
        current = ForwardPass(
            batch_size, token_count, count_cached_tokens(kwargs), is_cache_disabled
        )
        self._thread_state.forward_pass = self._latest_pass = current

    def _end_pass(self, module: Any, args: Any, output: Any) -> None:
        if not self.is_tracking_thread():
            return
        current = getattr(self._thread_state, "forward_pass", None)
        completed_hooks = current.completed_hooks if current else set()
        for site_index, (site, layers) in enumerate(self._layers_by_site):
            missed = [layer for layer in layers if (site_index, layer) not in completed_hooks]
            # A user's site may skip some layers on purpose.
            if missed and (missed == layers or get_stored_name(type(site))):
                raise SteerexpError(
                    f"the hook of the site {type(site).__name__} did not run in block {missed[0]}: "
                    "a site must call `change` in the decoder's forward pass, and the module that "
                    "it hooks must not be compiled separately"
                )


class SingleThreadPassTracker(PassTracker):
    """Ignores the passes of all threads but the one that created it."""

    def __init__(self, decoder: PlainDecoder, stack: ExitStack) -> None:
        self._thread_id = threading.get_ident()
        super().__init__(decoder, stack)

    def is_tracking_thread(self) -> bool:
        return threading.get_ident() == self._thread_id


def count_cached_tokens(kwargs: Mapping[str, Any]) -> int:
    return 0 if (cache := kwargs.get("cache")) is None else int(cache.get_seq_length())
