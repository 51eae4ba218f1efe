"""Scoring shared by every benchmark of yes/no questions."""

from collections import Counter
from collections.abc import Iterable, Sequence

from steerexp.benchmarks.base import Answer, Benchmark, Counts, Mark, ratio
from steerexp.data.tables import Row
from steerexp.scoring.metrics import Metric
from steerexp.scoring.reading import as_truth
from steerexp.scoring.standard_metrics import (
    ACCURACY,
    F1,
    FALSE_YES_RATE,
    PRECISION,
    RECALL,
    UNPARSED_RATE,
    YES_RATE,
)
from steerexp.scoring.yes_or_no import read_yes_no

YES_NO_METRICS = (
    ACCURACY.as_headline(),
    F1.as_headline(),
    PRECISION,
    RECALL,
    YES_RATE,
    UNPARSED_RATE,
)
READINGS = ("yes", "no", None)
PARSER = "yes_no: the conclusion, else the first yes or no; unparsed counts as the wrong answer"


class YesNo(Benchmark):
    @property
    def declared_metrics(self) -> Sequence[Metric]:
        return YES_NO_METRICS

    def count(self, answers: Sequence[Answer]) -> Counts:
        return confusion(answers, map(reading, answers))

    def rates(self, totals: Counts) -> dict[str, float]:
        return confusion_rates(totals)

    def grade(self, answer: Answer) -> Mark:
        return Mark(float(reading(answer) == answer.sample.answer))

    def notes(self) -> dict[str, str]:
        return {"parser": PARSER, "positive_class": "yes"}


def reading(answer: Answer) -> str | None:
    return read_yes_no(answer.text, answer.sample.prompt)


def truth(row: Row, column: str) -> str:
    if label := as_truth(row.text(column)):
        return label
    raise row.fault(f"the label {row.text(column)!r} is neither yes nor no")


def confusion(
    answers: Sequence[Answer], readings: Iterable[str | None], prefix: str = ""
) -> Counter[str]:
    """Counts under keys `<prefix><truth>><reading>`."""
    pairs = zip(answers, readings, strict=True)
    return Counter(f"{prefix}{answer.sample.answer}>{said}" for answer, said in pairs)


def cells(totals: Counts, prefix: str = "", gold: str = "", said: str | None = "") -> float:
    """Sum the confusion counts with this truth and this reading; "" stands for any."""
    return sum(
        totals[f"{prefix}{row}>{column}"]
        for row in ([gold] if gold else ["yes", "no"])
        for column in (READINGS if said == "" else [said])
    )


def confusion_rates(totals: Counts, prefix: str = "", positive: str = "yes") -> dict[str, float]:
    """An unparsed answer counts as the wrong one, so that it can never raise a metric."""
    scored, hits = totals["scored"], cells(totals, prefix, positive, positive)
    negative = "no" if positive == "yes" else "yes"
    false_alarms = cells(totals, prefix, negative, positive) + cells(totals, prefix, negative, None)
    precision = ratio(hits, hits + false_alarms)
    recall = ratio(hits, cells(totals, prefix, gold=positive))
    rates = {
        "accuracy": ratio(totals[f"{prefix}yes>yes"] + totals[f"{prefix}no>no"], scored),
        "precision": precision,
        "recall": recall,
        "f1": f1(precision, recall),
        "yes_rate": ratio(cells(totals, prefix, said="yes"), scored),
        "unparsed_rate": ratio(cells(totals, prefix, said=None), scored),
    }
    # Undefined without a question whose truth is no. No official script reports it.
    if not prefix and (negative_count := cells(totals, gold="no")):
        rates[FALSE_YES_RATE.name] = totals["no>yes"] / negative_count
    return {prefix + name: value for name, value in rates.items()}


def no_rates(totals: Counts) -> dict[str, float]:
    """With "no" as the positive class, as some benchmarks' authors have it."""
    rates = confusion_rates(totals, positive="no")
    return {f"no_{name}": rates[name] for name in ("precision", "recall", "f1")}


def f1(precision: float, recall: float) -> float:
    return ratio(2 * precision * recall, precision + recall)
