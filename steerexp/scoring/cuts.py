"""What responses would score if they were cut after so many words."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from steerexp.scoring.metrics import WORDS, Curve


class Ratio(NamedTuple):
    """A share at each step of a curve, as counts [rows, steps] that add up over the rows."""

    part: np.ndarray
    whole: np.ndarray  # [rows, 1] where it is the same at every step

    def overall(self) -> np.ndarray:
        return self.part.sum(0) / np.maximum(self.whole.sum(0), 1)


class Cuts(NamedTuple):
    words: np.ndarray
    ratios: dict[str, Ratio]  # by metric, with a row for each answer

    def curve(self) -> Curve:
        shares = {name: ratio.overall().tolist() for name, ratio in self.ratios.items()}
        return {WORDS: self.words.tolist(), **shares}


def count_within(ends: Sequence[Sequence[int]], words: np.ndarray) -> np.ndarray:
    """[answers, steps]: how many of each answer's events have ended within so many words."""
    rows = [row for row, events in enumerate(ends) for _ in events]
    steps = np.searchsorted(words, [end for events in ends for end in events])
    counts = np.zeros((len(ends), len(words) + 1))  # the last column is for those that never do
    np.add.at(counts, (np.array(rows, int), steps), 1)
    return counts.cumsum(1)[:, :-1]
