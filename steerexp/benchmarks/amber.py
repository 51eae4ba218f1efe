"""AMBER (Wang et al., 2023), discriminative: yes or no on existence, attributes and relations."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from steerexp.benchmarks.amber_base import AmberTask
from steerexp.benchmarks.base import Answer, Counts, Sample, ratio
from steerexp.benchmarks.yes_no import YesNo, cells, confusion, f1, no_rates, reading, truth
from steerexp.core.errors import listing
from steerexp.data.files import as_id, write_json
from steerexp.scoring.metrics import Metric
from steerexp.scoring.standard_metrics import ACCURACY, F1

SUBSETS = {
    "discriminative-hallucination": ("existence",),
    "discriminative-attribute-state": ("attribute", "state"),
    "discriminative-attribute-number": ("attribute", "number"),
    "discriminative-attribute-action": ("attribute", "action"),
    "discriminative-relation": ("relation",),
    "relation": ("relation",),
}
OFFICIAL_READINGS = {"Yes": "yes", "No": "no"}


class Amber(AmberTask, YesNo):
    is_generative: ClassVar[bool] = False

    @property
    def declared_metrics(self) -> Sequence[Metric]:
        """The F1 that the authors print has "no" as its positive class."""
        return (
            ACCURACY.as_headline(),
            Metric("no_f1", "F1 of no", "higher", is_headline=True),
            F1,
            *(metric for metric in super().declared_metrics if not metric.is_headline),
        )

    def read(self) -> list[Sample]:
        samples = []
        for sample, label in self._questions():
            if (kind := label.text("type")) not in SUBSETS:
                raise label.fault(f"the type {kind!r} is none of {listing(SUBSETS, 6)}")
            samples.append(replace(sample, answer=truth(label, "truth"), subsets=SUBSETS[kind]))
        return samples

    def count(self, answers: Sequence[Answer]) -> Counts:
        official = (OFFICIAL_READINGS.get(answer.text) for answer in answers)
        return {**super().count(answers), **confusion(answers, official, "official/")}

    def rates(self, totals: Counts) -> dict[str, float]:
        hits = totals["official/no>no"]
        precision = ratio(hits, cells(totals, "official/", said="no"))
        recall = ratio(hits, cells(totals, "official/", gold="no"))
        official = {
            "official/accuracy": ratio(hits + totals["official/yes>yes"], totals["scored"]),
            "official/precision": precision,
            "official/recall": recall,
            "official/f1": f1(precision, recall),
            "official/unparsed_rate": ratio(
                cells(totals, "official/", said=None), totals["scored"]
            ),
        }
        return super().rates(totals) | no_rates(totals) | official

    def export(self, answers: Sequence[Answer], folder: Path) -> list[Path]:
        """The authors ask for responses that are already reduced to "Yes" or "No"."""
        records = []
        for answer in answers:
            said = reading(answer)
            response = said.capitalize() if said else answer.text
            records.append({"id": as_id(answer.sample.id), "response": response})
        return [write_json(folder / "amber_discriminative.json", records)]
