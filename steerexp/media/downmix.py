"""Downmix to mono without phase cancellation."""

from itertools import combinations

import numpy as np

# Thresholds on the power of two channels' sum, divided by the sum of their powers. That ratio is 2
# for equal channels, 1 for uncorrelated ones, and 0 for one signal in opposite polarities.
_EXCLUDE_BELOW_RATIO = 0.5
_RESTORE_ABOVE_RATIO = 0.8
_MIN_POWER = 1e-9  # one 16-bit quantization step, squared
_MIN_BLOCK_SECONDS = 0.05  # shorter blocks are correlated by chance


class Downmixer:
    """Averages the channels of consecutive blocks, except for one of each pair that cancels.

    Each block is tested, because polarity can change within an edited recording. The channel is
    excluded rather than inverted, which would cancel the part of the signal that is in phase.
    """

    def __init__(self) -> None:
        self.has_excluded_channel = False
        self._cancelling_pairs: set[tuple[int, int]] = set()

    def downmix_block(self, samples: np.ndarray, rate: int) -> np.ndarray:
        """Return the mono signal of float32 `samples` [time, channels]."""
        if samples.shape[1] == 1:
            return samples[:, 0]
        if excluded := self._find_excluded_channels(samples, rate):
            self.has_excluded_channel = True
            samples = np.delete(samples, sorted(excluded), axis=1)
        return samples.mean(axis=1)

    def _find_excluded_channels(self, samples: np.ndarray, rate: int) -> set[int]:
        covariance = np.cov(np.ascontiguousarray(samples.T), bias=True)
        powers = covariance.diagonal()
        previous_pairs, self._cancelling_pairs = self._cancelling_pairs, set()
        excluded: set[int] = set()
        for pair in combinations(range(len(powers)), 2):
            first, second = pair
            total_power = powers[first] + powers[second]
            if excluded.intersection(pair) or total_power < _MIN_POWER:
                continue
            if pair not in previous_pairs and len(samples) < _MIN_BLOCK_SECONDS * rate:
                continue
            threshold = _RESTORE_ABOVE_RATIO if pair in previous_pairs else _EXCLUDE_BELOW_RATIO
            if 1 + 2 * covariance[pair] / total_power < threshold:
                self._cancelling_pairs.add(pair)
                # The margin keeps the choice, and so the polarity, stable at equal levels.
                excluded.add(first if powers[second] > 2 * powers[first] else second)
        return excluded
