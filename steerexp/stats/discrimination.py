"""On yes/no questions: does the model tell yes from no better, or only lean another way?"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steerexp.benchmarks import Answer
from steerexp.benchmarks.yes_no import confusion_rates
from steerexp.scoring.metrics import Curve
from steerexp.scoring.standard_metrics import (
    ACCURACY,
    AUROC,
    F1,
    PRECISION,
    RECALL,
    UNPARSED_RATE,
    YES_RATE,
)
from steerexp.stats.bootstrap import (
    Difference,
    Scores,
    clip_to_range,
    cluster_numbers,
    resampled_sums,
    with_interval,
)
from steerexp.stats.verdict import Word, word_for
from steerexp.stats.wording import amount, change

CURVE_STEPS = 40
_FINDINGS = {
    "helped": "The model is better at telling yes from no",
    "harmed": "The model is worse at telling yes from no",
    "unclear": "The model is not clearly better or worse at telling yes from no",
}


class Margins:
    """One arm's yes-minus-no margins on the labelled questions."""

    def __init__(self, answers: Sequence[Answer]) -> None:
        self.answers = answers
        self.values = np.array([answer.margin for answer in answers], float)
        self.is_yes = np.array([answer.sample.answer == "yes" for answer in answers])

    @classmethod
    def of(cls, answers: Sequence[Answer], scores: Scores) -> "Margins | None":
        """None unless these are yes/no questions of both kinds, and every margin is known."""
        if YES_RATE.name not in scores.metrics:
            return None
        margins = cls([answer for answer in answers if answer.sample.answer is not None])
        has_both = 0 < margins.is_yes.sum() < len(margins.is_yes)
        return margins if has_both and np.isfinite(margins.values).all() else None

    @cached_property
    def _levels(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each question's place among the distinct margins, highest first; each one's labels."""
        level = np.unique(-self.values, return_inverse=True)[1]
        return level, np.bincount(level, self.is_yes), np.bincount(level, ~self.is_yes)

    def placements(self) -> np.ndarray:
        """For each question, the share of the other class that it is rightly ordered against."""
        level, yes, no = self._levels
        yes_above, no_above = ((n.cumsum() - n / 2) / n.sum() for n in (yes, no))
        return np.where(self.is_yes, 1 - no_above[level], yes_above[level])

    def auroc(self) -> float:
        return float(self.placements()[self.is_yes].mean())

    def at_yes_rate(self, yes_rate: float) -> dict[str, float]:
        """The metrics if the highest margins said yes. Those tied at the threshold share it."""
        level, yes, no = self._levels
        sizes = yes + no
        says_yes = np.clip((yes_rate * len(level) - sizes.cumsum() + sizes) / sizes, 0, 1)
        totals: dict[str, float] = defaultdict(float, scored=len(level))
        for truth, counts in ("yes", yes), ("no", no):
            totals[f"{truth}>yes"] = float(counts @ says_yes)
            totals[f"{truth}>no"] = float(counts @ (1 - says_yes))
        rates = confusion_rates(totals)
        return {metric.name: rates[metric.name] for metric in (ACCURACY, PRECISION, RECALL, F1)}

    def threshold_curve(self) -> Curve:
        """What the model could trade without any steering, by saying yes less or more."""
        points = [self.at_yes_rate(rate) for rate in np.linspace(0, 1, CURVE_STEPS + 1)[1:]]
        return {m.name: [point[m.name] for point in points] for m in (PRECISION, RECALL)}


@dataclass(frozen=True)
class Discrimination:
    word: Word
    auroc: Difference
    resampled: np.ndarray  # that difference
    num_clusters: int
    shifted: dict[str, float]  # the baseline's metrics with its threshold at the steered yes rate
    sentence: str


def discriminate(ours: Margins, baseline: Margins, scores: Scores) -> Discrimination:
    """`scores` are those of our arm."""
    value, resampled, num_clusters = _auroc_difference(ours, baseline)
    # The resamples are a linear approximation, so they can leave AUROC's range.
    difference = clip_to_range(AUROC, with_interval(value, resampled, num_clusters))
    yes_rate = scores.metrics[YES_RATE.name]
    shifted = baseline.at_yes_rate(yes_rate)
    word = word_for(AUROC, difference, num_clusters)
    before, after = amount(AUROC, baseline.auroc()), amount(AUROC, ours.auroc())
    forced = ", with every answer a yes or a no," if scores.metrics.get(UNPARSED_RATE.name) else ""
    sentence = (
        f"{_FINDINGS[word]}: AUROC went from {before} to {after} ({change(AUROC, difference)}). "
        f"Merely moving the baseline's threshold to the same yes rate "
        f"({amount(YES_RATE, yes_rate)}){forced} would give an accuracy of "
        f"{amount(ACCURACY, shifted[ACCURACY.name])}; "
        f"steering gives {amount(ACCURACY, scores.metrics[ACCURACY.name])}."
    )
    return Discrimination(word, difference, resampled, num_clusters, shifted, sentence)


def _auroc_difference(ours: Margins, baseline: Margins) -> tuple[float, np.ndarray, int]:
    """To first order AUROC is a sum of placements (DeLong et al., 1988), so they are resampled.

    Returns the difference, its resamples and the number of clusters.
    """
    gains, is_yes = ours.placements() - baseline.placements(), ours.is_yes
    value = gains[is_yes].mean()
    influence = (gains - value) / np.where(is_yes, is_yes.sum(), (~is_yes).sum())
    sums = np.bincount(cluster_numbers(ours.answers), influence)
    return value, value + resampled_sums(sums[:, None])[:, 0], len(sums)
