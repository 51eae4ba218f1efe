"""Tells whether a loaded model has a checkpoint's weights, whatever its dtype and its names."""

import re
from collections.abc import Sequence

import torch
from safetensors import safe_open
from torch import Tensor, nn

from steerexp.models.checkpoint import Checkpoint

_VALUES = 8  # from the start of each matrix
_TOLERANCE = 2**-7  # bfloat16 rounds by up to 2⁻⁸ of a value


def fingerprint(checkpoint: Checkpoint) -> Tensor:
    """[matrices in its blocks, values]. It is empty for pickled weights, and loads none."""
    rows = []
    for path in () if checkpoint.is_pickled else checkpoint.weight_files:
        with safe_open(path, "pt") as file:
            for name in filter(re.compile(r"\.\d+\.").search, file.keys()):
                matrix = file.get_slice(name)
                if len(shape := matrix.get_shape()) == 2 and shape[1] >= _VALUES:
                    rows.append(matrix[:1, :_VALUES].float())
    return torch.cat(rows) if rows else torch.empty(0)


def matches(known: Tensor, blocks: Sequence[nn.Module]) -> bool:
    """True also where nothing can be compared, as with quantised or offloaded weights."""
    rows = [
        weight.detach()[0, :_VALUES].float().cpu()
        for block in blocks
        for weight in block.parameters()
        if weight.ndim == 2 and weight.shape[1] >= _VALUES and _is_readable(weight)
    ]
    if not rows:
        return True
    is_close = torch.isclose(torch.stack(rows)[:, None], known, rtol=_TOLERANCE, atol=1e-6)
    # transformers splits or joins a few matrices as it loads them.
    return bool(is_close.all(2).any(1).float().mean() > 0.5)


def _is_readable(weight: Tensor) -> bool:
    return weight.is_floating_point() and weight.itemsize > 1 and not weight.is_meta
