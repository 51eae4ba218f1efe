"""Paired differences, with intervals from a bootstrap that resamples whole images or clips."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from steerexp.benchmarks import Answer, Benchmark
from steerexp.benchmarks.base import Counts, total
from steerexp.scoring.metrics import ROUNDING, Curve, Declarations, Metric
from steerexp.scoring.standard_metrics import ACCURACY, FALSE_YES_RATE, YES_RATE

RESAMPLES = 1000

Measure = Callable[[Sequence[float]], dict[str, float]]


class Difference(NamedTuple):
    """Steered minus baseline, and the ends of its 95% interval."""

    value: float
    low: float
    high: float


@lru_cache(maxsize=4)
def _times_drawn(num_clusters: int) -> np.ndarray:
    """[RESAMPLES, clusters]. Stored resamples pair with new ones only while this stays the same."""
    random = np.random.default_rng(0)
    draws = (random.integers(num_clusters, size=num_clusters) for _ in range(RESAMPLES))
    return np.stack([np.bincount(draw, minlength=num_clusters).astype(np.uint8) for draw in draws])


def resampled_sums(counts: np.ndarray) -> np.ndarray:
    """[clusters, k] -> [RESAMPLES, k]. Arms with as many clusters get the same draws, so pair."""
    blocks = np.split(_times_drawn(len(counts)), 10)  # as floats, all at once could take a gigabyte
    return np.concatenate([block.astype(float) @ counts for block in blocks])


def cluster_numbers(answers: Sequence[Answer]) -> list[int]:
    """The place of each answer's cluster among the tallies."""
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(answer.sample.cluster, len(numbers)) for answer in answers]


def with_interval(value: float, resampled: np.ndarray, num_clusters: int) -> Difference:
    """The expanded percentile interval (Hesterberg, 2015): the plain one is too narrow for few."""
    from scipy.special import ndtr, stdtrit  # a tenth of a second, which only a comparison pays

    freedom = max(num_clusters - 1, 1)
    tail = ndtr(-stdtrit(freedom, 0.975) * (num_clusters / freedom) ** 0.5)
    counted = resampled[~np.isnan(resampled)]
    low, high = np.quantile(counted, [tail, 1 - tail]) if counted.size else (np.nan, np.nan)
    return Difference(float(value), float(low), float(high))


def clip_to_range(metric: Metric, difference: Difference, *values: float | None) -> Difference:
    """Limit the interval to the changes that `metric` allows: at most `upper_bound` either way.

    `values` are the arms' values. If one is outside the declared range, that range is incorrect
    (as for a plug-in's undeclared ratio above 1), and the interval is returned unchanged.
    """
    bound = metric.upper_bound
    if not all(value is None or -ROUNDING <= value <= bound + ROUNDING for value in values):
        return difference
    low, high = np.clip([difference.low, difference.high], -bound, bound).tolist()
    return Difference(difference.value, low, high)


def get_compared_metrics(declarations: Declarations) -> list[Metric]:
    """Return the metrics that a verdict reports: the headline, then the false-yes rate."""
    return list(dict.fromkeys([*declarations.headline, declarations[FALSE_YES_RATE.name]]))


class Resamples(NamedTuple):
    """What it takes to draw a run's intervals again together with other runs'."""

    differences: dict[str, np.ndarray]  # each metric's change in every resample
    num_changed: dict[str, int]  # on how many clusters it changed, counted as far as is needed


class Scores:
    """One arm's answers as a tally for each cluster, from which any set of clusters is scored."""

    def __init__(
        self, benchmark: Benchmark, tallies: Sequence[Counts], answers: Sequence[Answer] = ()
    ) -> None:
        self.benchmark, self.tallies = benchmark, tallies
        self.answers = answers  # a part or a mean has none

    def part(self, clusters: Sequence[int]) -> "Scores":
        return Scores(self.benchmark, [self.tallies[index] for index in clusters])

    @classmethod
    def mean(cls, repeats: Sequence["Scores"]) -> "Scores":
        """Of arms that answered the same questions with other seeds."""
        if len(repeats) == 1:
            return repeats[0]
        sums = map(total, zip(*(scores.tallies for scores in repeats), strict=True))
        means = [{key: count / len(repeats) for key, count in tally.items()} for tally in sums]
        return cls(repeats[0].benchmark, means)

    @cached_property
    def totals(self) -> Counts:
        return total(self.tallies)

    @cached_property
    def metrics(self) -> dict[str, float]:
        return self.benchmark.metrics(self.totals)

    @cached_property
    def length_curve(self) -> Curve:
        return self.benchmark.length_curve(self.answers)

    @cached_property
    def declarations(self) -> Declarations:
        return self.benchmark.declarations

    @cached_property
    def headline(self) -> list[Metric]:
        """Empty where nothing can be scored."""
        return [metric for metric in self.declarations.headline if metric.name in self.metrics]

    @cached_property
    def resampled(self) -> dict[str, np.ndarray]:
        """Each compared metric in every resample; NaN in one that holds nothing for it to count."""
        guards = (metric for metric in self.declarations if metric.guard)
        compared = (*get_compared_metrics(self.declarations), *guards, ACCURACY, YES_RATE)
        names = [*dict.fromkeys(m.name for m in compared if m.name in self.metrics)]
        keys, measure = self._quickest_measure(names)
        counts = np.array([[tally.get(key, 0) for key in keys] for tally in self.tallies], float)
        found = [measure(row) for row in resampled_sums(counts).tolist()]
        return {name: np.array([row.get(name, np.nan) for row in found]) for name in names}

    def minus(self, baseline: "Scores") -> dict[str, Difference]:
        compared = get_compared_metrics(self.declarations) if self.headline else []
        names = (metric.name for metric in compared if metric.name in self.metrics)
        return {
            name: with_interval(
                self.metrics[name] - baseline.metrics[name],
                self.resampled[name] - baseline.resampled[name],
                len(self.tallies),
            )
            for name in names
            if name in baseline.metrics
        }

    def changes(self, baseline: "Scores", name: str) -> Iterator[int]:
        """The clusters on which the arms differ in this metric."""
        measure = self.benchmark.metrics
        for index, (ours, theirs) in enumerate(zip(self.tallies, baseline.tallies, strict=True)):
            if ours != theirs and measure(ours).get(name) != measure(theirs).get(name):
                yield index

    def _quickest_measure(self, names: Sequence[str]) -> tuple[list[str], Measure]:
        """The keys of the counts that these metrics need, and a function of those counts.

        Subsets and fluency take most of the time, and few headlines depend on them.
        """
        benchmark, every = self.benchmark, list(self.totals)
        whole = [key for key in every if key.rfind("|") == 0]
        bare = [key[1:] for key in whole]

        def rates(counts: Sequence[float]) -> dict[str, float]:
            return benchmark.rates(defaultdict(float, zip(bare, counts, strict=True)))

        found = rates([self.totals[key] for key in whole]) if whole else {}
        if all(found.get(name) == self.metrics[name] for name in names):
            return whole, rates
        return every, lambda counts: benchmark.metrics(dict(zip(every, counts, strict=True)))


def scored(benchmark: Benchmark, answers: Sequence[Answer]) -> Scores:
    return Scores(benchmark, benchmark.tallies(answers), answers)


class Scorer:
    """Scores equal arms once, such as the baseline of a sweep's points.

    It takes equal settings to mean equal files, so it suits one command or call.
    """

    def __init__(self) -> None:
        self._benchmarks: dict[str, Benchmark] = {}  # the first of each has read its files already
        self._scores: dict[Hashable, Scores] = {}

    def __call__(self, benchmark: Benchmark, answers: Sequence[Answer]) -> Scores:
        settings = repr(benchmark)
        key = settings, *((a.sample.id, a.text, a.cut_off, a.margin, a.clip_cut) for a in answers)
        if key not in self._scores:
            self._scores[key] = scored(self._benchmarks.setdefault(settings, benchmark), answers)
        return self._scores[key]
