"""What sessions and sweeps need of a calibration, and which one some settings ask for."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Protocol

from steerexp.core.errors import SteerexpError
from steerexp.directions.captions import Captions
from steerexp.directions.corpus import Calibration
from steerexp.directions.descriptions import Descriptions
from steerexp.directions.estimation import Estimation
from steerexp.directions.estimators import MeanDifference
from steerexp.directions.estimators.captions import MeanAndComponent, Subspace
from steerexp.directions.pairs import Pairs
from steerexp.directions.sums import RunningSums
from steerexp.engine.engine import Engine
from steerexp.media import Medium
from steerexp.steering.methods import CaptionMethod
from steerexp.steering.sites import BLOCK_OUTPUT, AttentionScores, Site
from steerexp.steering.vectors import Vector


class Calibrator(Hashable, Protocol):
    """Making one checks its data. The weights load only if `vector` has work left to do."""

    @property
    def media(self) -> Sequence[Medium]:
        """Those that it learns from."""

    @property
    def file(self) -> Path:
        """Where its work is kept, named by all that the work depends on."""

    def is_stored(self) -> bool:
        """Whether `vector` can do without the weights."""

    def vector(self) -> Vector:
        """Its metadata holds `provenance.record`, and the `basis` that it rests on in words."""


def open_calibrator(
    engine: Engine,
    settings: Calibration,
    cache_dir: Path,
    tested: frozenset[str] = frozenset(),
    site: Site = BLOCK_OUTPUT,
) -> Calibrator:
    """It leaves out the media whose digests are in `tested`, and reads states at `site`."""
    if isinstance(site, AttentionScores):
        raise SteerexpError("attention scores cannot be read, so no direction is calibrated there")
    estimator, folder = settings.built_estimator(), cache_dir / "calibration"
    if settings.positive:
        return Estimation(Pairs(engine, settings, cache_dir, tested), estimator, site, folder)
    descriptions = Descriptions(engine, settings, cache_dir, tested)
    if type(estimator) is MeanDifference and site == BLOCK_OUTPUT:
        return RunningSums(descriptions, estimator, site, folder)
    return Estimation(descriptions, estimator, site, folder)


def open_caption_calibrator(
    engine: Engine,
    settings: Calibration,
    cache_dir: Path,
    tested: frozenset[str],
    method: CaptionMethod,
) -> Calibrator:
    is_subspace = method.estimator == "subspace"
    estimator = Subspace(method.num_directions) if is_subspace else MeanAndComponent()
    captions = Captions(engine, settings, cache_dir, tested, estimator.averages_tokens)
    return Estimation(captions, estimator, BLOCK_OUTPUT, cache_dir / "calibration")
