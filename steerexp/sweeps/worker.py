"""What a sweep's workers do. They write to the store, and tell the driver only how it goes."""

import gc
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple, Protocol

import torch

from steerexp.core.errors import SteerexpError
from steerexp.core.groups import grouped
from steerexp.core.sources import check_source_digests, get_source_digests
from steerexp.engine.jobs import Request
from steerexp.experiment.config import Config
from steerexp.experiment.point import Point
from steerexp.experiment.runner import Runner
from steerexp.experiment.session import Session
from steerexp.media import Modality
from steerexp.models.loading import loading

Failures = dict[int, str]  # by the number of the point

REPORT_SECONDS = 1


@dataclass(frozen=True, eq=False)
class Work:
    """The requests of some points that share a model; or their calibration."""

    config: Config  # of one of the points
    modality: Modality
    model_digest: str
    requests: Mapping[
        int, Sequence[Request]
    ]  # by point; those that points share are the same objects
    is_calibration: bool = False
    tested: frozenset[str] = frozenset()  # the media that a calibration leaves out
    source_digests: Mapping[str, str | None] = field(default_factory=get_source_digests)

    @classmethod
    def of(
        cls, point: Point, requests: Mapping[int, Sequence[Request]], is_calibration: bool = False
    ) -> "Work":
        model = point.runner.model
        # With the folder, a worker needs neither the driver's working directory nor the Hub.
        spec = model.spec.model_copy(update={"path": str(model.checkpoint.folder)})
        config = point.config.model_copy(update={"model": spec})
        tested = point.tested if is_calibration else frozenset()
        return cls(config, model.modality, model.digest, requests, is_calibration, tested)


class Status(NamedTuple):
    answered: int = 0  # since the last status
    failures: Failures | None = None
    fatal: OSError | None = None  # such as a full disk, which ends the sweep


class Listener(Protocol):
    def update(self, work: Work, status: Status) -> None: ...

    def crashed(self, work: Work) -> None: ...


class Worker:
    """Keeps one model loaded, until work for another comes."""

    def __init__(self) -> None:
        self._session = Session()
        self._runner: Runner | None = None

    def do(self, work: Work, report: Callable[[Status], None]) -> None:
        """Faults that would recur fail the points. Any other error is a crash, worth a retry."""
        try:
            check_source_digests(work.source_digests)
            runner = self._load(work)
            report(Status())
            if work.is_calibration:
                self._session.calibrator(work.config, work.modality, work.tested).vector()
            else:
                _Answering(runner, work.requests, report).finish()
        except SteerexpError as error:
            report(Status(failures=dict.fromkeys(work.requests, str(error))))
        except OSError as error:
            report(Status(fatal=error))

    def _load(self, work: Work) -> Runner:
        if self._runner and self._session.runner(work.config, work.modality) is not self._runner:
            self._session, self._runner = Session(), None
            gc.collect()
            torch.cuda.empty_cache()
        self._runner = self._session.runner(work.config, work.modality)
        model = self._runner.model
        if model.digest != work.model_digest:
            raise SteerexpError(
                f"a worker (on {model.device_type}) differs from the driver in its kind of device, "
                "its model files or its transformers: start the sweep on a node like the workers"
            )
        loading(model)
        return self._runner


class _Answering:
    """Answers the points together, and leaves out each point that turns out to fail."""

    def __init__(
        self,
        runner: Runner,
        requests: Mapping[int, Sequence[Request]],
        report: Callable[[Status], None],
    ) -> None:
        self._runner, self._requests, self._report = runner, dict(requests), report
        self._unreported, self._reported_at = 0, time.monotonic()

    def finish(self) -> None:
        while requests := self._runner.missing(chain.from_iterable(self._requests.values())):
            try:
                self._runner.compute(requests, self._advance)
            except SteerexpError:
                # The search gives up sharing, so it goes one medium at a time and stops early.
                for group in grouped(requests, lambda request: request.media).values():
                    if self._drop_failing(list(self._requests), set(group)):
                        break
        self._flush()

    def _drop_failing(self, points: list[int], among: Collection[Request]) -> int:
        """Halve the points until those that fail stand alone. Returns how many did."""
        requests = (
            request for point in points for request in self._requests[point] if request in among
        )
        try:
            self._runner.compute(self._runner.missing(requests), self._advance)
            return 0
        except SteerexpError as error:
            if len(points) == 1:
                del self._requests[points[0]]
                self._report(Status(failures={points[0]: str(error)}))
                return 1
        middle = len(points) // 2
        return sum(self._drop_failing(half, among) for half in (points[:middle], points[middle:]))

    def _advance(self, steps: int) -> None:
        self._unreported += steps
        if time.monotonic() - self._reported_at > REPORT_SECONDS:
            self._flush()

    def _flush(self) -> None:
        self._report(Status(self._unreported))
        self._unreported, self._reported_at = 0, time.monotonic()
