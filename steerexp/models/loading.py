"""Loading the weights with a word to the person who waits."""

import torch

from steerexp.core.progress import console
from steerexp.models.base import Model
from steerexp.models.devices import has_native_bfloat16


def loading(model: Model) -> None:
    """Load the weights, and say so."""
    model.check_loaded_weights()
    if model.loaded_at is None:
        console.print(f"Loading {model.spec.path} ({model.spec.dtype}, {model.device_type})")
        from transformers.utils.logging import disable_progress_bar

        if not console.is_terminal:  # a bar would fill a log file
            disable_progress_bar()
        model.net  # noqa: B018
        _mention_slow_dtype(model)


def _mention_slow_dtype(model: Model) -> None:
    """The dtype is kept: float16 in its place would change answers, and Gemma overflows it."""
    is_bfloat16_on_gpu = model.dtype == torch.bfloat16 and model.device_type == "cuda"
    if is_bfloat16_on_gpu and not has_native_bfloat16(model.device):
        console.print(
            "This GPU emulates bfloat16, which is right but slow. model.dtype=float16 is faster, "
            "except for a model that overflows it, as Gemma does."
        )
