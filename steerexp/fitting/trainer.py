"""Gradient descent on one vector."""

from collections.abc import Sequence
from contextlib import ExitStack

import torch
from torch import Tensor

from steerexp.fitting.optimiser import Whitening
from steerexp.fitting.packing import PackedLessons
from steerexp.models.attach import attach
from steerexp.models.base import Model
from steerexp.steering.plans import Branch, Plan, Steering
from steerexp.steering.sites import BLOCK_OUTPUT
from steerexp.steering.vectors import Vector

_LOSS_SCALE = 16.0  # float16 would round small gradients to zero


def plan_of(direction: Tensor, strength: float = 1.0) -> Plan:
    """h + λv at all layers and positions."""
    if not direction.any():
        return Plan()
    return Plan((Branch.steered(Steering(Vector(direction), (strength,) * len(direction))),))


class Trainer:
    """Descends on u, where v = u · scale, so that one rate suits every layer and model."""

    def __init__(self, model: Model, scale: Tensor) -> None:
        self._model, self._scale = model, scale.to(model.device)
        self._u = torch.zeros(model.depth, model.width, device=model.device, requires_grad=True)
        self._optimiser = Whitening(self._u.detach())
        self._plan = plan_of(torch.ones_like(self._u))

    @property
    def direction(self) -> Tensor:
        return self._u * self._scale

    def loss(self, packed: PackedLessons) -> Tensor:
        with torch.no_grad():
            unsteered = packed.log_probabilities()
        with attach(self._model.net, self._plan, self.direction):
            steered = packed.log_probabilities()
        losses = zip(packed.lessons, steered, unsteered, strict=True)
        return torch.stack([lesson.loss(ours, before) for lesson, ours, before in losses]).sum()

    def step(self, batch: Sequence[PackedLessons], rate: float) -> float:
        """One medium's activations are held at a time. Returns the summed loss."""
        total, gradients = 0.0, []
        for packed in batch:
            loss = self.loss(packed)
            total += loss.item()
            gradient = torch.autograd.grad(_LOSS_SCALE * loss, self._u)[0] / _LOSS_SCALE
            if gradient.isfinite().all():  # float16 can overflow
                gradients.append(gradient)
        if gradients:
            self._u.data -= rate * self._optimiser.step(torch.stack(gradients))
        return total

    def state(self) -> dict[str, Tensor]:
        tensors = {"u": self._u, "scale": self._scale, **self._optimiser.state}
        return {name: tensor.detach().cpu().clone() for name, tensor in tensors.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, tensor in {"u": self._u.data, **self._optimiser.state}.items():
            tensor.copy_(state[name])


@torch.no_grad()
def state_scale(model: Model, sample: Sequence[PackedLessons]) -> Tensor:
    """The typical size of one coordinate of each layer's states: [layers, 1].

    It is 0 for a chat model's block 0, which llama.cpp's control vectors cannot reach.
    """
    norms: list[list[Tensor]] = [[] for _ in range(model.depth)]
    with ExitStack() as hooks:
        for layer, found in enumerate(norms):

            def read(state: Tensor, found: list[Tensor] = found) -> Tensor:
                found.append(state.float().norm(dim=1).cpu())
                return state

            hooks.enter_context(BLOCK_OUTPUT.hook(model, layer, read))
        for packed in sample:
            packed.log_probabilities()
    # The median, since a few tokens have states that are a hundred times the usual size.
    scale = torch.stack([torch.cat(found).median() for found in norms]) / model.width**0.5
    scale[0] *= model.transcribes
    return scale[:, None]
