"""CHAIR (Rohrbach et al., 2018): how many of the objects in a description are not there?"""

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from steerexp.benchmarks.base import Answer, Counts, Mark, Sample, join_copies, ratio
from steerexp.benchmarks.conventions import Conventions
from steerexp.benchmarks.labelled import LabelledBenchmark
from steerexp.core.errors import SteerexpError, listing
from steerexp.core.settings import UserPath
from steerexp.data.files import as_id, write_lines
from steerexp.data.label_files import label_file
from steerexp.data.tables import read_table
from steerexp.data.vocabularies import Mention, Vocabulary, plain
from steerexp.scoring.cuts import Cuts, Ratio, count_within
from steerexp.scoring.metrics import Metric
from steerexp.scoring.reading import blank_reasoning
from steerexp.scoring.standard_metrics import CHAIR_I, CHAIR_S, RECALL

# The usual Python 3 port loses these to its singulariser, or to slips in the synonym table.
OFFICIALLY_MISSED = {"bus", "minibus", "airbus", "ties"} | {
    f"{word}{plural}" for word in ("motor bike", "cheesecake", "iphone") for plural in ("", "s")
}
CURVE_STEPS = 40


class Chair(LabelledBenchmark):
    prompt: str
    ids: UserPath | None = None

    @property
    def declared_metrics(self) -> Sequence[Metric]:
        return CHAIR_I.as_headline(), CHAIR_S.as_headline(), RECALL.as_headline()

    @property
    def scoring_digest(self) -> str:
        return self.labelled.vocabulary.digest

    @property
    def conventions(self) -> Conventions:
        advice = "to score just the photos that it describes, set benchmark.ids to it"
        return Conventions(id_columns=("image_id",), response_columns=("caption",), advice=advice)

    def read(self) -> list[Sample]:
        prompt = self.prompt.replace("{modality}", self.modality)
        return [
            Sample(self.labelled.ids[medium], (medium,), prompt, sorted(objects))
            for medium, objects in self.labelled.objects.items()
        ]

    def samples(self, seed: int | None = None) -> list[Sample]:
        if not self.ids:
            return super().samples(seed)
        wanted = dict.fromkeys(
            row.text("id|image_id") for row in read_table(self.ids, "id|image_id")
        )
        samples = {sample.id: sample for sample in self.read()}
        if unknown := [id_ for id_ in wanted if id_ not in samples]:
            raise SteerexpError(f"{self.ids} names images that have no labels: {listing(unknown)}")
        return join_copies([samples[id_] for id_ in wanted])

    def _mentions(self, text: str, sample: Sample) -> list[Mention]:
        return _find_mentions(self.labelled.vocabulary, text, tuple(sample.answer))

    def count(self, answers: Sequence[Answer]) -> Counts:
        counts: Counter[str] = Counter()
        for answer in answers:
            truth = set(answer.sample.answer)
            mentions = self._mentions(blank_reasoning(answer.text), answer.sample)
            seen = [
                mention
                for mention in self._mentions(answer.text, answer.sample)
                if plain(answer.text[mention.start : mention.end]) not in OFFICIALLY_MISSED
            ]
            counts["objects"] += len(truth)
            for script, found in (("", mentions), ("official/", seen)):
                false = sum(mention.name not in truth for mention in found)
                counts[f"{script}mentions"] += len(found)
                counts[f"{script}false_mentions"] += false
                counts[f"{script}false_captions"] += false > 0
                counts[f"{script}recalled"] += len(truth & {mention.name for mention in found})
        return counts

    def rates(self, totals: Counts) -> dict[str, float]:
        return {
            script + name: ratio(totals[script + part], totals[whole])
            for script in ("", "official/")
            for name, part, whole in (
                ("chair_s", "false_captions", "scored"),
                ("chair_i", "false_mentions", f"{script}mentions"),
                ("recall", "recalled", "objects"),
            )
        }

    def grade(self, answer: Answer) -> Mark:
        mentions = self._mentions(blank_reasoning(answer.text), answer.sample)
        false = tuple((m.start, m.end) for m in mentions if m.name not in answer.sample.answer)
        return Mark(float(not false), false)

    def length_counts(self, answers: Sequence[Answer]) -> Cuts:
        """ASD Figure 3."""
        captions = [blank_reasoning(answer.text) for answer in answers]
        longest = max(len(caption.split()) for caption in captions)
        words = np.unique(np.linspace(1, max(longest, 1), CURVE_STEPS).round())
        every, false, first_true = [], [], []  # in each caption, the words at which mentions end
        for answer, caption in zip(answers, captions, strict=True):
            starts = [word.start() for word in re.finditer(r"\S+", caption)]
            mentions = [
                (mention.name, bisect_left(starts, mention.end))
                for mention in self._mentions(caption, answer.sample)
            ]
            right = [(name, end) for name, end in mentions if name in answer.sample.answer]
            every.append([end for _, end in mentions])
            false.append([end for name, end in mentions if name not in answer.sample.answer])
            first_true.append(list(dict(reversed(right)).values()))

        num_false = count_within(false, words)
        num_objects = np.array([[len(answer.sample.answer)] for answer in answers])
        ratios = {
            "chair_s": Ratio(np.minimum(num_false, 1), np.ones_like(num_objects)),
            "chair_i": Ratio(num_false, count_within(every, words)),
            "recall": Ratio(count_within(first_true, words), num_objects),
        }
        return Cuts(words, ratios)

    def notes(self) -> dict[str, str]:
        return {"vocabulary": self.labelled.vocabulary.origin}

    def export(self, answers: Sequence[Answer], folder: Path) -> list[Path]:
        if label_file(self.root, self.path):  # the authors' script knows only COCO's images
            return []
        records = ({"image_id": as_id(a.sample.id), "caption": a.text} for a in answers)
        return [write_lines(folder / "chair_captions.jsonl", map(json.dumps, records))]


@lru_cache(maxsize=4096)  # each caption is read for the metrics, the curve and the gallery
def _find_mentions(vocabulary: Vocabulary, text: str, truth: tuple[str, ...]) -> list[Mention]:
    return vocabulary.mentions(text, truth)
