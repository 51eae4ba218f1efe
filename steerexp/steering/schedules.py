"""How strongly to steer at each layer. Layer i is the output of decoder block i, from 0."""

import re
from collections.abc import Iterable
from typing import Literal

from pydantic import Field, NonNegativeFloat

from steerexp.core.errors import SteerexpError
from steerexp.core.settings import Settings

Positions = Literal["all", "generated"]
LayerSet = int | str | tuple[int | str, ...]
Strengths = tuple[float, ...]  # one for each layer

_RANGE = re.compile(r"(-?\d+)(?:(?:\.\.|-(?=\d))(-?\d+))?")


class Schedule(Settings):
    """The defaults are the papers'."""

    lambda_: float = Field(0.05, alias="lambda")
    beta: float = 0.5
    lambda_pos: NonNegativeFloat = 0.2
    lambda_neg: NonNegativeFloat = 0.4
    layers: LayerSet = "all"
    increase: LayerSet = "default"
    positions: Positions = "all"

    def uniform(self, strength: float, depth: int) -> Strengths:
        layers = resolve_layers(self.layers, depth, "schedule.layers")
        return tuple(strength if layer in layers else 0.0 for layer in range(depth))

    def uniform_from(self, first: int, depth: int) -> Strengths:
        """For a method that spares the layers before `first`, unless `layers` names some."""
        layers = f"{first}..-1" if self.layers == "all" else self.layers
        return self.model_copy(update={"layers": layers}).uniform(self.lambda_, depth)

    def adaptive(self, depth: int) -> Strengths:
        """AVS Eq. 4: move strength onto the increase set, and keep the sum over layers."""
        layers = resolve_layers(self.layers, depth, "schedule.layers")
        increase = resolve_layers(self.increase, depth, "schedule.increase")
        if self.increase == "default" and increase & layers:
            increase &= layers
        if not increase <= layers:
            raise SteerexpError(
                f"schedule.increase holds layers {sorted(increase - layers)}, "
                "which schedule.layers leaves unsteered"
            )
        boost = 1 + self.beta * len(layers - increase) / len(increase)
        return tuple(
            strength * (boost if layer in increase else 1 - self.beta)
            for layer, strength in enumerate(self.uniform(self.lambda_, depth))
        )


def resolve_layers(layers: LayerSet, depth: int, key: str) -> set[int]:
    """The layers that `all`, `default`, an index, a range such as 14..29 or a list stands for."""
    items = layers if isinstance(layers, tuple) else str(layers).split(",")
    found = {layer for item in items for layer in _resolve_item(str(item).strip(), depth, key)}
    if not found:
        raise SteerexpError(f"{key}={layers} holds none of the model's {depth} layers")
    return found


def _resolve_item(item: str, depth: int, key: str) -> range:
    if item == "all":
        return range(depth)
    if item == "default":  # the rule behind both of AVS's sets: half the layers, bar the last two
        return range(max(depth - 2 - depth // 2, 0), max(depth - 2, 1))
    if not (match := _RANGE.fullmatch(item)):
        raise SteerexpError(
            f"{key}: {item!r} is no layer; write 7, -1, 14..29, [0,4..6], all or default"
        )
    ends = int(match[1]), int(match[2] or match[1])
    for end in ends:
        if not -depth <= end < depth:
            raise SteerexpError(f"{key}: no layer {end}; the model has layers 0..{depth - 1}")
    first, last = (end % depth for end in ends)
    if first > last:
        raise SteerexpError(f"{key}: the range {item} runs backwards")
    return range(first, last + 1)


def spell_layers(layers: Iterable[int]) -> tuple[str, ...]:
    """The shortest list of indices and ranges that stands for `layers`."""
    chosen = set(layers)
    firsts = sorted(layer for layer in chosen if layer - 1 not in chosen)
    lasts = sorted(layer for layer in chosen if layer + 1 not in chosen)
    return tuple(f"{a}..{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True))
