"""HallusionBench (Guan et al., 2024): yes/no questions on figures and on edited copies of them."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import ClassVar

from steerexp.benchmarks.base import Answer, Counts, Prompt, Sample, ratio
from steerexp.benchmarks.conventions import Conventions
from steerexp.benchmarks.hub import Published
from steerexp.benchmarks.judge import Judged
from steerexp.benchmarks.yes_no import YesNo, reading
from steerexp.core.groups import grouped
from steerexp.data.files import MediaFolder, folder_with
from steerexp.data.tables import Row, slug
from steerexp.media import Media, Modality
from steerexp.scoring.metrics import Metric
from steerexp.scoring.reading import without_reasoning

PLACE = ("category", "subcategory", "set_id", "figure_id", "question_id")
IMAGE = "image|filename"
COLUMNS = (*PLACE, "question", "gt_answer", "gt_answer_details", IMAGE)
TRUTHS = {"1": "yes", "0": "no"}
GROUPS = ("pair", "figure")  # one question on every figure of a set; every question on one figure
INSTRUCTIONS = """\
Below are a question about a figure, the true answer, and a model's answer. Reply with one word: \
"correct" if the model agrees with the true answer, "incorrect" if it contradicts it, or "unclear" \
if it takes no side."""


class HallusionBench(Published, YesNo, Judged):
    """Our figures read a yes or a no. The official ones are a judge's, and need one to be named."""

    modality: ClassVar[Modality] = "image"

    prompt: Prompt

    @property
    def declared_metrics(self) -> Sequence[Metric]:
        return (
            *super().declared_metrics,
            *(Metric(f"{group}_accuracy", better="higher", shown="always") for group in GROUPS),
        )

    @property
    def conventions(self) -> Conventions:
        return Conventions(own_rows=_with_ids)

    def read(self) -> list[Sample]:
        rows, images = self.table(COLUMNS, ["HallusionBench.json"])
        rows = [row for row in rows if _has_image(row)]
        if rows and "image" not in rows[0]:
            folders = [images.folder / "hallusion_bench", images.folder]
            images = MediaFolder("image", folder_with(rows[0].text("filename"), folders))
        samples = []
        for same_set in grouped(rows, lambda row: _place(row, *PLACE[:3])).values():
            anchor = images[same_set[0].text(IMAGE)]
            samples += [self._sample(row, images[row.text(IMAGE)], anchor) for row in same_set]
        return samples

    def _sample(self, row: Row, media: Media, anchor: Media) -> Sample:
        if (label := row.text("gt_answer")) not in TRUTHS:
            raise row.fault(f"gt_answer is {label!r}, not 1 for yes or 0 for no")
        category = slug(row.text("category"))
        return Sample(
            id=_place(row, *PLACE),
            media=media,
            prompt=self.prompt.replace("{question}", row.text("question")),
            answer=TRUTHS[label],
            details={
                "question": row.text("question"),
                "reference": row.verbatim("gt_answer_details"),
                "pair": _place(row, *PLACE[:3], "question_id"),
                "figure": _place(row, *PLACE[:4]),
            },
            subsets=(category, f"{category}_{slug(row.text('subcategory'))}"),
            anchor=anchor,
        )

    def count(self, answers: Sequence[Answer]) -> Counts:
        counts = Counter(super().count(answers))
        counts.update(_count_groups(answers, [reading(a) == a.sample.answer for a in answers]))
        if self.judge.model:
            verdicts = [self._verdict_on(answer) for answer in answers]
            rights = [bool(verdict["score"]) if verdict else None for verdict in verdicts]
            counts.update(Judged.count(self, answers))
            counts.update(_count_groups(answers, rights, "official/"))
        return counts

    def rates(self, totals: Counts) -> dict[str, float]:
        return super().rates(totals) | _group_rates(totals) | Judged.rates(self, totals)

    def judged_rates(self, totals: Counts) -> dict[str, float]:
        accuracy = ratio(totals["score"], totals["judged"])
        return {"official/accuracy": accuracy} | _group_rates(totals, "official/")

    def request(self, answer: Answer) -> str:
        details = answer.sample.details
        return (
            f"{(self.official_prompt or INSTRUCTIONS).strip()} \n\n Question:{details['question']}"
            f"\nReference answer: {details['reference']}"
            f"\nPrediction answer:{without_reasoning(answer.text)}\nOutput:"
        )

    def verdict(self, reply: str) -> Counts | None:
        found = set(re.findall(r"\b(?:correct|incorrect|unclear)\b", reply.lower()))
        return {"score": float(found == {"correct"})} if found else None

    def notes(self) -> dict[str, str]:
        notes = super().notes() | {"questions_asked": "only those that have an image"}
        return notes | (Judged.notes(self) if self.judge.model else {})


def _place(row: Row, *columns: str) -> str:
    return "/".join(row.text(column) for column in columns)


def _has_image(row: Row) -> bool:
    return (row.text("category"), row.text("figure_id")) != ("VS", "0")


def _with_ids(rows: list[Row]) -> list[Row]:
    """Other programs save the question's own columns, in which no one column is an id."""
    if not all(column in rows[0] for column in PLACE):
        return rows
    return [
        Row(row.cells | {"id": _place(row, *PLACE)}, row.origin, row.number)
        for row in rows
        if _has_image(row)
    ]


def _count_groups(
    answers: Sequence[Answer], rights: Sequence[bool | None], script: str = ""
) -> Counter[str]:
    """A group is right if all its answers are. One that lacks a verdict is left out."""
    counts: Counter[str] = Counter()
    for group in GROUPS:
        marks: dict[str, list[bool | None]] = {}
        for answer, right in zip(answers, rights, strict=True):
            marks.setdefault(answer.sample.details[group], []).append(right)
        whole = [found for found in marks.values() if None not in found]
        counts[f"{script}{group}s"] = len(whole)
        counts[f"{script}right_{group}s"] = sum(map(all, whole))
    return counts


def _group_rates(totals: Counts, script: str = "") -> dict[str, float]:
    return {
        f"{script}{group}_accuracy": ratio(
            totals[f"{script}right_{group}s"], totals[f"{script}{group}s"]
        )
        for group in GROUPS
    }
