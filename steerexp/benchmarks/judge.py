"""The base of benchmarks whose answers a language model grades."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

from steerexp.benchmarks.base import Answer, Benchmark, Counts, Mark, Sample, ratio, total
from steerexp.core.digests import digest
from steerexp.core.errors import SteerexpError
from steerexp.data.tables import read_text
from steerexp.scoring.judge import Judge, Replies
from steerexp.scoring.metrics import Metric
from steerexp.scoring.standard_metrics import JUDGE_FAILURE_RATE, JUDGE_FAILURES


class Judged(Benchmark):
    """Nothing is sent, and nothing is scored, until `judge.model` is set."""

    judge: Judge

    @property
    def declared_metrics(self) -> Sequence[Metric]:
        return JUDGE_FAILURES, JUDGE_FAILURE_RATE

    @property
    def scoring_digest(self) -> str | None:
        return self.official_prompt and digest(self.official_prompt)

    @abstractmethod
    def request(self, answer: Answer) -> str:
        """What the judge is asked."""

    @abstractmethod
    def verdict(self, reply: str) -> Counts | None:
        """The reply as counts, with a `score` from 0 to 1; None if it cannot be read."""

    @abstractmethod
    def judged_rates(self, totals: Counts) -> dict[str, float]:
        """Metrics over the `totals["judged"]` answers that have a verdict."""

    @cached_property
    def official_prompt(self) -> str | None:
        if not (file := self.judge.official_prompt):
            return None
        if not (text := read_text(file)).strip():
            raise SteerexpError(f"{file}, which benchmark.judge.official_prompt names, is empty")
        return text

    @cached_property
    def _replies(self) -> Replies:
        return Replies(self.cache_dir / "verdicts", self.judge, self.verdict)

    def samples(self, seed: int | None = None) -> list[Sample]:
        """Also finds a missing key or a bad prompt file, before any answer is generated."""
        if self.judge.model:
            self.judge.api_key()
        samples = super().samples(seed)
        self.request(Answer(samples[0], ""))
        return samples

    def prepare(self, answers: Sequence[Answer]) -> None:
        if self.judge.model:
            self._replies.fetch(map(self.request, answers))

    def _verdict_on(self, answer: Answer) -> Counts | None:
        self.prepare([answer])
        reply = self._replies[self.request(answer)] if self.judge.model else None
        return None if reply is None else self.verdict(reply)

    def count(self, answers: Sequence[Answer]) -> Counts:
        verdicts = filter(None, map(self._verdict_on, answers))
        return total({"judged": 1, **verdict} for verdict in verdicts)

    def rates(self, totals: Counts) -> dict[str, float]:
        if not self.judge.model:
            return {}
        rates = self.judged_rates(totals) if "judged" in totals else {}
        failed = totals["scored"] - totals.get("judged", 0)
        return rates | {
            "judge_failures": failed,
            "judge_failure_rate": ratio(failed, totals["scored"]),
        }

    def grade(self, answer: Answer) -> Mark:
        verdict = self._verdict_on(answer)
        return Mark(verdict["score"] if verdict else None)

    def notes(self) -> dict[str, str]:
        if not self.judge.model:
            return {"judge": "none: set benchmark.judge.model, or submit the exported file"}
        official = self.judge.official_prompt
        prompt = f"official, from {official.name}" if official else "steerexp's own, not official"
        return {"judge": str(self.judge), "judge_prompt": prompt}
