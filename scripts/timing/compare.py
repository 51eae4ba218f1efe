"""Time the engine and the loops on the same requests, and compare their answers."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import torch

from scripts.timing.loops import Loops, Tokens
from steerexp.engine.engine import Engine
from steerexp.engine.jobs import Decoding, EngineConfig, Request
from steerexp.models.attention import restoring_attention
from steerexp.models.spec import ModelSpec

T = TypeVar("T")
Answers = Mapping[Request, Tokens | str]


@dataclass
class Row:
    """One line of the table. Loops are timed on a sample and scaled to the whole work."""

    work: str
    seconds: float
    others: dict[str, float] = field(default_factory=dict)  # each rival's seconds
    notes: list[str] = field(default_factory=list)
    compared: int = 0
    agreed: int = 0
    has_failed: bool = False

    def check(self, ours: Sequence[object], theirs: Sequence[object]) -> None:
        self.compared += len(ours)
        self.agreed += sum(a == b for a, b in zip(ours, theirs, strict=True))

    def __str__(self) -> str:
        rivals = [f"{name} {s:,.1f} s, {s / self.seconds:.1f}x" for name, s in self.others.items()]
        agreement = [f"{self.agreed}/{self.compared} answers agree"] if self.compared else []
        return " | ".join([self.work, f"{self.seconds:.2f} s", *rivals, *agreement, *self.notes])


def timed(work: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


class Contest:
    """One model, loaded once for the engine and once for the loops. Loading is never timed."""

    def __init__(self, spec: ModelSpec, shared_net: Any = None) -> None:
        self.spec, self._shared_net = spec, shared_net
        self.model = spec.open()
        self.model.net = shared_net or self.model.net

    @cached_property
    def loops(self) -> dict[str, Loops]:
        """By the suffix of their names: as loaded, and with the engine's matrix library."""
        loops = {"": Loops(self.spec, net=self._shared_net)}
        if self.model.device_type == "cpu" and not self._shared_net:
            loops[" on oneDNN"] = Loops(self.spec, on_onednn=True)
        return loops

    def answer(
        self, requests: Sequence[Request], config: EngineConfig | None = None
    ) -> dict[Request, Tokens]:
        """On a new engine, which has cached nothing and restores the decoder's attention."""
        with restoring_attention(self.model.decoder):
            outputs = Engine(self.model, config).generate(requests)
            return {request: output.tokens for request, output in outputs}

    def time_engine(
        self, work: str, requests: Sequence[Request]
    ) -> tuple[Row, dict[Request, Tokens]]:
        self.answer(requests[:1])  # warm up
        seconds, answers = timed(lambda: self.answer(requests))
        return Row(work, seconds), answers

    def add_usual(
        self, row: Row, requests: Sequence[Request], num_rows: int, ours: Answers | None = None
    ) -> None:
        sample = random.Random(0).sample(requests, min(num_rows, len(requests)))
        ours = ours or self.answer(sample)
        for library, loops in self.loops.items():
            loops.usual(replace(sample[0], decoding=Decoding(max_new_tokens=2)))  # warm up
            seconds, theirs = timed(partial(loops.one_by_one, sample))
            row.others[f"usual loop{library}"] = seconds * len(requests) / len(sample)
            self._check(row, sample, ours, theirs)
        row.notes.append(f"usual loop on {len(sample)} of {len(requests):,} rows")

    def add_tuned(
        self,
        row: Row,
        requests: Sequence[Request],
        num_media: int,
        sizes: Sequence[int],
        ours: Answers,
    ) -> None:
        media = list(dict.fromkeys(request.media for request in requests))
        chosen = media[:num_media]
        sample = [request for media in chosen for request in requests if request.media == media]
        for library, loops in self.loops.items():
            trials = [(*timed(partial(loops.tuned, sample, size)), size) for size in sizes]
            seconds, theirs, best = min(trials)
            share = _num_distinct(sample) / _num_distinct(requests)
            row.others[f"tuned loop{library}"] = seconds / share
            self._check(row, sample, ours, theirs)
        row.notes.append(f"tuned loop on {len(chosen)} of {len(media)} media, batch {best}")

    def run(
        self,
        work: str,
        requests: Sequence[Request],
        usual_rows: int,
        tuned_media: int = 0,
        tuned_sizes: Sequence[int] = (),
    ) -> Row:
        row, answers = self.time_engine(work, requests)
        self.add_usual(row, requests, usual_rows, answers)
        if tuned_media:
            self.add_tuned(row, requests, tuned_media, tuned_sizes, answers)
        return row

    def _check(
        self, row: Row, requests: Sequence[Request], ours: Answers, theirs: list[Tokens]
    ) -> None:
        def spelt(answer: Tokens, like: Tokens | str) -> Tokens | str:
            return self.model.text(answer).strip() if isinstance(like, str) else answer

        expected = [ours[request] for request in requests]
        row.check(expected, list(map(spelt, theirs, expected)))


def _num_distinct(requests: Sequence[Request]) -> int:
    return len({(request.media, request.prompt) for request in requests})
