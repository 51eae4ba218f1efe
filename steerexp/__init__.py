"""Activation steering against hallucination in audio- and vision-language models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from steerexp.core.errors import SteerexpError

if TYPE_CHECKING:
    from steerexp.api import Evaluation, Steerer, Vector, attach, contrast_direction, load
    from steerexp.export.hooks import apply

__all__ = [
    "Evaluation",
    "Steerer",
    "SteerexpError",
    "Vector",
    "apply",
    "attach",
    "contrast_direction",
    "load",
]


def __getattr__(name: str) -> Any:
    """The API imports torch, which `--help` and scoring should not wait for."""
    if name == "apply":  # apart from the rest, which brings the whole framework
        return import_module("steerexp.export.hooks").apply
    if name in __all__:
        return getattr(import_module("steerexp.api"), name)
    raise AttributeError(f"module 'steerexp' has no attribute {name!r}")
