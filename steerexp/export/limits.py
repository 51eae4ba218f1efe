"""What each way out cannot carry exactly. Each function gives the reason, or None."""

from collections.abc import Collection

import torch
from torch import Tensor

from steerexp.models.base import Model
from steerexp.models.overrides import find_overridden_attributes
from steerexp.steering.edits import Add
from steerexp.steering.plans import REAL, Contrast, Plan
from steerexp.steering.sites import BlockOutput, MlpOutput, Site
from steerexp.steering.vectors import Vector

# Decoders whose blocks end in the residual plus a linear layer that may have a bias
_BIASED = "whisper", "llama", "smollm3"


def beyond_hooks(plan: Plan) -> str | None:
    first, *others = plan.branches
    if others:
        return f"it runs the model in {len(plan.branches)} branches"
    if first.view != REAL or plan != Plan((first,)):
        return "it changes the model's input or its choice of token, and not only its states"
    if any(isinstance(steering.direction, Contrast) for steering in plan.steering):
        return "it has a direction for each question"
    return None


def beyond_checkpoint(plan: Plan, model: Model) -> str | None:
    text_config = model.text_config
    if reason := _beyond_shift(plan, model, {BlockOutput, MlpOutput}):
        return reason
    if text_config.model_type not in _BIASED:
        return f"the blocks of {text_config.model_type} have no bias to fold it into"
    if getattr(model.config, "quantization_config", None):
        return "the weights are quantised"
    return None


def beyond_gguf(plan: Plan, model: Model) -> str | None:
    text_config = model.text_config
    sites = {BlockOutput, MlpOutput} if text_config.model_type in _BIASED else {BlockOutput}
    if reason := _beyond_shift(plan, model, sites):
        return reason
    if model.transcribes:
        return "llama.cpp does not run Whisper"
    if hasattr(text_config, "altup_active_idx"):
        return "llama.cpp adds it to all of Gemma 3n's streams, and steerexp to one"
    if shift(plan, model)[0].any():
        return "llama.cpp cannot steer block 0, which schedule.layers=1..-1 leaves alone"
    return None


def shift(plan: Plan, model: Model) -> Tensor:
    """λv, for a plan that only adds constants: [layers, width]."""
    total = torch.zeros(model.depth, model.width)
    for steering in plan.steering:
        assert isinstance(steering.direction, Vector)
        total += torch.tensor(steering.strengths)[:, None] * steering.direction.direction
    return total


def _beyond_shift(plan: Plan, model: Model, sites: Collection[type[Site]]) -> str | None:
    """Types are compared exactly, because a subclass can change what its base class does."""
    if reason := beyond_hooks(plan):
        return reason
    for steering in plan.steering:
        if type(steering.edit) is not Add:
            return f"its edit is {type(steering.edit).__name__}, and not a plain addition"
        if type(steering.site) not in sites:
            names = " or ".join(sorted(site.__name__ for site in sites))
            return f"its site is {type(steering.site).__name__}, and not the built-in {names}"
        if steering.positions != "all":
            return "it leaves the prompt alone (schedule.positions=generated)"
    if overridden := find_overridden_attributes(model, ("decoder", "blocks", "residual")):
        return f"the adapter {type(model).__name__} overrides `{overridden[0]}`"
    return None
