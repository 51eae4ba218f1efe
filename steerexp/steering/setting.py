"""A setting: a finished plan with the weights that it belongs to, and the file that holds one."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from steerexp.core.errors import SteerexpError
from steerexp.core.files import write_bytes
from steerexp.steering.plans import Branch, Plan, Steering
from steerexp.steering.serialization import decode_value, encode_value
from steerexp.steering.vectors import Vector

FORMAT, FORMAT_VERSION = "steerexp setting", 1


@dataclass(frozen=True, eq=False)
class Setting:
    plan: Plan
    # `model` and `weights` as in a vector; `method`, `schedule` and `measured` are for people.
    metadata: Mapping[str, str] = field(default_factory=dict)
    fingerprint: Tensor = field(default_factory=lambda: torch.empty(0))  # of the weights

    @property
    def vectors(self) -> list[Vector]:
        directions = (steering.direction for steering in self.plan.steering)
        return list(dict.fromkeys(found for found in directions if isinstance(found, Vector)))

    def encode_plan(self) -> str:
        """Return the plan as JSON, or raise a SteerexpError if that cannot represent it."""
        return json.dumps(encode_value(self.plan, self.vectors))

    def save(self, path: Path | str) -> None:
        vectors = self.vectors
        tensors = {f"direction.{n}": v.direction.contiguous() for n, v in enumerate(vectors)}
        # A vector's `model` may be a path on its maker's disk, and this file is for passing on.
        about = [{k: text for k, text in v.metadata.items() if k != "model"} for v in vectors]
        metadata = {
            **self.metadata,
            "format": FORMAT,
            "format_version": str(FORMAT_VERSION),
            "plan": self.encode_plan(),
            "vectors": json.dumps(about),
        }
        write_bytes(Path(path), save(tensors | {"fingerprint": self.fingerprint}, metadata))

    @classmethod
    def load(cls, path: Path | str) -> Self:
        """A fitted vector's file will do too, since it holds its own strength."""
        try:
            with safe_open(Path(path).expanduser(), "pt") as file:
                names, metadata = file.keys(), file.metadata() or {}
                tensors = {name: file.get_tensor(name).clone() for name in names}
        except (OSError, SafetensorError) as error:
            raise SteerexpError(f"cannot read {path} as a safetensors file: {error}") from error
        if metadata.get("estimator") == "fitted":
            vector = Vector.load(Path(path).expanduser())
            steering = Steering(vector, (1.0,) * len(vector.direction))
            return cls(Plan((Branch.steered(steering),)), metadata)
        if metadata.pop("format", None) != FORMAT:
            raise SteerexpError(
                f"{path} holds no setting: write one with task=export, "
                "where a bare vector is given as method.vector"
            )
        if (version := metadata.pop("format_version", None)) != str(FORMAT_VERSION):
            raise SteerexpError(f"{path} has setting format {version}: upgrade steerexp to read it")
        try:
            about = enumerate(json.loads(metadata.pop("vectors")))
            vectors = [Vector(tensors[f"direction.{n}"], known) for n, known in about]
            plan = decode_value(json.loads(metadata.pop("plan")), vectors)
            if not isinstance(plan, Plan):
                raise TypeError("it has no plan")
            return cls(plan, metadata, tensors["fingerprint"])
        except (ValueError, LookupError, TypeError, AttributeError, ImportError) as error:
            raise SteerexpError(f"the setting in {path} is damaged: {error!r}") from error
