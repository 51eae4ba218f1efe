"""The settings of `task=probe`, of `task=tune`, of `task=export` and of reports."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from steerexp.core.settings import Settings, UserPath
from steerexp.directions.corpus import NamedEstimator
from steerexp.steering.schedules import LayerSet

TokenCount = Annotated[int, Field(ge=2)]  # so that both classes are there


class ProbeSettings(Settings):
    tokens: TokenCount
    test_tokens: TokenCount
    train_tokens: tuple[TokenCount, ...] = Field(min_length=1)


class TuneSettings(Settings):
    pushes: tuple[PositiveFloat, ...] = Field(min_length=1)
    layers: tuple[LayerSet, ...] = Field(min_length=1)
    estimators: tuple[NamedEstimator, ...] = Field(min_length=1)
    first_round: PositiveInt


class ExportSettings(Settings):
    format: Literal["file", "checkpoint", "gguf"] = "file"
    measure: bool = False


class PaperFigures(Settings):
    """A paper's figures for the one point whose config has the values in `where`."""

    where: dict[str, Any]
    metrics: dict[str, float]  # by our names and on our scale

    def matches(self, settings: Mapping[str, Any]) -> bool:
        return all(key in settings and settings[key] == value for key, value in self.where.items())


class ReportSettings(Settings):
    runs: tuple[UserPath, ...] = ()
    max_recall_loss: Annotated[float, Field(ge=0, le=1)] = 0.02
    examples: Annotated[NonNegativeInt, Field(le=100)] = 8
    explain: bool = False
    title: str | None = None
    columns: dict[str, tuple[str, ...]] = Field({})
    divisions: tuple[str, ...] = ()
    published: tuple[PaperFigures, ...] = ()
