"""A loaded model. Each call composes a config and hands it to a session, as a command does."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from pathlib import Path
from threading import RLock
from typing import Any, Concatenate, ParamSpec, TypeVar

from torch import Tensor

from steerexp.api.evaluation import Evaluation
from steerexp.api.inputs import as_examples, as_questions, as_vector, as_vectors
from steerexp.api.options import Choice, check_unambiguous, take
from steerexp.benchmarks import Benchmark
from steerexp.core.errors import SteerexpError, listing
from steerexp.core.presets import default_cache_dir
from steerexp.directions import provenance
from steerexp.directions.corpus import Calibration
from steerexp.engine.engine import Engine
from steerexp.engine.jobs import Decoding, EngineConfig, Request, RequestOutput
from steerexp.experiment.composition import compose
from steerexp.experiment.config import Config
from steerexp.experiment.session import Session
from steerexp.fitting.settings import FitSettings
from steerexp.media import Modality
from steerexp.steering.methods import CaptionMethod, Fitted, Method
from steerexp.steering.schedules import Schedule
from steerexp.steering.sites import Site
from steerexp.steering.vectors import Vector

AnyMethod = str | Method | type[Method]
AnyBenchmark = str | Benchmark | type[Benchmark]
P = ParamSpec("P")
T = TypeVar("T")

_WINDOW_TOKENS = 256  # 30 s of fast speech


def load(
    name: str = "smolvlm",
    modality: Modality | None = None,
    *,
    cache_dir: Path | str | None = None,
    **settings: Any,
) -> "Steerer":
    """Load one of the models of conf/model.

    `settings` are that file's keys, such as `path`, `dtype` and `device`, and the engine's
    `batch_size`, `memory_gb` and `attention_backend`.
    `modality` matters for a model that takes images and audio.

    >>> model = steerexp.load("smolvlm")
    >>> model.ask("cat.jpg", "Is there a dog?", method="avs")
    """
    config = compose(engine=take(settings, EngineConfig), model=(name, settings))
    engine = Session().runner(config, modality).engine
    engine.model.net  # noqa: B018
    return Steerer(engine, cache_dir)


def _hold_lock(
    method: Callable[Concatenate["Steerer", P], T],
) -> Callable[Concatenate["Steerer", P], T]:
    """Hooks are state of the model, so calls from several threads run one at a time."""

    @wraps(method)
    def call_with_lock(steerer: "Steerer", /, *args: P.args, **kwargs: P.kwargs) -> T:
        with steerer._lock:
            return method(steerer, *args, **kwargs)

    return call_with_lock


class Steerer:
    """A loaded model that answers with any method: a name, or your own `Method` or its class."""

    def __init__(self, engine: Engine, cache_dir: Path | str | None = None) -> None:
        self._lock = RLock()
        self._engine = engine
        self._model = engine.model
        self._cache_dir = cache_dir
        self._calibration: Calibration | dict[str, Any] = {}
        self._calibrated: Vector | None = None
        self._fitted: Vector | None = None

    def ask(
        self, media: Any, question: str = "", method: AnyMethod = "none", **options: Any
    ) -> str:
        """Answer one question about an image or clip, or about a list of images.

        An image is a path or a PIL image. A clip is a path or `(samples, sampling_rate)`.
        `options` are the keys of `schedule` (`lambda_` for `lambda`), `method` and `decoding`,
        and `seed`, `cut_long_audio` and `vector`: a file, a `Vector`, or a [layers, width] tensor.
        """
        return self.ask_many([media], [question], method, **options)[0]

    @_hold_lock
    def ask_many(
        self,
        media: Iterable[Any],
        questions: Iterable[str] | str = "",
        method: AnyMethod = "none",
        **options: Any,
    ) -> list[str]:
        """As `ask`, for each medium and its question, all in one pass that shares their work.

        `vector` may also hold one for each question: a list, or [questions, layers, width].
        """
        requests = self._requests(media, questions, method, **options)
        return [response.text for response in self._answer(requests)]

    @_hold_lock
    def hidden_states(
        self, media: Any, question: str = "", method: AnyMethod = "none", **options: Any
    ) -> Tensor:
        """Each block's output while it answers as `ask` does: [1 + tokens, layers, width].

        The first state is the last prompt token's. A method's states are its first branch's.
        """
        (request,) = self._requests([media], [question], method, **options)
        if request.in_windows:
            raise SteerexpError("hidden_states takes one window: pass cut_long_audio=True")
        (response,) = self._answer([replace(request, output_hidden_states=True)])
        assert response.hidden_states is not None
        return response.hidden_states.float().clone()

    @_hold_lock
    def evaluate(
        self,
        benchmark: AnyBenchmark = "demo",
        method: AnyMethod = "none",
        *,
        baseline: bool = True,
        control: bool = False,
        seed: int = 0,
        benchmark_seed: int | None = None,
        vector: Any = None,
        calibration: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Evaluation:
        """Score a method as the command line does, with the same stored responses.

        `options` are the keys of `benchmark`, `schedule`, `method` and `decoding`. `calibration`
        holds what `calibrate` takes, for this call alone. Tested media are left out of either.
        `benchmark_seed` draws the media, and `seed` only the samples, the noise and the control.

        >>> model.evaluate("pope", "avs", root="coco", limit=50).verdict.sentence
        """
        chosen = Choice.of("method", method, Method)
        is_fitted = issubclass(chosen.kind, Fitted)  # a refit is too slow to happen unasked
        kept_data = {} if is_fitted else self._calibration
        config = self._config(
            options,
            chosen,
            Choice.of("benchmark", benchmark, Benchmark),
            baseline=baseline,
            control=control,
            seed=seed,
            calibration=self._calibration_keys(calibration) if calibration else kept_data,
            output_dir=".",  # unused, but naming a folder would need a config that JSON can hold
        )
        if benchmark_seed is not None:
            redrawn = Choice.of("benchmark", config.benchmark, Benchmark).with_keys(
                {"seed": benchmark_seed}, self._cache
            )
            config = config.model_copy(update={"benchmark": redrawn})
        if (modality := config.checked_modality()) != self._model.modality:
            raise SteerexpError(f"this benchmark needs a model loaded with modality={modality!r}")
        session = self._session()
        if vector is not None:
            _check_takes_vector(config.method)
            vector = as_vector(vector)
        elif not calibration and (kept := self._kept_vector(config.method)):
            tested = (medium for sample in session.samples(config) for medium in sample.media)
            vector = kept if is_fitted or not provenance.learnt_from(kept, tested) else None
        (result,) = session.evaluate([config], vector)
        return Evaluation.of(result)

    @_hold_lock
    def calibrate(
        self, cache_dir: Path | str | None = None, *, site: Site | None = None, **settings: Any
    ) -> Vector:
        """Learn the direction that `asd` and `steer` use from now on. It is stored for reuse.

        `settings` are the keys of `calibration`, such as `root` and `limit`. With no source
        named, it learns from the demo's few photos: enough to try a method, not to judge it.

        `positive` and `negative` take lists of examples: `(medium, prompt)`,
        `(medium, prompt, answer)`, a medium or a text. `site` is where the states are read.

        >>> model.calibrate(positive=[(cat, "A dog?", "No")], negative=[(cat, "A dog?", "Yes")])
        """
        config = compose(
            model=self._model.spec,
            method=("steer", {"site": site}),
            calibration=self._calibration_keys(settings),
            cache_dir=cache_dir or self._cache,
        )
        session = self._session()
        self._calibrated = session.calibrate(session.calibrator(config, self._model.modality))
        self._calibration = config.sourced_calibration()
        return self._calibrated

    @_hold_lock
    def fit(self, **settings: Any) -> Vector:
        """Fit the vector that `fitted` uses from now on. It is stored, and resumes after a kill.

        `settings` are the keys of `calibration`, which name the data, and those of `fit`.

        >>> model.fit(root="labelled-photos", max_new_tokens=96, epochs=2)
        """
        config = compose(
            model=self._model.spec,
            method=("fitted", {}),
            fit=take(settings, FitSettings),
            calibration=settings,
            cache_dir=self._cache,
        )
        session = self._session()
        self._fitted = session.calibrate(session.calibrator(config, self._model.modality))
        return self._fitted

    @property
    def _cache(self) -> Path:
        return Path(self._cache_dir or default_cache_dir())

    def _session(self) -> Session:
        """A new one for each call, since files may change between calls."""
        return Session(self._engine, warn=warnings.warn)

    def _calibration_keys(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        sides = {side: settings.get(side) for side in ("positive", "negative")}
        return dict(settings) | {
            side: as_examples(given, self._model.modality, self._cache)
            for side, given in sides.items()
            if not isinstance(given, str | os.PathLike | None)
        }

    def _config(
        self, options: dict[str, Any], method: Choice, benchmark: Choice | None = None, **given: Any
    ) -> Config:
        """Deal `options` out to their groups."""
        if benchmark:
            check_unambiguous(options, method, benchmark)
        given["method"] = method.with_keys(take(options, method.kind), self._cache)
        schedule, decoding = take(options, Schedule), take(options, Decoding)
        if benchmark:
            given["benchmark"] = benchmark.with_keys(take(options, benchmark.kind), self._cache)
        else:
            usual = _WINDOW_TOKENS if self._model.transcribes else Decoding().max_new_tokens
            decoding.setdefault("max_new_tokens", usual)
        if options:
            raise SteerexpError(f"unknown key {listing(options)}")
        config = compose(
            model=self._model.spec,
            schedule=schedule,
            decoding=decoding,
            cache_dir=self._cache,
            **given,
        )
        if ignored := sorted(schedule.keys() - set(config.method.schedule_keys)):
            raise SteerexpError(f"{listing(ignored)} has no effect on method={config.method.name}")
        return config

    def _requests(
        self,
        media: Iterable[Any],
        prompts: Iterable[str] | str,
        method: AnyMethod,
        *,
        vector: Any = None,
        seed: int = 0,
        cut_long_audio: bool = False,
        **options: Any,
    ) -> list[Request]:
        chosen = Choice.of("method", method, Method)
        kept_data = self._calibration if issubclass(chosen.kind, CaptionMethod) else {}
        config = self._config(options, chosen, seed=seed, calibration=kept_data)
        questions = as_questions(media, prompts, self._model.modality)
        vectors: Sequence[Vector | None] = [self._kept_vector(config.method)] * len(questions)
        if vector is not None:
            _check_takes_vector(config.method)
            vectors = as_vectors(vector, len(questions))
        return (
            self._session().requests(config, questions, vectors, cut_long_audio)
            if questions
            else []
        )

    def _answer(self, requests: list[Request]) -> list[RequestOutput]:
        responses = dict(self._engine.generate(requests))
        return [responses[request] for request in requests]

    def _kept_vector(self, method: Method) -> Vector | None:
        """That of `calibrate` or of `fit`, for a method that needs one and names no file."""
        if not method.needs_vector or getattr(method, "vector", None):
            return None
        if isinstance(method, CaptionMethod):  # it learns its own, from the same data
            return None
        return self._fitted if isinstance(method, Fitted) else self._calibrated


def _check_takes_vector(method: Method) -> None:
    if not (method.needs_vector or hasattr(method, "vector")):
        raise SteerexpError(f"vector has no effect on method={method.name}")
