"""The file of a run's resamples, from which a merged report draws joint intervals."""

import json
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from steerexp.core.files import write_bytes
from steerexp.stats.bootstrap import RESAMPLES, Resamples

RESAMPLES_FILE = "resamples.safetensors"


def write_resamples(resamples: Resamples, folder: Path) -> None:
    tensors = {name: values.astype(np.float32) for name, values in resamples.differences.items()}
    metadata = {"num_changed": json.dumps(resamples.num_changed)}
    write_bytes(folder / RESAMPLES_FILE, save(tensors, metadata))


def read_resamples(folder: Path) -> Resamples:
    """Empty for a run that stored none."""
    if not (path := folder / RESAMPLES_FILE).exists():
        return Resamples({}, {})
    try:
        with safe_open(path, "numpy") as file:
            changed = json.loads(file.metadata()["num_changed"])
            tensors = {name: file.get_tensor(name).reshape(RESAMPLES) for name in changed}
    except SafetensorError as error:
        raise ValueError(f"{path.name}: {error}") from error
    return Resamples({name: values.astype(float) for name, values in tensors.items()}, changed)
