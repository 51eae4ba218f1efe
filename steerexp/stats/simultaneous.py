"""Intervals that all hold at once, so that trying many methods does not find a lucky one."""

from collections.abc import Sequence

import numpy as np

from steerexp.stats.bootstrap import Difference

TAIL = 0.025  # on each side of a 95% interval


def widening(resamples: Sequence[np.ndarray | None], num_clusters: int) -> float:
    """The factor that makes the 95% intervals of these differences simultaneous.

    It comes from the largest standardised deviation in each resample (Westfall and Young, 1993),
    so methods that answer alike count as fewer. Bonferroni's rule caps it, and stands in where a
    run has no resamples.
    """
    from scipy.special import ndtr, stdtrit  # slow to import

    tail = TAIL / len(resamples)
    known = [resampled for resampled in resamples if resampled is not None]
    if len(known) == len(resamples) > 1:
        table = np.stack(known)
        deviations = np.nan_to_num(table - np.nanmean(table, 1, keepdims=True))
        scales = np.maximum(deviations.std(1, keepdims=True), 1e-6)
        critical = np.quantile(np.abs(deviations / scales).max(0), 1 - 2 * TAIL)
        tail = np.clip(ndtr(-critical), tail, TAIL)
    freedom = max(num_clusters - 1, 1)
    return float(stdtrit(freedom, tail) / stdtrit(freedom, TAIL))


def widened(difference: Difference, factor: float) -> Difference:
    value, low, high = difference
    more = factor - 1
    return Difference(value, low - more * max(value - low, 0), high + more * max(high - value, 0))
