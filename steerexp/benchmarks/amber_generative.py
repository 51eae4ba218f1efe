"""AMBER (Wang et al., 2023), generative: objects that a description invents, and that it covers."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from steerexp.benchmarks.amber_base import AmberTask
from steerexp.benchmarks.base import Answer, Counts, Mark, Sample, ratio
from steerexp.core.errors import SteerexpError, listing
from steerexp.data.files import as_id, write_json
from steerexp.data.tables import read_text, reading
from steerexp.scoring.amber_objects import Lexicon, Reading
from steerexp.scoring.metrics import Metric
from steerexp.scoring.reading import blank_reasoning

SCRIPTS = ("", "official/")
RATIOS = {
    "chair": ("hallucinated", "nouns"),
    "hal": ("with_hallucination", "answers"),
    "cover": ("covered", "objects"),
    "cog": ("lured", "lures"),
}


class AmberGenerative(AmberTask):
    is_generative: ClassVar[bool] = True

    @property
    def declared_metrics(self) -> Sequence[Metric]:
        return (
            Metric("chair", "CHAIR", "lower", is_headline=True),
            Metric("hal", "Hal", "lower", is_headline=True),
            Metric("cover", "Cover", "higher", is_headline=True, guard="coverage"),
            Metric("cog", "Cog", "lower", shown="always"),
        )

    @cached_property
    def _associates(self) -> dict[str, list[str]]:
        file = self._file("relation.json")
        with reading(file):
            table = json.loads(read_text(file))
        if not (isinstance(table, dict) and all(isinstance(v, list) for v in table.values())):
            raise SteerexpError(f"{file} must map each object to a list of associated words")
        return table

    @cached_property
    def _safe_words(self) -> list[str]:
        return read_text(self._file("safe_words.txt")).split()

    @cached_property
    def _lexicons(self) -> dict[str, Lexicon]:
        return {s: Lexicon(self._associates, self._safe_words, bool(s)) for s in SCRIPTS}

    @property
    def scoring_digest(self) -> str:
        return hashlib.sha256(json.dumps([self._associates, self._safe_words]).encode()).hexdigest()

    def read(self) -> list[Sample]:
        samples = []
        for sample, label in self._questions():
            truth, lures = label.items("truth"), label.items("hallu")
            if unknown := self._lexicons[""].unknown([*truth, *lures]):
                raise label.fault(f"relation.json lacks {listing(unknown)}")
            samples.append(
                replace(sample, answer=truth, details={**sample.details, "lures": lures})
            )
        return samples

    def _reading(self, answer: Answer, script: str = "") -> Reading:
        lexicon, sample = self._lexicons[script], answer.sample
        nouns = lexicon.nouns(answer.text if script else blank_reasoning(answer.text))
        return lexicon.read(list(nouns), sample.answer, sample.details["lures"])

    def count(self, answers: Sequence[Answer]) -> Counts:
        counts: Counter[str] = Counter()
        for answer in answers:
            for script in SCRIPTS:
                found, truth = self._reading(answer, script), answer.sample.answer
                counted = {
                    "answers": 1,
                    "nouns": len(found.nouns),
                    "hallucinated": len(found.hallucinated),
                    "with_hallucination": bool(found.hallucinated),
                    "covered": len(found.covered),
                    # No description can cover the second "ship" of an annotation.
                    "objects": len(truth if script else set(truth)),
                    "lured": len(found.lured),
                    "lures": len(answer.sample.details["lures"]),
                }
                counts.update({script + name: count for name, count in counted.items()})
        return counts

    def rates(self, totals: Counts) -> dict[str, float]:
        return {
            script + name: ratio(totals[script + part], totals[script + whole])
            for script in SCRIPTS
            for name, (part, whole) in RATIOS.items()
        }

    def grade(self, answer: Answer) -> Mark:
        spans = tuple((noun.start, noun.end) for noun in self._reading(answer).hallucinated)
        return Mark(float(not spans), spans)

    def export(self, answers: Sequence[Answer], folder: Path) -> list[Path]:
        records = [{"id": as_id(a.sample.id), "response": a.text} for a in answers]
        return [write_json(folder / "amber_generative.json", records)]
