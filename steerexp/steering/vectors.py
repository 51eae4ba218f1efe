"""A steering direction, and the file that holds one."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from steerexp.core.errors import SteerexpError
from steerexp.core.files import write_bytes
from steerexp.steering.noise import random_like
from steerexp.steering.sites import BlockOutput

FORMAT_VERSION = 1


class Vector:
    """One direction for each layer: [layers, width]. Equal numbers make equal vectors."""

    def __init__(self, direction: Any, metadata: Mapping[str, str] | None = None) -> None:
        self.direction = torch.as_tensor(direction).detach().to("cpu", torch.float32).clone()
        self.metadata = dict(metadata or {})
        if self.direction.ndim != 2:
            shape = list(self.direction.shape)
            raise SteerexpError(f"a steering vector has the shape [layers, width], not {shape}")
        if not self.direction.isfinite().all():
            raise SteerexpError("the steering vector holds numbers that are not finite")
        self.digest = hashlib.sha256(self.direction.numpy().tobytes()).hexdigest()[:32]

    @property
    def key(self) -> str:
        return f"Vector({self.digest})"

    @property
    def site(self) -> str | None:
        """The name of the site that it was read at, where that is known."""
        return self.metadata.get("site")

    def __repr__(self) -> str:
        return self.key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vector) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def randomised(self, seed: int) -> "Vector":
        return Vector(random_like(self.direction, seed))

    def split(self, count: int) -> list["Vector"]:
        """For a vector that holds several directions of each layer side by side."""
        return [Vector(part, self.metadata) for part in self.direction.chunk(count, dim=1)]

    def save(self, path: Path | str) -> None:
        metadata = {
            "site": BlockOutput.name,
            **self.metadata,
            "format_version": str(FORMAT_VERSION),
        }
        write_bytes(Path(path), save({"direction": self.direction.contiguous()}, metadata))

    @classmethod
    def load(cls, path: Path | str) -> Self:
        try:
            with safe_open(path, "pt") as file:
                if "plan" in (file.metadata() or {}):
                    raise SteerexpError(
                        f"{path} is a whole setting: give it as method=exported method.file=..."
                    )
                vector = cls(file.get_tensor("direction"), file.metadata())
        except (OSError, SafetensorError) as error:
            raise SteerexpError(
                f"cannot read {path} as a safetensors file with the tensor 'direction': {error}"
            ) from error
        version = vector.metadata.get("format_version", str(FORMAT_VERSION))
        if version != str(FORMAT_VERSION):
            raise SteerexpError(f"{path} has vector format {version}: upgrade steerexp to read it")
        return vector
