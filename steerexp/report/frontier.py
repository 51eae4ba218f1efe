"""Hallucination against recall, beside the line that the baseline reaches by mere caution."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from steerexp.core.groups import grouped
from steerexp.experiment.records import Run
from steerexp.report.drawing import COLOURS, GREY, Drawn, new_panels, scaled, with_legend
from steerexp.report.names import method_name
from steerexp.scoring.metrics import WORDS, Metric
from steerexp.stats.wording import titled

MARKERS = "osD^vP"  # with seven colours, 42 methods all differ
MARGIN, LEAST_MARGIN = 0.12, 2.0  # a share of the points' range, and in shown points
ROOMY_FROM = 5  # methods


class Plane(NamedTuple):
    coverage: Metric
    rival: Metric  # what saying less would improve

    @classmethod
    def of(cls, run: Run) -> "Plane | None":
        complemented = (metric for metric in run.declarations if metric.complement)
        rivals = [
            metric
            for metric in (*complemented, *run.headline)
            if metric != run.coverage and run.finding(metric).baseline is not None
        ]
        return cls(run.coverage, rivals[0]) if run.coverage and rivals else None

    @property
    def is_lower_better(self) -> bool:
        return self.rival.better == "lower" or bool(self.rival.complement)

    def place(self, covered: Any, rivalled: Any) -> np.ndarray:
        """[2, ...], from values of the two metrics."""
        height = scaled(self.rival, rivalled)
        height = 100 - height if self.rival.complement else height
        return np.array([scaled(self.coverage, covered), height])

    def places(self, runs: Sequence[Run]) -> np.ndarray:
        return self.place(*([run.finding(metric).value for run in runs] for metric in self))

    def line(self, run: Run) -> np.ndarray | None:
        curve = run.curves.get("baseline", {})
        if not {metric.name for metric in self} <= curve.keys():
            return None
        return self.place(*(curve[metric.name] for metric in self))


def frontier(runs: Sequence[Run]) -> Drawn:
    drawable = [(run, plane) for run in runs if (plane := Plane.of(run))]
    if not drawable:
        return
    first, plane = max(drawable, key=lambda found: "baseline" in found[0].curves)
    coverage, rival = plane
    figure, (axis,) = new_panels(1)
    sound = [run for run in runs if run.method != "none" and not run.is_degenerate]
    methods = grouped(sound, lambda run: run.method)
    if len(methods) >= ROOMY_FROM:
        figure.set_size_inches(7.2, 5.6)
    for (method, members), colour, marker in zip(methods.items(), cycle(COLOURS), cycle(MARKERS)):
        style: dict[str, Any] = {"color": colour, "ms": 7, "mec": "white", "mew": 0.5}
        axis.plot(*plane.places(members), marker, label=method_name(method), **style)
    across, up = first.finding(coverage), first.finding(rival)
    if len(runs) == 1 and across.control is not None:
        control = plane.place(across.control, up.control)
        axis.plot(*control, "s", color=COLOURS[1], ms=6, label="random direction")
    baseline = plane.place(across.baseline, up.baseline)
    axis.plot(*baseline, "k*", markersize=15, label="baseline", zorder=1.9)
    if len(sound) > len(methods):  # among methods of one setting each, it would only clutter
        best = _undominated(plane.places(sound).T.tolist(), 1 if plane.is_lower_better else -1)
        axis.plot(*np.array(best).T, color=COLOURS[0], lw=1, alpha=0.6, label="frontier")

    bad = [run for run in runs if run.is_degenerate]
    if rival.complement:  # a precision of no claims reads 0, as if all were wrong
        bad = [run for run in bad if run.finding(coverage).value]
    # Degenerate points lie far out, and would shrink the others to a speck.
    shown = [line.get_xydata() for line in axis.lines] + [plane.places(bad).T] * (not sound)
    line = plane.line(first)
    _frame(axis, np.concatenate(shown).T, line)
    better, side = ("lower", "below") if plane.is_lower_better else ("higher", "above")
    caption = (
        f"The trade of {rival.complement or rival.label} against {coverage.label}: "
        f"{better} and further right is better."
    )
    if line is not None:
        how = "cut shorter" if WORDS in first.curves["baseline"] else "at other thresholds"
        _draw_reference(axis, line, f"baseline {how}", plane.is_lower_better)
        caption += (
            f" Only points {side} the dashed line, outside the shade, beat the baseline {how}."
        )
    caption += _draw_degenerate(axis, plane.places(bad))
    height = f"{rival.complement} (%)" if rival.complement else titled(rival)
    axis.set(xlabel=titled(coverage), ylabel=height)
    yield "frontier", caption, with_legend(figure)


def _frame(axis: Axes, points: np.ndarray, line: np.ndarray | None) -> None:
    """Set the view on the points [2, n], and on the line for as far as it runs beside them."""
    left, right = _padded(points[0])
    heights = points[1]
    if line is not None:
        x, y = line
        left = min(left, x[-1] - (right - left) / 3)  # so that more than its end is in view
        beside = y[(left <= x) & (x <= right)]
        heights = np.concatenate([heights, beside, np.interp([left, right], x, y)])
    axis.set(xlim=(left, right), ylim=_padded(heights))


def _padded(values: np.ndarray) -> tuple[float, float]:
    low, high = np.nanmin(values), np.nanmax(values)
    margin = max(MARGIN * (high - low), LEAST_MARGIN)
    return max(low - margin, min(low, 0) - margin / 4), high + margin


def _draw_reference(axis: Axes, line: np.ndarray, label: str, is_lower_better: bool) -> None:
    """Beyond the line's end, a method is held against that end, as it is in the table."""
    x, y = line
    axis.plot(x, y, color=GREY, lw=1.4, ls="--", label=label, zorder=1.8)
    right, (bottom, top) = max(axis.get_xlim()[1], x[-1]), axis.get_ylim()
    axis.plot([x[-1], right], [y[-1]] * 2, color=GREY, lw=1, ls=":", zorder=1.8)
    worst = max(top, y.max()) if is_lower_better else min(bottom, y.min())
    axis.fill_between([*x, right], [*y, y[-1]], worst, color=GREY, alpha=0.08, lw=0)


def _draw_degenerate(axis: Axes, places: np.ndarray) -> str:
    """Returns what the caption must say of those that are out of view."""
    (left, right), (bottom, top), (x, y) = axis.get_xlim(), axis.get_ylim(), places
    is_inside = (left <= x) & (x <= right) & (bottom <= y) & (y <= top)
    if is_inside.any():
        axis.plot(*places[:, is_inside], "kx", markersize=6, label="degenerate")
    outside = (~is_inside).sum()
    return f" Degenerate points out of view: {outside}." if outside else ""


def _undominated(points: Sequence[list[float]], sign: int) -> list[list[float]]:
    """From right to left, the points with a lower `sign * y` than all before them."""
    best: list[list[float]] = []
    for point in sorted(points, key=lambda point: (-point[0], sign * point[1])):
        if not best or sign * point[1] < sign * best[-1][1]:
            best.append(point)
    return best
