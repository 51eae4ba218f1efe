"""The figures. Importing this loads matplotlib, so import it only to draw."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from steerexp.core.groups import grouped
from steerexp.experiment.records import Run, by_context, method_labels, short, steering_keys
from steerexp.report.drawing import (
    COLOURS,
    GREY,
    MAX_LINES,
    Drawn,
    new_panels,
    save,
    scaled,
    styled,
    with_legend,
)
from steerexp.report.frontier import frontier
from steerexp.scoring.metrics import WORDS, Metric
from steerexp.stats.wording import joined, number, titled


@styled
def save_layer_figure(
    stem: Path,
    panels: Mapping[str, Mapping[str, Sequence[float]]],
    shaded: Collection[int] = (),
    shaded_label: str = "increase set",
    title: str = "",
) -> list[Path]:
    """Write `<stem>.png` and `.pdf`. `panels` maps each y label to its series over the layers."""
    figure, axes = new_panels(len(panels))
    names = list(dict.fromkeys(name for series in panels.values() for name in series))
    for axis, (quantity, series) in zip(axes, panels.items(), strict=True):
        for name, values in series.items():
            colour = COLOURS[names.index(name) % len(COLOURS)]
            axis.plot(values, marker="o", markersize=3, color=colour, label=name)
        for layer in shaded:
            axis.axvspan(
                layer - 0.5, layer + 0.5, color="#f6ecd0", lw=0, zorder=0, label=shaded_label
            )
        axis.set(xlabel="layer", ylabel=quantity)
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    return save(with_legend(figure), title, stem, ("png", "pdf"))


@styled
def save_figures(
    runs: Sequence[Run], folder: Path, formats: Sequence[str]
) -> dict[str, dict[Path, str]]:
    """Draw what these runs allow. For each context's title: each file's stem and its caption."""
    groups, saved = by_context(runs), {}
    for index, (title, group) in enumerate(groups.items(), 1):
        suffix = f"-{index}-{_slug(title)}" if len(groups) > 1 else ""
        captions = saved[title] = dict[Path, str]()
        for draw in _grids, frontier, _lengths:
            for name, caption, figure in draw(group):
                captions[stem := folder / "figures" / f"{name}{suffix}"] = caption
                save(figure, title, stem, formats)
    return saved


def _grids(runs: Sequence[Run]) -> Drawn:
    """The headline over the swept numbers: a curve for one, and heat maps for more."""
    runs = [run for run in runs if run.finding(run.headline[0]).difference and run.method != "none"]
    keys = steering_keys(runs)
    axes = [key for key in keys if all(type(run.settings.get(key)) in (int, float) for run in runs)]
    axes = sorted(axes, key=lambda key: -len({run.settings[key] for run in runs}))[:2]
    lines = grouped(runs, lambda run: run.describe(key for key in keys if key not in axes))
    series = {name: members for name, members in lines.items() if len(members) > len(axes)}
    if not (series and axes):  # a few unrelated runs make no curve or map
        return
    shown = dict(list(series.items())[:MAX_LINES])
    rest = f" The first {MAX_LINES} of {len(series)} are drawn." if shown != series else ""
    if len(axes) == 1:
        caption = (
            "Change from the baseline, with joint 95% intervals. A cross marks degenerate output."
        )
        yield "curve", caption + rest, _curve(shown, axes[0])
        return
    for index, (name, members) in enumerate(shown.items(), 1):
        caption = f"{name}: change from the baseline. A star marks a clear one; grey is degenerate."
        if (coverage := members[0].coverage) and coverage.is_headline:
            caption += f" Those in brackets lose too much {coverage.label}."
        yield (
            f"heat_map{f'_{index}' * (len(shown) > 1)}",
            caption + rest,
            _heat_map(members, name, *axes),
        )


def _curve(series: Mapping[str, Sequence[Run]], key: str) -> Figure:
    """ASD Figure 5 and Table 4."""
    headline = next(iter(series.values()))[0].headline
    figure, axes = new_panels(len(headline))
    for axis, metric in zip(axes, headline, strict=True):
        axis.axhline(0, color=GREY, lw=1, ls="--", label="baseline")
        for colour, (name, runs) in zip(COLOURS, series.items(), strict=False):
            runs = sorted(runs, key=lambda run: run.settings[key])
            x = np.array([run.settings[key] for run in runs])
            differences = [run.finding(metric).difference for run in runs]
            y, low, high = np.array(differences).T * metric.scale
            axis.plot(x, y, marker="o", color=colour, label=name)
            axis.fill_between(x, low, high, color=colour, alpha=0.15, lw=0)
            if any(bad := [run.is_degenerate for run in runs]):
                axis.plot(x[bad], y[bad], "kx", markersize=9, label="degenerate")
            paper = scaled(metric, [run.paper_finding(metric).change for run in runs])
            if np.isfinite(paper).any():
                axis.plot(x, paper, "kD", fillstyle="none", markersize=6, label="paper")
        axis.set(xlabel=short(key), ylabel=_change_in(metric))
    return with_legend(figure)


def _heat_map(runs: Sequence[Run], name: str, down: str, across: str) -> Figure:
    """ASD Figure 4. Degenerate points stay out of the colour scale, which they would swamp."""
    metric = runs[0].headline[0]
    rows, columns = (sorted({run.settings[key] for run in runs}) for key in (down, across))
    figure = Figure((max(4.8, 2.2 + 0.65 * len(columns)), max(3.4, 1.4 + 0.4 * len(rows))))
    axis, changes = figure.subplots(), np.full((len(rows), len(columns)), np.nan)
    cells = {
        (rows.index(run.settings[down]), columns.index(run.settings[across])): run for run in runs
    }
    for cell, run in cells.items():
        if not run.is_degenerate:
            changes[cell] = scaled(metric, run.finding(metric).change)
    reach = float(np.abs(np.nan_to_num(changes)).max()) or 1.0
    palette = matplotlib.colormaps["RdBu" if metric.better == "higher" else "RdBu_r"]
    image = axis.imshow(
        changes,
        palette.with_extremes(bad="#d4d4d4"),
        vmin=-reach,
        vmax=reach,
        origin="lower",
        aspect="auto",
    )
    for (row, column), run in cells.items():
        found = run.finding(metric)
        text = number(metric, found.change, "+") + "*" * bool(found.tone)
        if _loses_coverage(run):
            text = f"({text})"
        colour = "white" if abs(changes[row, column]) > 0.6 * reach else "black"
        axis.text(column, row, text, ha="center", va="center", color=colour, size=9)
    axis.set_xticks(range(len(columns)), [f"{value:g}" for value in columns])
    axis.set_yticks(range(len(rows)), [f"{value:g}" for value in rows])
    axis.set(xlabel=short(across), ylabel=short(down))
    axis.set_title(name, size=9.5)
    axis.grid(False)
    figure.colorbar(image, label=_change_in(metric))
    return figure


def _loses_coverage(run: Run) -> bool:
    if not (run.coverage and run.coverage.is_headline):
        return False
    change = run.finding(run.coverage).change or 0
    return run.coverage.loses_too_much(change, run.report.max_recall_loss)


def _lengths(runs: Sequence[Run]) -> Drawn:
    """ASD Figure 3. A large grid would be a tangle, so it gets none."""
    labels = method_labels([run for run in runs if WORDS in run.curves.get("steered", {})])
    lines = {name: run.curves["steered"] for run, name in labels.items()}
    baseline = runs[0].curves.get("baseline")
    if baseline:
        lines.pop("none", None)
    if not 0 < len(lines) <= MAX_LINES:
        return
    traced = (runs[0].declarations[name] for name in next(iter(lines.values())) if name != WORDS)
    metrics = [metric for metric in traced if metric.guard != "coverage"]
    figure, axes = new_panels(len(metrics))
    for axis, metric in zip(axes, metrics, strict=True):
        if baseline:
            before = scaled(metric, baseline[metric.name])
            axis.plot(baseline[WORDS], before, "--", color=GREY, label="baseline")
        for name, curve in lines.items():
            axis.plot(curve[WORDS], scaled(metric, curve[metric.name]), label=name)
        axis.set(xlabel="length (words)", ylabel=titled(metric))
    names = joined([metric.label for metric in metrics])
    caption = f"{names} of the responses, cut after each number of words."
    yield "chair_by_length", caption, with_legend(figure)


def _change_in(metric: Metric) -> str:
    return f"change in {metric.label}" + " (points)" * (metric.unit == "share")


def _slug(title: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", title.lower())[:60]
