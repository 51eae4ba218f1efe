"""From runs to the rows of a comparison: one for each setting, over all its seeds."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from steerexp.core.groups import grouped
from steerexp.experiment.records import DRAW, MODEL_FILES_KEY, PLAN_KEY, Run
from steerexp.scoring.metrics import WORDS, Curve
from steerexp.stats.bootstrap import (
    Difference,
    Resamples,
    clip_to_range,
    get_compared_metrics,
    with_interval,
)
from steerexp.stats.findings import flat_differences
from steerexp.stats.simultaneous import widened, widening
from steerexp.stats.verdict import MIN_CHANGED, Evidence, weigh, word_for


def pooled(runs: Sequence[Run]) -> list[Run]:
    """A run for each setting, whose intervals and verdict allow for the others in its context."""
    settings = [_over_seeds(repeats) for repeats in _repeats(runs)]
    judged: dict[Run, Run] = {}
    for group in grouped(settings, lambda run: run.context).values():
        rivals = [run for run in group if run.method != "none" and _differences(run)]
        factors = _widenings(rivals)
        judged |= {run: _judged(run, factors, len(rivals)) for run in rivals}
    return [judged.get(run, run) for run in settings]


def unify_identities(runs: Sequence[Run]) -> list[Run]:
    """Make stored runs comparable across paths and releases, in the same order.

    Copies of one model get the `model.path` of the first. A run of a release that recorded no
    digest of the model's files or of the plan takes it from the runs with an equal config.
    """
    runs = _infer_digests(runs, MODEL_FILES_KEY, lambda run: (run.model_path, run.weights))
    paths: dict[Hashable, str] = {}
    for index, run in enumerate(runs):
        if run.model_files:
            path = paths.setdefault((run.weights, run.model_files), run.model_path)
            runs[index] = run.with_value("model.path", path)
    return _infer_digests(
        runs, PLAN_KEY, lambda run: run if run.reads_steering_file else run.configured_setting
    )


def _infer_digests(
    runs: Sequence[Run], key: str, get_group: Callable[[Run], Hashable]
) -> list[Run]:
    """Set `key` in the runs that lack it, if the other runs of their group agree on its value."""
    inferred: dict[Run, Run] = {}
    for group in grouped(runs, get_group).values():
        digests = {run.settings[key] for run in group if key in run.settings}
        if len(digests) == 1:
            (digest,) = digests
            inferred |= {run: run.with_value(key, digest) for run in group}
    return [inferred.get(run, run) for run in runs]


def _repeats(runs: Sequence[Run]) -> list[list[Run]]:
    """A second run with the same seed is no further sample, and so stays apart."""
    seen: Counter[tuple[str, int]] = Counter()

    def key(run: Run) -> tuple[str, int]:
        seen[run.setting, run.settings["seed"]] += 1
        return run.setting, seen[run.setting, run.settings["seed"]]

    groups = grouped(runs, key).values()
    return [sorted(group, key=lambda run: run.settings["seed"]) for group in groups]


def _over_seeds(repeats: Sequence[Run]) -> Run:
    first = repeats[0]
    if len(repeats) == 1:
        return replace(first, repeats=repeats)
    config = {
        **first.config,
        "seed": ",".join(str(run.settings["seed"]) for run in repeats),
        "benchmark": {**first.config["benchmark"], "seed": first.settings[DRAW]},
    }
    metrics, resamples = _mean_metrics(repeats), _mean_resamples(repeats)
    # Without resamples, an interval keeps the mean of the seeds' ends, which errs on the wide side.
    for name, resampled in resamples.differences.items():
        difference = with_interval(metrics[f"difference/{name}"], resampled, metrics["media"])
        metrics |= flat_differences("difference", {name: difference})
    if broken := next((run for run in repeats if run.is_degenerate), None):
        reasons = f"With seed {broken.settings['seed']}: {broken.metrics['reasons']}"
        metrics |= {"verdict": broken.word, "faults": broken.metrics["faults"], "reasons": reasons}
    arms = [arm for arm in first.curves if all(arm in run.curves for run in repeats)]
    curves = {arm: _mean_curve([run.curves[arm] for run in repeats]) for arm in arms}
    return Run(config, metrics, first.declarations, curves, first.folder, resamples, repeats)


def _mean_metrics(repeats: Sequence[Run]) -> dict[str, Any]:
    """With each one's standard deviation as `spread/...`. Text is that of the first."""
    metrics: dict[str, Any] = {}
    for key, value in repeats[0].metrics.items():
        values: list[Any] = [run.metrics.get(key) for run in repeats]
        if isinstance(value, str):
            metrics[key] = value
        elif all(isinstance(other, int | float) for other in values):
            is_constant = len(set(values)) == 1
            metrics[key] = value if is_constant else fmean(values)
            metrics[f"spread/{key}"] = 0.0 if is_constant else float(np.std(values, ddof=1))
    return metrics


def _mean_resamples(repeats: Sequence[Run]) -> Resamples:
    """The seeds share their media, so a resample draws a medium with all its answers."""
    every = [run.resamples for run in repeats]
    names = [name for name in every[0].differences if all(name in r.differences for r in every)]
    return Resamples(
        {name: np.mean([r.differences[name] for r in every], 0) for name in names},
        {name: max(r.num_changed[name] for r in every) for name in names},
    )


def _mean_curve(curves: Sequence[Curve]) -> Curve:
    if WORDS in curves[0]:  # each has steps of its own, up to its longest response
        words = max((curve[WORDS] for curve in curves), key=max)
        curves = [
            {name: np.interp(words, curve[WORDS], curve[name]).tolist() for name in curve}
            | {WORDS: words}
            for curve in curves
        ]
    return {name: np.mean([curve[name] for curve in curves], 0).tolist() for name in curves[0]}


def _differences(run: Run) -> dict[str, Difference]:
    names = (key.removeprefix("verdict/") for key in run.metrics if key.startswith("verdict/"))
    found = {name: run.finding(run.declarations[name]).difference for name in names}
    return {name: difference for name, difference in found.items() if difference}


def _widenings(rivals: Sequence[Run]) -> dict[str, float]:
    """Each metric's intervals are a family of their own."""
    families: dict[str, list[np.ndarray | None]] = {}
    for run in rivals:
        for name in _differences(run):
            families.setdefault(name, []).append(run.resamples.differences.get(name))
    # Where the number of media is unknown, the fewest that can give a verdict.
    num_media = min((run.metrics.get("media", MIN_CHANGED) for run in rivals), default=0)
    return {name: widening(family, num_media) for name, family in families.items()}


def _judged(run: Run, factors: Mapping[str, float], num_rivals: int) -> Run:
    if num_rivals == run.num_seeds == 1:
        return run
    differences = {
        name: clip_to_range(
            run.declarations[name],
            widened(difference, factors[name]),
            run.metrics.get(name),
            run.baseline.get(name),
        )
        for name, difference in _differences(run).items()
    }
    changed = {name: _num_changed(run, name) for name in differences}
    metrics = {**run.metrics, **flat_differences("difference", differences)}
    metrics["comparisons"] = num_rivals
    for name, difference in differences.items():
        metrics[f"verdict/{name}"] = word_for(run.declarations[name], difference, changed[name])
    if not run.is_degenerate:
        names = (metric.name for metric in get_compared_metrics(run.declarations))
        compared = {name: differences[name] for name in names if name in differences}
        evidence = Evidence(
            run.declarations, run.metrics, run.baseline, compared, changed, run.media
        )
        metrics["verdict"], metrics["reasons"] = weigh(evidence)
    return replace(run, metrics=metrics)


def _num_changed(run: Run, name: str) -> int:
    """A run without resamples shows by a clear word of its own that there were enough."""
    is_enough = any(seed.metrics[f"verdict/{name}"] != "unclear" for seed in run.repeats)
    return run.resamples.num_changed.get(name, MIN_CHANGED if is_enough else 0)
