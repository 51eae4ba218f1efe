"""From configs to answers. A run is a sweep of one point, so both go through here."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial

import torch

from steerexp.benchmarks import Sample
from steerexp.core.errors import SteerexpError, listing
from steerexp.core.groups import grouped
from steerexp.core.pieces import spell
from steerexp.core.progress import console
from steerexp.directions import provenance
from steerexp.directions.calibration import Calibrator, open_calibrator, open_caption_calibrator
from steerexp.engine.engine import Engine
from steerexp.engine.jobs import Request
from steerexp.experiment.config import Config
from steerexp.experiment.point import Point, build_request, digests, media_of
from steerexp.experiment.results import Result
from steerexp.experiment.runner import Runner
from steerexp.fitting.fit import Fit
from steerexp.fitting.shipped import NotShippedError, shipped_vector
from steerexp.media import Modality, Question, check_media
from steerexp.models.base import Model
from steerexp.models.checks import (
    check_clips,
    check_no_speech_threshold,
    check_prompt,
    check_vector,
    check_weights,
    takes_windows,
)
from steerexp.steering.exported import Exported
from steerexp.steering.methods import CaptionMethod, Fitted, Method
from steerexp.steering.plans import Plan
from steerexp.steering.sites import BLOCK_OUTPUT, Site
from steerexp.steering.vectors import Vector

_SOME_STRENGTH = dict.fromkeys(("lambda_", "lambda_pos", "lambda_neg"), 1.0)


def print_warning(message: str) -> None:
    console.print(f"warning: {message}")


class Session:
    """Shares models, samples and calibrations between the points that it is given.

    It reads each file once, so it suits one command or call. `engine` holds a model that is loaded
    already, and stands in for that of any config.
    """

    def __init__(
        self, engine: Engine | None = None, warn: Callable[[str], None] = print_warning
    ) -> None:
        self._engine = engine
        self._warn_once = cache(warn)
        self._runners: dict[str, Runner] = {}
        self._samples: dict[str, list[Sample]] = {}
        self._checked: dict[tuple[Runner, int, int], int] = {}
        self._calibrators: dict[Hashable, Calibrator] = {}
        self._calibrated: dict[Calibrator, Vector] = {}
        self._vector_file = cache(Vector.load)
        self._shipped_vector = cache(shipped_vector)

    def runner(self, config: Config, modality: Modality | None) -> Runner:
        model = config.model.model_dump(exclude={"strengths"})  # those only feed the schedule
        key = repr((model, modality, config.engine, config.cache_dir))
        if key not in self._runners:
            engine = self._engine or Engine(config.model.open(modality), config.engine)
            self._runners[key] = Runner(engine, config.cache_dir)
        return self._runners[key]

    def samples(self, config: Config) -> list[Sample]:
        benchmark = config.benchmark
        key = repr(benchmark)
        if key not in self._samples:
            self._samples[key] = benchmark.samples(benchmark.seed)
        return self._samples[key]

    def calibrator(
        self, config: Config, modality: Modality, tested: frozenset[str] = frozenset()
    ) -> Calibrator:
        """It leaves out the media whose digests are in `tested`."""
        engine = self.runner(config, modality).engine
        settings, site = config.sourced_calibration(), _site_of(config.method)
        method, cache_dir = config.method, config.cache_dir
        how: Hashable
        make: Callable[[], Calibrator]
        if isinstance(method, Fitted):
            how = spell(dict(config.fit))
            make = partial(Fit, engine, settings, config.fit, cache_dir, tested)
        elif isinstance(method, CaptionMethod):
            how = method.estimator, method.num_directions
            make = partial(open_caption_calibrator, engine, settings, cache_dir, tested, method)
        else:
            how, make = (
                site.key,
                partial(open_calibrator, engine, settings, cache_dir, tested, site),
            )
        if (key := (engine, settings.key, tested, how)) not in self._calibrators:
            self._calibrators[key] = make()
        return self._calibrators[key]

    def calibrate(self, calibrator: Calibrator) -> Vector:
        if calibrator not in self._calibrated:
            self._calibrated[calibrator] = vector = self._with_caveat(calibrator.vector())
            if advice := vector.metadata.get("advice"):
                console.print(advice)
        return self._calibrated[calibrator]

    def point(self, config: Config, vector: Vector | None = None) -> Point:
        """Check all that can be checked without the weights. `vector` replaces the method's."""
        runner = self.runner(config, config.checked_modality())
        _check_method(config, runner.model)
        samples = self.samples(config)
        key = runner, id(samples), config.decoding.max_new_tokens
        if key not in self._checked:
            self._checked[key] = _check_samples(config, runner.model, samples)
        for carried in _carried_vectors(config.method):
            provenance.check_unseen(carried, media_of(samples), "the setting's vector")
        point = partial(Point, config, runner, samples, self._checked[key])
        if ready := self._ready_vector(config, runner.model, vector):
            provenance.check_unseen(ready, media_of(samples), _vector_name(config, vector))
            return point(lambda: ready)
        if not config.method.needs_vector:
            return point(lambda: None)
        calibrator = self.calibrator(config, runner.model.modality, digests(media_of(samples)))
        return point(partial(self.calibrate, calibrator), calibrator)

    def plan(self, config: Config, model: Model) -> Plan:
        """For no benchmark. It may calibrate."""
        _check_method(config, model)
        vector = self._ready_vector(config, model, None)
        if vector is None and config.method.needs_vector:
            vector = self.calibrate(self.calibrator(config, model.modality))
        return config.method.plan(config.schedule, model.depth, vector)

    def evaluate(self, configs: Iterable[Config], vector: Vector | None = None) -> list[Result]:
        """Answer in this process. Points that share a model go through the engine together."""
        points = [self.point(config, vector) for config in configs]
        seconds = {}
        for runner, group in grouped(points, lambda point: point.runner).items():
            runner.answer([request for point in group for request in point.requests()])
            seconds[runner] = runner.seconds()
        return [point.result(seconds[point.runner]) for point in points]

    def requests(
        self,
        config: Config,
        questions: Sequence[Question],
        vectors: Sequence[Vector | None],
        may_cut: bool,
    ) -> list[Request]:
        """For questions of no benchmark, each with a vector or else None. It may calibrate."""
        media = list(dict.fromkeys(medium for shown, _ in questions for medium in shown))
        model = self.runner(config, media[0].modality).model
        config.method.check_modality(model.modality)
        _check_method(config, model)
        check_media(media)
        if not takes_windows(model, media, may_cut):
            check_clips(model, media, may_cut, "cut_long_audio=True")
        for prompt in {prompt for _, prompt in questions}:
            check_prompt(model, prompt, config.decoding.max_new_tokens)

        @cache
        def plan(given: Vector | None) -> Plan:
            vector = self._ready_vector(config, model, given)
            if vector is None and config.method.needs_vector:
                vector = self.calibrate(self.calibrator(config, model.modality, digests(media)))
            elif vector and (seen := provenance.learnt_from(vector, media)):
                self._warn_once(
                    f"the direction was learnt from {listing(seen, 3)}, so answers about those "
                    "are no evidence for the method"
                )
            return config.method.plan(config.schedule, model.depth, vector)

        return [
            build_request(model, config, question, plan(vector), may_cut)
            for question, vector in zip(questions, vectors, strict=True)
        ]

    def _ready_vector(self, config: Config, model: Model, given: Vector | None) -> Vector | None:
        """The given vector, or else that of the method's file, or the one that is shipped."""
        file = getattr(config.method, "vector", None)
        if isinstance(config.method, Fitted) and not (given or file):
            if not config.calibration.has_source:
                return self._shipped_vector(model)
            if config.fit.prefer_shipped:
                with suppress(NotShippedError):
                    return self._shipped_vector(model)
        if vector := given or (file and self._vector_file(file)):
            check_vector(model, vector, _vector_name(config, given), config.method.num_directions)
            return self._with_caveat(vector)
        return None

    def _with_caveat(self, vector: Vector) -> Vector:
        if caveat := provenance.caveat(vector):
            self._warn_once(caveat)
        return vector


def _vector_name(config: Config, given: Vector | None) -> object:
    return (not given and getattr(config.method, "vector", None)) or "the vector"


def trial_plan(config: Config, model: Model) -> Plan:
    """With a stand-in for its vector, so that faults show before any calibration."""
    method = config.method
    direction = torch.ones(model.depth, method.num_directions * model.width)
    direction[0] = model.depth == 1  # a vector may leave block 0 alone, as control vectors must
    has_vector = method.needs_vector or getattr(method, "vector", None)
    return method.plan(config.schedule, model.depth, Vector(direction) if has_vector else None)


def _carried_vectors(method: Method) -> list[Vector]:
    return method.setting().vectors if isinstance(method, Exported) else []


def _check_method(config: Config, model: Model) -> None:
    method, plans = config.method, [trial_plan(config, model)]
    if config.control:  # at strength 0 a plan drops its steering, but the method still has some
        schedule = config.schedule.model_copy(update=_SOME_STRENGTH)
        plans.append(trial_plan(config.model_copy(update={"schedule": schedule}), model))
    if isinstance(method, Exported):
        check_weights(model, method.setting().metadata, method.file)
    if plans[0].no_speech_threshold < 1:
        check_no_speech_threshold(model, plans[0].no_speech_threshold, method.name)
    if config.control and not any(plan.has_direction for plan in plans):
        raise SteerexpError(
            "control=true replaces a method's direction by a random one, "
            f"but method={method.name} has no direction"
        )


def _site_of(method: Method) -> Site:
    """Where it steers, and so where its direction is read."""
    named = (getattr(method, name, None) for name in ("site", "default_site"))
    return next((site for site in named if isinstance(site, Site)), BLOCK_OUTPUT)


def _check_samples(config: Config, model: Model, samples: Sequence[Sample]) -> int:
    """Returns the number of clips that will be cut."""
    media = media_of(samples)
    check_media(media)
    for prompt, name in {sample.prompt: sample.id for sample in samples}.items():
        check_prompt(model, prompt, config.decoding.max_new_tokens, f"question {name}")
    may_cut = config.benchmark.cut_long_audio
    # task=influence reads one state for each clip, so it takes one window.
    if config.task != "influence" and takes_windows(model, media, may_cut):
        return 0
    return check_clips(model, media, may_cut, "benchmark.cut_long_audio=true")
