"""One checked config: the requests that it needs, and the result that they give."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from steerexp.benchmarks import Answer, Sample
from steerexp.benchmarks.base import data_digest
from steerexp.directions import provenance
from steerexp.directions.calibration import Calibrator
from steerexp.engine.jobs import Request
from steerexp.experiment.config import Config
from steerexp.experiment.partings import Parting, partings
from steerexp.experiment.plan_keys import stored_key
from steerexp.experiment.results import Result
from steerexp.experiment.runner import Runner
from steerexp.media import Medium, Question
from steerexp.models.base import Model
from steerexp.models.checks import is_long, takes_windows
from steerexp.models.preprocessing import format_preprocessing_note
from steerexp.steering.plans import Plan
from steerexp.steering.vectors import Vector


@dataclass(frozen=True, eq=False)
class Point:
    """One config whose input has passed every check that needs no weights."""

    config: Config
    runner: Runner
    samples: Sequence[Sample]
    num_cut_clips: int
    find_vector: Callable[[], Vector | None]  # may calibrate
    calibrator: Calibrator | None = None

    @property
    def tested(self) -> frozenset[str]:
        """The digests of the media, which calibration leaves out."""
        return digests(media_of(self.samples))

    @cached_property
    def plans(self) -> dict[str, Plan]:
        """The plan of each arm, by its name in `Result`."""
        config = self.config
        plan = config.method.plan(config.schedule, self.runner.model.depth, self.find_vector())
        plans = {"answers": plan}
        if config.baseline:
            plans["baseline"] = Plan()
        if config.control:
            plans["control"] = plan.randomised(config.seed)
        return plans

    def requests(self) -> list[Request]:
        return [request for requests in self._requests.values() for request in requests.values()]

    def result(self, seconds: float) -> Result:
        """Once the runner has every request's response."""
        arms: dict[str, Any] = {}
        clip_cuts = [self._is_clip_cut(sample) for sample in self.samples]
        for arm, requests in self._requests.items():
            found = {asked: self.runner.response(request) for asked, request in requests.items()}
            responses = (found[sample.media, sample.prompt] for sample in self.samples)
            arms[arm] = [
                Answer(sample, response.text, response.cut_off, response.margin, is_cut)
                for sample, response, is_cut in zip(self.samples, responses, clip_cuts, strict=True)
            ]
        model, vector = self.runner.model, self.find_vector()
        facts: dict[str, Any] = {"seconds": seconds}
        if note := format_preprocessing_note(model):
            facts["preprocessing"] = note
        if model.modality == "audio":
            facts["cut_clips"] = self.num_cut_clips
        if caveat := provenance.caveat(vector):
            facts["calibration"] = caveat
        environment = {
            "device": model.device_type,
            "batch_size": self.runner.engine.batch_size,
            "preprocessor": model.preprocessor,
            "weights": model.checkpoint.weights_digest,
            "model_files": model.checkpoint.settings_digest,
            "plan": stored_key(self.plans["answers"]),
            "vector": vector and {"digest": vector.digest, **provenance.summary(vector)},
        }
        explain = self._partings if self.config.report.explain and self.config.baseline else None
        keys = sorted(
            self.runner.store.key(request) for request in self._requests["answers"].values()
        )
        folder = self.config.output_folder(keys, data_digest(self.samples))
        return Result(
            self.config,
            folder,
            **arms,
            facts=facts,
            environment=environment,
            explain=explain,
        )

    def _partings(self, samples: Sequence[Sample]) -> list[Parting | None]:
        questions = [(sample.media, sample.prompt) for sample in samples]
        pairs = [(self._requests["baseline"][q], self._requests["answers"][q]) for q in questions]
        return partings(self.runner, pairs)

    def _is_clip_cut(self, sample: Sample) -> bool | None:
        """None for images."""
        if self.runner.model.modality != "audio":
            return None
        return self.num_cut_clips > 0 and is_long(self.runner.model, sample.media)

    @cached_property
    def _requests(self) -> dict[str, dict[Question, Request]]:
        config, model = self.config, self.runner.model
        may_cut = config.benchmark.cut_long_audio
        questions = dict.fromkeys((sample.media, sample.prompt) for sample in self.samples)
        return {
            arm: {asked: build_request(model, config, asked, plan, may_cut) for asked in questions}
            for arm, plan in self.plans.items()
        }


def build_request(
    model: Model, config: Config, question: Question, plan: Plan, may_cut: bool
) -> Request:
    in_windows = takes_windows(model, question[0], may_cut)
    return Request(*question, plan, config.decoding, config.seed, in_windows=in_windows)


def media_of(samples: Iterable[Sample]) -> list[Medium]:
    return list(dict.fromkeys(medium for sample in samples for medium in sample.media))


def digests(media: Iterable[Medium]) -> frozenset[str]:
    return frozenset(medium.digest for medium in media)
