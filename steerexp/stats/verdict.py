"""Did steering help? One word, and the reasons for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from math import inf
from typing import Literal

from steerexp.benchmarks import Benchmark
from steerexp.scoring.metrics import Declarations, Metric, Values
from steerexp.scoring.standard_metrics import FALSE_YES_RATE
from steerexp.stats.bootstrap import Difference, Scores
from steerexp.stats.wording import amount, change, joined

Word = Literal["helped", "harmed", "unclear", "degenerate"]

# The fewest changed media at which a sign test can reach 5%: 2 / 2**6.
MIN_CHANGED = 6


@dataclass(frozen=True)
class Verdict:
    word: Word
    faults: tuple[str, ...]  # the kinds of degenerate output
    differences: dict[str, Difference]  # of `get_compared_metrics`; empty without a baseline
    words: dict[str, Word]  # what each of those says on its own
    sentence: str


@dataclass(frozen=True)
class Evidence:
    """All that a verdict on sound output rests on."""

    declarations: Declarations
    values: Values
    baseline: Values
    differences: dict[str, Difference]  # of `get_compared_metrics`, the deciding one first
    num_changed: Mapping[str, int]
    media: str  # such as "96 images"

    @cached_property
    def words(self) -> dict[str, Word]:
        return {
            name: word_for(self.declarations[name], difference, self.num_changed[name])
            for name, difference in self.differences.items()
        }

    def went(self, *metrics: Metric) -> str:
        phrases = []
        for metric in metrics:
            before, after = (amount(metric, v[metric.name]) for v in (self.baseline, self.values))
            difference = self.differences.get(metric.name)
            by = f" ({change(metric, difference)})" if difference else ""
            phrases.append(f"{metric.label} went from {before} to {after}{by}")
        return joined(phrases)


def compare(ours: Scores, baseline: Scores | None) -> Verdict:
    evidence = _evidence(ours, baseline) if baseline else None
    differences, words = (evidence.differences, evidence.words) if evidence else ({}, {})
    before = baseline.metrics if baseline else None
    if faults := find_faults(ours.declarations, ours.metrics, before):
        sentence = (
            f"The output is degenerate, so its scores mean little: {joined([*faults.values()])}."
        )
        sentence += _describe_false_yes_rise(evidence) if evidence else ""
        return Verdict("degenerate", tuple(faults), differences, words, sentence)
    if not (evidence and differences):
        missing = "there is no baseline to compare with" if ours.headline else "nothing is scored"
        return Verdict("unclear", (), {}, {}, f"No verdict: {missing}.")

    word, sentence = weigh(evidence)
    return Verdict(word, (), differences, words, sentence)


def _evidence(ours: Scores, baseline: Scores) -> Evidence:
    differences = ours.minus(baseline)
    changed = {name: num_changed(ours, baseline, name) for name in differences}
    media = f"{len(ours.tallies)} {media_name(ours.benchmark)}"
    return Evidence(ours.declarations, ours.metrics, baseline.metrics, differences, changed, media)


def weigh(evidence: Evidence) -> tuple[Word, str]:
    """Return the verdict and its reasons, which name a clear rise in the false-yes rate."""
    word, sentence = _weigh_headline(evidence)
    return word, sentence + _describe_false_yes_rise(evidence)


def _describe_false_yes_rise(evidence: Evidence) -> str:
    """Return a sentence to append, or "" unless the false-yes rate clearly rose."""
    if evidence.words.get(FALSE_YES_RATE.name) != "harmed":
        return ""
    metric = evidence.declarations[FALSE_YES_RATE.name]
    return f" False yes answers clearly rose: the {evidence.went(metric)}."


def _weigh_headline(evidence: Evidence) -> tuple[Word, str]:
    """The first headline metric decides; where it is unclear, a clear loss in another harms.

    A clear loss in a strict guard always harms, and one beyond its tolerance rules out `helped`.
    """
    words, went = evidence.words, evidence.went
    compared = (evidence.declarations[name] for name in words)
    deciding, *others = (metric for metric in compared if metric.is_headline)
    losses = [metric for metric in others if words[metric.name] == "harmed"]
    if words[deciding.name] == "unclear" and losses:
        return "harmed", (
            f"Steering harmed: {went(losses[0])}, with no clear change in {deciding.label}."
        )
    if words[deciding.name] == "unclear":
        gains = (m for m in others if m.guard == "strict" and words[m.name] == "helped")
        deciding = next(gains, deciding)

    if words[deciding.name] == "unclear":
        sentence = f"No clear difference: {went(deciding)}."
        if (changed := evidence.num_changed[deciding.name]) < MIN_CHANGED:
            sentence += (
                f" It changed on {changed} of {evidence.media};"
                f" a verdict needs at least {MIN_CHANGED}."
            )
        return "unclear", sentence
    if words[deciding.name] == "harmed":
        return "harmed", f"Steering harmed: {went(deciding)}."
    if lost_guards := [metric for metric in losses if metric.guard == "strict"]:
        return "harmed", f"Steering harmed: {went(*lost_guards)}, although {went(deciding)}."
    if broken := broken_guards(evidence.declarations, evidence.values, evidence.baseline):
        return "unclear", f"No clear gain: {went(deciding)}, but {went(*broken)}."
    if losses:
        return "helped", f"Steering helped, at a cost: {went(deciding)}, but {went(*losses)}."
    return "helped", f"Steering helped: {went(deciding)}."


def broken_guards(
    declarations: Declarations, values: Values, baseline: Values, max_coverage_loss: float = inf
) -> list[Metric]:
    return [
        guard
        for guard in declarations.guards(values)
        if guard.name in baseline
        and guard.loses_too_much(values[guard.name] - baseline[guard.name], max_coverage_loss)
    ]


def media_name(benchmark: Benchmark) -> str:
    return "images" if benchmark.modality == "image" else "clips"


def word_for(metric: Metric, difference: Difference, num_changed: int) -> Word:
    """What one metric's change says by itself."""
    if difference.low <= 0 <= difference.high or num_changed < MIN_CHANGED:
        return "unclear"
    return "helped" if metric.merit(difference.low) > 0 else "harmed"


def num_changed(ours: Scores, baseline: Scores, name: str) -> int:
    """Counted up to `MIN_CHANGED`."""
    return len(list(islice(ours.changes(baseline, name), MIN_CHANGED)))


def find_faults(
    declarations: Declarations, values: Values, baseline: Values | None
) -> dict[str, str]:
    """Each kind of degenerate output that these values show, with its evidence in words."""
    before = baseline or {}

    def evidence(metric: Metric) -> str:
        ours = f"{metric.label} {amount(metric, values[metric.name])}"
        if metric.name not in before:
            return ours
        return f"{ours} against {amount(metric, before[metric.name])} unsteered"

    faults: dict[str, str] = {}
    # The shares of bad output come first: they are the cause of the other faults.
    for metric in sorted(declarations, key=lambda metric: metric.shown != "unless_zero"):
        if fault := metric.find_fault(values, before):
            faults.setdefault(fault, f"{fault} ({evidence(metric)})")
    return faults
