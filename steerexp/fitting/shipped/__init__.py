"""The fitted vectors that come with steerexp. Each file's metadata names its weights and data."""

from pathlib import Path

from steerexp.core.errors import SteerexpError, listing
from steerexp.models.base import Model
from steerexp.steering.vectors import Vector


class NotShippedError(SteerexpError):
    """No shipped vector is for these weights."""


def shipped_vector(model: Model) -> Vector:
    vectors = [Vector.load(file) for file in sorted(Path(__file__).parent.glob("*.safetensors"))]
    shape = model.depth, model.width
    for vector in vectors:  # the shape comes first, since the digest may take a download
        fits = vector.direction.shape == shape
        if fits and vector.metadata["weights"] == model.checkpoint.weights_digest:
            return vector
    raise NotShippedError(
        f"steerexp has no fitted vector for the weights of {model.spec.path}, only for "
        f"{listing(vector.metadata['model'] for vector in vectors)}: fit one by naming data as "
        "calibration.root, or give a file as method.vector"
    )
