"""`steerexp.apply`: a setting on a transformers model that the user loaded."""

import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from weakref import WeakSet

from steerexp.core.errors import SteerexpError
from steerexp.export.fingerprints import matches
from steerexp.export.limits import beyond_hooks
from steerexp.models.attach import attach
from steerexp.models.blocks import PlainDecoder
from steerexp.models.checkpoint import Checkpoint
from steerexp.steering.setting import Setting
from steerexp.steering.sites import RESIDUAL_SITES

FOLDED = "steerexp_folded"  # the key in a checkpoint's config that says so

_steered: WeakSet[Any] = WeakSet()
_steered_lock = threading.Lock()


class Applied(ExitStack):
    def remove(self) -> None:
        self.close()


def apply(model: Any, file: Path | str, *, check_weights: bool = True) -> Applied:
    """Steer `model` for a `with` block, or until the result's `remove` is called.

    `file` is a setting, as `task=export` writes it. `check_weights=False` lets it steer other
    weights of the same shape, such as a fine-tuned model's.

    >>> with steerexp.apply(pipe.model, "setting.safetensors"):
    ...     print(pipe("meeting.wav", return_timestamps=True))
    """
    if not hasattr(model, "get_decoder"):
        raise SteerexpError(
            f"apply takes a transformers model, not a {type(model).__name__}: "
            "of a pipeline, pass its `model`"
        )
    setting, decoder = Setting.load(file), PlainDecoder(model)
    if reason := beyond_hooks(setting.plan):
        raise SteerexpError(
            f"hooks cannot carry {file}, since {reason}: run it in steerexp, "
            "as method=exported or steerexp.load(...).ask(..., 'exported', file=...)"
        )
    _check_model(model, setting, file, check_weights)
    with _steered_lock:
        if decoder.module in _steered or getattr(model.config, FOLDED, False):
            raise SteerexpError(
                "this model is steered already, and a second setting would add to that"
            )
        hooks = attach(model, setting.plan)
        _steered.add(decoder.module)
    applied = Applied()
    applied.callback(_steered.discard, decoder.module)  # runs last, after the hooks are removed
    applied.enter_context(hooks)
    return applied


def _check_model(model: Any, setting: Setting, file: object, by_weights: bool) -> None:
    decoder = PlainDecoder(model)
    depth, width = len(decoder.blocks), decoder.module.config.hidden_size
    shapes = (v.direction.shape for v in setting.vectors if v.site in (None, *RESIDUAL_SITES))
    made_for = setting.metadata.get("model", "another model")
    if any(shape != (depth, width) for shape in shapes):
        raise SteerexpError(f"{file} is for {made_for}, not for {depth} layers of width {width}")
    if by_weights and not _has_its_weights(model, setting):
        raise SteerexpError(
            f"{file} is for {made_for}, whose weights are not this model's: "
            "make a setting for this one, or pass check_weights=False"
        )


def _has_its_weights(model: Any, setting: Setting) -> bool:
    if len(setting.fingerprint):
        return matches(setting.fingerprint, PlainDecoder(model).blocks)
    files = Checkpoint(model.name_or_path, revision=None, allow_pickle=True)
    return files.weights_digest == setting.metadata.get("weights")
