"""Answers requests, from the store where it can."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

from steerexp.core.progress import progress
from steerexp.engine.engine import Engine
from steerexp.engine.jobs import Request, RequestOutput
from steerexp.experiment.store import ResponseStore
from steerexp.models.base import Model
from steerexp.models.loading import loading
from steerexp.models.revisions import get_plan_revisions


class Runner:
    """One model with its engine and its stored responses."""

    def __init__(self, engine: Engine, cache_dir: Path) -> None:
        self.engine = engine
        self.model: Model = engine.model
        self.responses: dict[str, RequestOutput] = {}
        self._cache_dir = cache_dir

    @cached_property
    def store(self) -> ResponseStore:
        return ResponseStore(
            self._cache_dir, self.model.digest, partial(get_plan_revisions, self.model)
        )

    def missing(self, requests: Iterable[Request]) -> list[Request]:
        """The distinct requests that have no stored response. The others' are then at hand."""
        by_key = {self.store.key(request): request for request in requests}
        self.responses |= self.store.find(by_key.keys() - self.responses.keys())
        return [request for key, request in by_key.items() if key not in self.responses]

    def compute(self, requests: Sequence[Request], advance: Callable[[int], None]) -> None:
        for key, response in self.store.keep(self._generate(requests)):
            self.responses[key] = response
            advance(1)

    def _generate(self, requests: Sequence[Request]) -> Iterator[tuple[Request, RequestOutput]]:
        for result in self.engine.generate(requests):
            self.model.check_loaded_weights()
            yield result

    def answer(self, requests: Iterable[Request]) -> None:
        if missing := self.missing(requests):
            loading(self.model)
            with progress("Answering", len(missing)) as advance:
                self.compute(missing, advance)

    def response(self, request: Request) -> RequestOutput:
        return self.responses[self.store.key(request)]

    def seconds(self) -> float:
        """Since the weights were loaded; 0 if they were not needed."""
        loaded_at = self.model.loaded_at
        return 0.0 if loaded_at is None else time.perf_counter() - loaded_at
