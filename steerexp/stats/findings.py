"""All that a run's answers show, as objects for the report and as flat metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

from steerexp.benchmarks import Answer, Benchmark
from steerexp.scoring.metrics import Curve, Declarations, Metric
from steerexp.scoring.standard_metrics import AUROC
from steerexp.stats.bootstrap import (
    Difference,
    Resamples,
    Scorer,
    Scores,
    clip_to_range,
    with_interval,
)
from steerexp.stats.discrimination import Margins, discriminate
from steerexp.stats.equal_caution import Match, Reference
from steerexp.stats.verdict import Verdict, Word, compare, media_name, num_changed, word_for
from steerexp.stats.wording import change

_ENDS = "", "/low", "/high"  # of the keys of a difference
_AGAINST_CONTROL = {
    "helped": "Steering did better than",
    "harmed": "Steering did worse than",
    "unclear": "Steering is not clearly different from",
}


class Findings:
    """`others` may hold the arms `baseline` and `control`."""

    def __init__(
        self,
        benchmark: Benchmark,
        answers: Sequence[Answer],
        others: Mapping[str, Sequence[Answer]],
        scorer: Scorer | None = None,
    ) -> None:
        scorer = scorer or Scorer()
        self.scores = scorer(benchmark, answers)
        self.others = {arm: scorer(benchmark, theirs) for arm, theirs in others.items()}
        self.baseline = self.others.get("baseline")
        self.verdict = compare(self.scores, self.baseline)
        control = self.others.get("control")
        self.over_control = compare(self.scores, control) if control else None

        self._arms = arms = {"steered": self.scores, **self.others}
        margins = {arm: Margins.of(scores.answers, scores) for arm, scores in arms.items()}
        self._margins = {arm: found for arm, found in margins.items() if found}
        ours, before = margins["steered"], margins.get("baseline")
        self.discrimination = discriminate(ours, before, self.scores) if ours and before else None

    @cached_property
    def curves(self) -> dict[str, Curve]:
        """Each arm's trade-off, on benchmarks that have one."""
        by_length = {arm: scores.length_curve for arm, scores in self._arms.items()}
        if all(by_length.values()):
            return by_length
        return {arm: margins.threshold_curve() for arm, margins in self._margins.items()}

    @cached_property
    def declarations(self) -> Declarations:
        """Without the standard metrics that this benchmark has nothing to do with."""
        used = {metric.name for metric in self.scores.benchmark.declared_metrics}
        used |= {key.rpartition("/")[2] for key in self._plain_metrics}
        return Declarations(m for m in self.scores.declarations if m.is_headline or m.name in used)

    @property
    def differences(self) -> dict[str, Difference]:
        auroc = {AUROC.name: self.discrimination.auroc} if self.discrimination else {}
        return self.verdict.differences | auroc

    @property
    def sentences(self) -> list[str]:
        sentences = [self.verdict.sentence]
        if self.discrimination:
            sentences.append(self.discrimination.sentence)
        if self.over_control and self.over_control.differences:
            sentences.append(_control_sentence(self.over_control, self.scores.declarations))
        return sentences

    def metrics(self) -> dict[str, Any]:
        metrics = dict(self._plain_metrics)
        if match := self._match:
            values = match.values(metrics, self.curves)
            metrics |= values
            if (resampled := self.resamples.differences.get(match.name)) is not None:
                value = values[match.name] - values[f"baseline/{match.name}"]
                difference = with_interval(value, resampled, len(self.scores.tallies))
                word = word_for(match.metric, difference, self.resamples.num_changed[match.name])
                metrics |= flat_differences("difference", {match.name: difference})
                metrics[f"verdict/{match.name}"] = word
        return metrics

    @cached_property
    def resamples(self) -> Resamples:
        ours, baseline, found = self.scores, self.baseline, Resamples({}, {})
        if not baseline:
            return found
        for name in self.verdict.differences:
            found.differences[name] = ours.resampled[name] - baseline.resampled[name]
            found.num_changed[name] = num_changed(ours, baseline, name)
        if self.discrimination:
            found.differences[AUROC.name] = self.discrimination.resampled
            found.num_changed[AUROC.name] = self.discrimination.num_clusters
        if (match := self._match) and (reference := _reference(match, baseline)):
            found.differences[match.name] = reference.differences(match, ours)
            found.num_changed[match.name] = max(num_changed(ours, baseline, m.name) for m in match)
        return found

    @cached_property
    def _match(self) -> Match | None:
        return Match.find(self.scores.declarations, self._plain_metrics, self.curves)

    @cached_property
    def _plain_metrics(self) -> dict[str, Any]:
        scopes = {"steered": self.scores.metrics} | {
            arm: scores.metrics for arm, scores in self.others.items()
        }
        for arm, margins in self._margins.items():
            scopes[arm] = scopes[arm] | {AUROC.name: margins.auroc()}
        words = dict(self.verdict.words)
        if self.discrimination:
            scopes["shifted_baseline"] = self.discrimination.shifted
            words[AUROC.name] = self.discrimination.word
        metrics: dict[str, Any] = {
            "verdict": self.verdict.word,
            "faults": ", ".join(self.verdict.faults),
            "reasons": " ".join(self.sentences),
            **scopes.pop("steered"),
            **flat_differences("difference", self.differences),
            **{f"verdict/{name}": word for name, word in words.items()},
        }
        if self.over_control:
            metrics |= flat_differences("over_control", self.over_control.differences)
        for scope, values in scopes.items():
            metrics |= {f"{scope}/{name}": value for name, value in values.items()}
        headline = self.scores.headline or self.scores.declarations.headline
        names = ", ".join(metric.name for metric in headline)
        media = {"media": len(self.scores.tallies), "media_name": media_name(self.scores.benchmark)}
        return metrics | {"headline": names, "better": headline[0].better, **media}


@dataclass(frozen=True)
class Finding:
    """What is known of one metric."""

    metric: Metric
    value: float | None
    baseline: float | None
    control: float | None
    change: float | None  # from the baseline
    difference: Difference | None  # the change with its interval
    tone: Word | None  # helped or harmed, where it clearly changed in output that is sound
    spread: float | None  # the standard deviation of `value` over seeds
    baseline_spread: float | None

    @classmethod
    def read(cls, metric: Metric, flat: Mapping[str, Any]) -> Self:
        """From the keys that `Findings.metrics` writes, which papers' figures are given by too."""
        value, baseline, control, word = (
            flat.get(scope + metric.name) for scope in ("", "baseline/", "control/", "verdict/")
        )
        ends: list[Any] = [flat.get(f"difference/{metric.name}{end}") for end in _ENDS]
        change = ends[0] if value is None or baseline is None else value - baseline
        difference = (
            None if None in ends else clip_to_range(metric, Difference(*ends), value, baseline)
        )
        is_clear = word in ("helped", "harmed") and flat["verdict"] != "degenerate"
        tone = word if is_clear else None
        spreads = flat.get(f"spread/{metric.name}"), flat.get(f"spread/baseline/{metric.name}")
        return cls(metric, value, baseline, control, change, difference, tone, *spreads)


@lru_cache(maxsize=1)  # a sweep's points share their baseline
def _reference(match: Match, baseline: Scores) -> Reference | None:
    return Reference.of(match, baseline.benchmark, baseline.answers)


def flat_differences(scope: str, differences: Mapping[str, Difference]) -> dict[str, float]:
    return {
        f"{scope}/{name}{end}": value
        for name, difference in differences.items()
        for end, value in zip(_ENDS, difference, strict=True)
    }


def _control_sentence(verdict: Verdict, declarations: Declarations) -> str:
    name, difference = next(iter(verdict.differences.items()))
    metric = declarations[name]
    return (
        f"{_AGAINST_CONTROL[verdict.words[name]]} a random direction of the same norm "
        f"({metric.label} {change(metric, difference)})."
    )
