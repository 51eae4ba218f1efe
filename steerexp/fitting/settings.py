"""The keys of `fit`."""

from typing import Annotated, Any

from pydantic import Field, PlainSerializer, PlainValidator, PositiveFloat, PositiveInt

from steerexp.core.pieces import as_settings, build
from steerexp.core.settings import Settings
from steerexp.fitting.objective import Objective

_OBJECTIVES = {
    "descriptions": "steerexp.fitting.descriptions.DescriptionObjective",
    "presence": "steerexp.fitting.presence.PresenceObjective",
    "guard": "steerexp.fitting.guard.GuardObjective",
    "transcription": "steerexp.fitting.transcription.TranscriptionObjective",
}


def objective(given: Any) -> Objective:
    """One of ours by its name, or any as a piece."""
    return build(Objective, _OBJECTIVES.get(given, given) if isinstance(given, str) else given)


NamedObjective = Annotated[Any, PlainValidator(objective), PlainSerializer(as_settings)]


class FitSettings(Settings):
    objectives: Annotated[tuple[NamedObjective, ...], Field(min_length=1)] | None = None
    epochs: PositiveInt = 3
    rate: PositiveFloat | None = None
    batch_size: PositiveInt = 4
    held_out: float = Field(0.1, gt=0, lt=1)
    lambdas: tuple[PositiveFloat, ...] = Field((0.5, 1.0, 1.5, 2.0), min_length=1)
    keep_unclear: bool = False
    prefer_shipped: bool = False
