"""Choosing among settings on some media, so that the others can say how good the choice is."""

from collections.abc import Sequence
from typing import NamedTuple

from steerexp.benchmarks import Sample
from steerexp.core.digests import seed_from
from steerexp.core.groups import choose
from steerexp.scoring.metrics import Declarations, Values
from steerexp.stats.bootstrap import Scores
from steerexp.stats.verdict import Verdict, broken_guards, compare, find_faults, media_name
from steerexp.stats.wording import joined, steps


class Ranking(NamedTuple):
    order: list[int]  # the candidates, best first; those that are barred come last
    barred: dict[int, str]  # why each of those may not win
    best: int | None  # None: do not steer


class Selection(NamedTuple):
    ranking: Ranking
    held_out: Verdict | None  # on the best, if there is one
    sentences: list[str]
    is_decided: bool = True  # False where there is no score or no baseline to decide by


def select(
    candidates: Sequence[Scores],
    baseline: Scores | None,
    max_coverage_loss: float,
    seed: int,
    known_faults: dict[int, str] | None = None,
) -> Selection:
    """Choose on one half of the media, and judge the choice on the other.

    `known_faults` bar candidates too, such as one whose mean hides a degenerate seed.
    """
    declarations, before = candidates[0].declarations, baseline.metrics if baseline else None
    choosing, held_out = halves(len(candidates[0].tallies), seed)
    degenerate = (known_faults or {}) | {
        index: ", ".join(faults)
        for index, scores in enumerate(candidates)
        if (faults := find_faults(declarations, scores.metrics, before))
    }
    halved = [scores.part(choosing).metrics for scores in candidates]
    to_beat = baseline.part(choosing).metrics if baseline else None
    ranking = rank(declarations, halved, to_beat, max_coverage_loss, degenerate)
    if not (baseline and baseline.headline):
        missing = "there is no baseline" if candidates[0].headline else "nothing is scored"
        return Selection(ranking, None, [f"No setting is chosen: {missing}."], is_decided=False)

    half = f"{len(choosing)} of the {len(baseline.tallies)} {media_name(baseline.benchmark)}"
    limits = [
        f"kept {m.label} within {m.scale * m.allowance(max_coverage_loss):g}{steps(m)}"
        for m in declarations.guards(baseline.metrics)
    ]
    rule = joined(["avoided degenerate output", *limits])
    metric = (baseline.part(choosing).headline or baseline.headline)[0].label
    if ranking.best is None:
        return Selection(
            ranking, None, [f"On {half}, no setting that {rule} beat the baseline's {metric}."]
        )
    verdict = compare(candidates[ranking.best].part(held_out), baseline.part(held_out))
    chosen = f"It had the best {metric} on {half}, among the settings that {rule}."
    return Selection(
        ranking, verdict, [chosen, f"The other {len(held_out)} were held out. {verdict.sentence}"]
    )


def halves(num_clusters: int, seed: int) -> tuple[list[int], list[int]]:
    """The clusters to choose on and those held out, as indices for `Scores.part`."""
    clusters = range(num_clusters)
    choosing = choose(clusters, (num_clusters + 1) // 2, seed_from("halves", seed))
    return sorted(choosing), [index for index in clusters if index not in choosing]


def split(samples: Sequence[Sample], seed: int) -> tuple[list[Sample], list[Sample]]:
    """The samples of the same two halves. No image or clip is in both."""
    clusters = list(dict.fromkeys(sample.cluster for sample in samples))
    choosing = {clusters[index] for index in halves(len(clusters), seed)[0]}
    return (
        [sample for sample in samples if sample.cluster in choosing],
        [sample for sample in samples if sample.cluster not in choosing],
    )


def objection(
    declarations: Declarations, values: Values, baseline: Values | None, max_coverage_loss: float
) -> str | None:
    """Why a setting may not win, whatever its score."""
    if faults := find_faults(declarations, values, baseline):
        return ", ".join(faults)
    if not any(metric.name in values for metric in declarations.headline):
        return "not scored"
    if broken := broken_guards(declarations, values, baseline or {}, max_coverage_loss):
        return f"{'raises' if broken[0].better == 'lower' else 'loses'} {broken[0].label}"
    return None


def merit(declarations: Declarations, values: Values) -> tuple[float, ...]:
    """The deciding metric, then the guards that break its ties, signed so that more is better."""
    # A few of the media may hold nothing for some metric to count.
    headline = [metric for metric in declarations.headline if metric.name in values]
    counted = headline[:1] + [metric for metric in headline[1:] if metric.guard == "strict"]
    return tuple(metric.merit(values[metric.name]) for metric in counted) or (0.0,)


def rank(
    declarations: Declarations,
    candidates: Sequence[Values],
    baseline: Values | None,
    max_coverage_loss: float,
    degenerate: dict[int, str] | None = None,
) -> Ranking:
    """The best must beat the baseline outright. Among equals, the earlier candidate wins.

    `degenerate` holds the faults that candidates showed on other media; those rank last.
    """
    last = degenerate or {}
    barred = {
        index: reason
        for index, metrics in enumerate(candidates)
        if (reason := objection(declarations, metrics, baseline, max_coverage_loss))
    } | last
    merits = [merit(declarations, metrics) for metrics in candidates]
    by_merit = sorted(range(len(candidates)), key=merits.__getitem__, reverse=True)
    order = sorted(by_merit, key=lambda index: (index in last, index in barred))
    to_beat = merit(declarations, baseline) if baseline else (float("inf"),)
    winners = (index for index in order if index not in barred and merits[index] > to_beat)
    return Ranking(order, barred, next(winners, None))
