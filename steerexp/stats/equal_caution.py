"""A method against a baseline that is made just as cautious, with no steering at all.

Captions are cut to the method's recall, and yes/no answers get a threshold at its yes rate. The
result is one more metric, such as `at_equal_recall/chair_i`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from steerexp.benchmarks import Answer, Benchmark
from steerexp.scoring.cuts import Ratio
from steerexp.scoring.metrics import ROUNDING, WORDS, Curve, Declarations, Metric
from steerexp.scoring.standard_metrics import ACCURACY, YES_RATE
from steerexp.stats.bootstrap import Scores, cluster_numbers, resampled_sums

MAX_THRESHOLDS = 256


class Match(NamedTuple):
    metric: Metric  # what is compared
    equal: Metric  # what is held equal

    @property
    def name(self) -> str:
        return f"at_equal_{self.equal.name}/{self.metric.name}"

    @property
    def cuts_responses(self) -> bool:
        return self.equal.name != YES_RATE.name

    @classmethod
    def find(
        cls, declarations: Declarations, flat: Mapping[str, Any], curves: Mapping[str, Curve]
    ) -> Self | None:
        """The one that a run's flat metrics and its curves allow."""
        if f"shifted_baseline/{ACCURACY.name}" in flat:
            return cls(declarations[ACCURACY.name], declarations[YES_RATE.name])
        curve = curves.get("baseline", {})
        traced = [m for m in declarations if m.name in curve and m.name in flat]
        rivals = [m for m in traced if m.is_headline and m.guard != "coverage"]
        coverages = [m for m in traced if m.guard == "coverage"]
        return cls(rivals[0], coverages[0]) if WORDS in curve and rivals and coverages else None

    def values(self, flat: Mapping[str, Any], curves: Mapping[str, Curve]) -> dict[str, float]:
        """The method's value and the matched baseline's, as flat metrics."""
        if self.cuts_responses:
            curve = curves["baseline"]
            along, heights = (np.array([curve[m.name]]) for m in (self.equal, self.metric))
            matched = float(read_off(along, heights, np.array([flat[self.equal.name]]))[0])
        else:
            matched = flat[f"shifted_baseline/{self.metric.name}"]
        return {self.name: flat[self.metric.name], f"baseline/{self.name}": matched}

    def is_beyond(self, flat: Mapping[str, Any]) -> bool:
        """The method says more of the truth than the baseline does uncut."""
        name = self.equal.name
        return self.cuts_responses and flat[name] > flat[f"baseline/{name}"] + ROUNDING


def read_off(along: np.ndarray, heights: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The height at which each line [lines, steps] first reaches its target; `along` never falls.

    At a line's end and beyond it, that is its last height: nothing is extrapolated.
    """
    lines, last = np.arange(len(along)), along.shape[1] - 1
    after = np.minimum((along < targets[:, None]).sum(1), last)
    before = np.maximum(after - 1, 0)
    start, stop = along[lines, before], along[lines, after]
    way = np.divide(targets - start, stop - start, out=np.ones(len(along)), where=stop > start)
    between = (1 - way) * heights[lines, before] + way * heights[lines, after]
    return np.where(targets >= along[:, last] - ROUNDING, heights[:, last], between)


class Reference(NamedTuple):
    """The baseline's line in every resample of the media, as [RESAMPLES, steps]."""

    along: np.ndarray
    heights: np.ndarray

    @classmethod
    def of(cls, match: Match, benchmark: Benchmark, answers: Sequence[Answer]) -> Self | None:
        """None for a benchmark that has a curve, but not the counts behind it."""
        if match.cuts_responses:
            cuts = benchmark.length_counts(answers)
            ratios = cuts.ratios if cuts else {}
        else:
            ratios = _at_thresholds(answers)
        if not {match.equal.name, match.metric.name} <= ratios.keys():
            return None
        clusters = cluster_numbers(answers)

        def resampled(counts: np.ndarray) -> np.ndarray:
            sums = np.zeros((max(clusters) + 1, counts.shape[1]))
            np.add.at(sums, clusters, counts.astype(float))
            return resampled_sums(sums)

        pair = ratios[match.equal.name], ratios[match.metric.name]
        return cls(*(resampled(part) / np.maximum(resampled(whole), 1) for part, whole in pair))

    def differences(self, match: Match, scores: Scores) -> np.ndarray:
        """Each resample is matched anew, since the method's caution is an estimate too."""
        matched = read_off(self.along, self.heights, scores.resampled[match.equal.name])
        return scores.resampled[match.metric.name] - matched


def _at_thresholds(answers: Sequence[Answer]) -> dict[str, Ratio]:
    """From saying yes to nothing, to saying yes to everything."""
    is_labelled = np.array([[answer.sample.answer is not None] for answer in answers])
    is_yes = np.array([[answer.sample.answer == "yes"] for answer in answers])
    margins = np.array([[answer.margin] for answer in answers], float)
    levels = np.unique(margins[is_labelled])[::-1]
    if len(levels) > MAX_THRESHOLDS:
        levels = levels[np.linspace(0, len(levels) - 1, MAX_THRESHOLDS).round().astype(int)]
    says_yes = margins >= np.array([np.inf, *levels])
    return {
        YES_RATE.name: Ratio(says_yes & is_labelled, is_labelled),
        ACCURACY.name: Ratio((says_yes == is_yes) & is_labelled, is_labelled),
    }
