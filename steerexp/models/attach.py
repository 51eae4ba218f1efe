"""A plan's edits as hooks on a plain transformers model. Gradients flow through them."""

import threading
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from steerexp.core.errors import SteerexpError
from steerexp.models.attention import IMPLEMENTATION, media_token_ids, restoring_attention
from steerexp.models.blocks import PlainDecoder
from steerexp.models.passes import (
    ForwardPass,
    PassTracker,
    SingleThreadPassTracker,
    count_cached_tokens,
)
from steerexp.steering.edits import apply_edit
from steerexp.steering.plans import REAL, Branch, Contrast, Plan, Steering
from steerexp.steering.sites import BLOCK_OUTPUT, AttentionScores, Site

_MEDIA_MASK = "steerexp_media_mask"  # an attribute of a KV cache: [batch, cached tokens]


def attach(
    net: Any,
    plan: Plan,
    direction: Tensor | None = None,
    prompt_length: int | Tensor | None = None,
) -> ExitStack:
    """Steer `net` for a `with` block, or until the result's `close` is called.

    `direction` replaces the plan's own, and may require a gradient: [layers, width], or
    [batch, layers, width] for one to each row.

    `prompt_length` tells `positions=generated` where answers start: a number, or one for each
    row. Without it, each pass steers its last token, which suits `generate` with left padding.
    """
    decoder, branch, hooks = PlainDecoder(net), _only_branch(plan), ExitStack()
    with ExitStack() as rollback:
        rollback.push(hooks)
        tracker = PassTracker(decoder, hooks)
        for steering in branch.steering:
            directions = _directions(steering, direction, len(decoder.blocks))
            layers = [layer for layer, strength in enumerate(steering.strengths) if strength]
            change = partial(_edit_state, steering, directions, prompt_length)
            tracker.register_site(steering.site, layers, change)
        if any(isinstance(steering.site, AttentionScores) for steering in branch.steering):
            _expose_scores(net, decoder.module, hooks)
        rollback.pop_all()
    return hooks


@torch.no_grad()
def contrast_direction(
    net: Any, real: Mapping[str, Any], weak: Mapping[str, Any], site: Site = BLOCK_OUTPUT
) -> Tensor:
    """AVS Eq. 1 for two sets of inputs, padded on the left: [batch, layers, width]."""
    decoder = PlainDecoder(net)
    layers = list(range(len(decoder.blocks)))

    def last_states(inputs: Mapping[str, Any]) -> Tensor:
        states = []

        def read_state(current: ForwardPass, layer: int, state: Tensor) -> Tensor:
            rows = state.reshape(current.batch_size, current.token_count, -1)
            states.append(rows[:, -1].float().cpu())
            return state

        with ExitStack() as hooks:
            SingleThreadPassTracker(decoder, hooks).register_site(site, layers, read_state)
            net(**inputs)
        if len(states) != len(layers):
            raise SteerexpError(
                f"the site {type(site).__name__} gave {len(states)} states for {len(layers)} blocks"
            )
        return torch.stack(states, dim=1)

    return last_states(real) - last_states(weak)


def _edit_state(
    steering: Steering,
    directions: Tensor,
    prompt_length: int | Tensor | None,
    current: ForwardPass,
    layer: int,
    state: Tensor,
) -> Tensor:
    by_row = _for_each_row(directions[:, layer].to(state.device, torch.float32), current.batch_size)
    direction = by_row[:, None].expand(-1, current.token_count, -1).flatten(0, 1)
    strength = direction.new_full([len(state)], steering.strengths[layer])
    edited = apply_edit(steering.edit, state, direction, strength)
    if steering.positions == "all":
        return edited
    is_steered = _compute_generated_mask(current, prompt_length).to(state.device)
    return torch.where(is_steered.view(-1, *[1] * (state.ndim - 1)), edited, state)


def _compute_generated_mask(current: ForwardPass, prompt_length: int | Tensor | None) -> Tensor:
    """True from the last prompt token on: [batch_size * token_count]."""
    offsets = torch.arange(current.token_count).expand(current.batch_size, -1)
    positions = current.cached_token_count + offsets
    if prompt_length is not None:
        lengths = torch.as_tensor(prompt_length).cpu().reshape(-1, 1)
        return (positions >= _for_each_row(lengths, current.batch_size) - 1).flatten()
    if current.is_cache_disabled and current.token_count > 1:
        raise SteerexpError("with use_cache=False, positions=generated needs prompt_length")
    return (positions == positions[:, -1:]).flatten()


def _for_each_row(values: Tensor, num_rows: int) -> Tensor:
    """Beam search repeats each prompt in neighbouring rows."""
    if num_rows % len(values):
        raise SteerexpError(f"{len(values)} directions or lengths do not fit a batch of {num_rows}")
    return values.repeat_interleave(num_rows // len(values), dim=0)


def _only_branch(plan: Plan) -> Branch:
    first = plan.branches[0]
    if first.view != REAL or plan != Plan((first,), plausibility=0.0):
        raise SteerexpError(
            "hooks can carry one branch on the real media, with its logits as they are; "
            "this plan needs steerexp's engine"
        )
    return first


def _directions(steering: Steering, given: Tensor | None, depth: int) -> Tensor:
    """[rows or 1, layers, width]"""
    if steering.direction is None:
        given = torch.zeros(depth, 1)
    elif given is None:
        if isinstance(steering.direction, Contrast):
            raise SteerexpError(
                "this method has a direction for each question: "
                "pass direction=contrast_direction(model, inputs, blank_inputs)"
            )
        given = steering.direction.direction
    if given.ndim not in (2, 3) or {given.shape[-2], len(steering.strengths)} != {depth}:
        raise SteerexpError(
            f"the model has {depth} layers, but the plan has {len(steering.strengths)} "
            f"and the direction has the shape {list(given.shape)}"
        )
    return given if given.ndim == 3 else given[None]


def _expose_scores(net: Any, decoder: Any, hooks: ExitStack) -> None:
    """Swap in an attention that can change scores, and tell it which keys are the media's."""
    hooks.enter_context(restoring_attention(decoder))
    decoder.set_attn_implementation(IMPLEMENTATION)
    if net.config.is_encoder_decoder:  # all the keys of cross-attention are
        return
    media_ids = torch.tensor(media_token_ids(net.config))
    thread_state = threading.local()  # `is_media` of the thread's current pass: [batch, keys]

    @torch.compiler.disable
    def compute_media_mask(net: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        thread_state.is_media = None
        if (input_ids := args[0] if args else kwargs.get("input_ids")) is None:
            return
        is_media = torch.isin(input_ids.cpu(), media_ids)
        if not (cached_count := count_cached_tokens(kwargs)):
            thread_state.is_media = is_media
        elif (cached_mask := getattr(kwargs["cache"], _MEDIA_MASK, None)) is not None:
            thread_state.is_media = torch.cat([cached_mask[:, :cached_count], is_media], dim=1)

    @torch.compiler.disable
    def pass_media_mask(decoder: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (is_media := vars(thread_state).pop("is_media", None)) is None:
            raise SteerexpError(
                "AttentionScores needs the input_ids of all tokens, cached ones included: "
                "pass them to the model that the hooks were attached to"
            )
        return args, kwargs | {"is_media": is_media}

    @torch.compiler.disable
    def store_media_mask(decoder: Any, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        if (cache := getattr(output, "cache", kwargs.get("cache"))) is not None:
            setattr(cache, _MEDIA_MASK, kwargs["is_media"])

    hooks.enter_context(net.register_forward_pre_hook(compute_media_mask, with_kwargs=True))
    hooks.enter_context(decoder.register_forward_pre_hook(pass_media_mask, with_kwargs=True))
    hooks.enter_context(decoder.register_forward_hook(store_media_mask, with_kwargs=True))
