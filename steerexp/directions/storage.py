"""Calibrations under cache_dir."""

import hashlib
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from steerexp.core.files import write_bytes


def write(file: Path, tensors: dict[str, Tensor], format_version: int) -> None:
    metadata = {"format_version": str(format_version), "checksum": _checksum(tensors)}
    with suppress(FileNotFoundError):  # the directory was deleted during the write
        write_bytes(file, save(tensors, metadata))


def read(file: Path) -> dict[str, Tensor]:
    """Nothing, if the file is missing or damaged."""
    try:
        with safe_open(file, "pt") as opened:
            names, metadata = opened.keys(), opened.metadata() or {}
            tensors = {name: opened.get_tensor(name).clone() for name in names}
    except (OSError, SafetensorError):
        return {}
    return tensors if metadata.get("checksum") in (None, _checksum(tensors)) else {}


def _checksum(tensors: dict[str, Tensor]) -> str:
    return hashlib.sha256(save(tensors)).hexdigest()
