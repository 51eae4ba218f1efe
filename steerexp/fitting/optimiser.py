"""Adam's step, with the gradient whitened across layers and across the width."""

import torch
from torch import Tensor

_MOMENTUM, _MEMORY = 0.9, 0.99  # of the gradient and of its covariances, for each step
_DAMPING = 0.1  # added to each eigenvalue, as a share of their mean


class Whitening:
    """Shampoo (Gupta et al., 2018), with the exponent and the scale of Adam.

    A shift at one layer does almost what it would at the next, and a few directions of the
    residual stream take most of the gradient. Adam sees neither, and learns the rest slowly.
    """

    def __init__(self, like: Tensor) -> None:
        depth, width = like.shape
        self.state = {
            "momentum": torch.zeros_like(like),
            "layers": like.new_zeros(depth, depth),
            "width": like.new_zeros(width, width),
            "steps": like.new_zeros(()),
        }

    def step(self, gradients: Tensor) -> Tensor:
        """From each medium's gradient, [media, layers, width], a step with entries of about 1."""
        state, count = self.state, len(gradients)
        state["steps"] += 1
        state["momentum"].lerp_(gradients.mean(0), 1 - _MOMENTUM)
        state["layers"].lerp_((gradients @ gradients.mT).mean(0), 1 - _MEMORY)
        rows = gradients.flatten(0, 1)
        state["width"].lerp_(rows.T @ rows / count, 1 - _MEMORY)
        momentum = state["momentum"] / (1 - _MOMENTUM ** state["steps"])
        variance = state["layers"].trace() / (1 - _MEMORY ** state["steps"]) / momentum.numel()
        whitened = _whitener(state["layers"]) @ momentum @ _whitener(state["width"])
        return whitened / (variance / count).sqrt().clamp_min(1e-30)


def _whitener(covariance: Tensor) -> Tensor:
    """The inverse square root, up to a factor."""
    values, vectors = torch.linalg.eigh(covariance)
    values = values.clamp_min(0) / values.mean().clamp_min(1e-30)
    return vectors * (values + _DAMPING).rsqrt() @ vectors.T
