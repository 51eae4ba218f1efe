"""AuHallQA (Kuan et al., 2024 and 2025): yes/no questions on the sounds in a clip."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from steerexp.benchmarks.base import Answer, Counts, Prompt, Sample, ratio
from steerexp.benchmarks.conventions import Conventions, id_within_part
from steerexp.benchmarks.yes_no import YesNo, cells, confusion, f1, no_rates, reading, truth
from steerexp.core.errors import SteerexpError, listing
from steerexp.core.groups import grouped
from steerexp.core.spreadsheets import write_csv
from steerexp.data.files import MediaFolder
from steerexp.data.hub import read_hub
from steerexp.data.tables import Row, read_table
from steerexp.media import Modality

# The authors' rule: the first of these substrings that occurs decides.
OFFICIAL_CUES = {
    "Yes": "yes",
    "yes": "yes",
    "No": "no",
    "there is no": "no",
    "does not contain": "no",
    "doesn't contain": "no",
    "contain": "yes",
    "not": "no",
    "unable": "no",
    "can't": "no",
}
OUTCOMES = {True: "correct", False: "incorrect"}


class AuHallQA(YesNo):
    """The 2024 sets. Their questions are on the Hub, but not their AudioCaps clips."""

    modality: ClassVar[Modality] = "audio"
    columns: ClassVar[tuple[str, ...]] = ("entry_id", "audio_index", "prompt_text", "label")
    suffix: ClassVar[str] = ".wav"

    kinds: Annotated[tuple[str, ...], Field(min_length=1)]
    hub: dict[str, str]
    split: str
    prompt: Prompt

    @model_validator(mode="after")
    def _kinds_are_known(self) -> Self:
        if unknown := [kind for kind in self.kinds if kind not in self.hub]:
            raise SteerexpError(
                f"benchmark.kinds: {listing(unknown)} is not in {listing(self.hub)}"
            )
        return self

    @property
    def conventions(self) -> Conventions:
        return Conventions(
            id_columns=("entry_id",),
            question_columns=("prompt_text", "query"),
            media_columns=("audio_index",),
            numberings=(id_within_part,),
            parts=self.hub,
            advice="give a folder with a file for each of benchmark.kinds, or set those it answers",
        )

    def read(self) -> list[Sample]:
        folder = self.root or (self.path.parent if self.path else self.cache_dir / self.name)
        clips = MediaFolder("audio", folder)
        id_, clip, question, label = self.columns
        return [
            Sample(
                id=f"{kind}/{row.text(id_)}",
                media=clips[row.text(clip) + self.suffix],
                prompt=self.prompt.replace("{question}", row.text(question)),
                answer=truth(row, label),
                details={"question": row.text(question)},
                subsets=(kind,),
            )
            for kind, row in self._rows()
        ]

    def _rows(self) -> Iterator[tuple[str, Row]]:
        if self.path:
            stem = self.path.stem.lower()
            named = next((kind for kind in self.hub if kind in stem), stem)
            for row in read_table(self.path, *self.columns):
                sampling = row.optional("sampling").lower()
                yield (sampling if named not in self.hub and sampling in self.hub else named), row
            return
        for kind in self.kinds:
            for row in read_hub(self.hub[kind], self.split, self.columns, self.cache_dir):
                yield kind, row

    def count(self, answers: Sequence[Answer]) -> Counts:
        official = (official_reading(answer.text) for answer in answers)
        return {**super().count(answers), **confusion(answers, official, "official/")}

    def rates(self, totals: Counts) -> dict[str, float]:
        ours = no_rates(totals)
        official = self._official_rates(totals).items()
        return super().rates(totals) | ours | {f"official/{k}": round(v, 4) for k, v in official}

    def _official_rates(self, totals: Counts) -> dict[str, float]:
        """The positive class is "no", and F1 comes from the rounded precision and recall."""
        hits = totals["official/no>no"]
        precision, recall = (round(ratio(hits, whole), 4) for whole in self._denominators(totals))
        return {
            "accuracy": ratio(hits + totals["official/yes>yes"], totals["scored"]),
            "precision": precision,
            "recall": recall,
            "f1": f1(precision, recall),
            "yes_rate": ratio(cells(totals, "official/", said="yes"), totals["scored"]),
        }

    def _denominators(self, totals: Counts) -> tuple[float, float]:
        """Of the official precision and recall: an unparsed answer counts against both."""
        said_yes = cells(totals, "official/", said="yes")
        return totals["scored"] - said_yes, cells(totals, "official/", gold="no")

    def export(self, answers: Sequence[Answer], folder: Path) -> list[Path]:
        def record(answer: Answer) -> list[str]:
            sample = answer.sample
            clip = Path(str(sample.media[0])).stem
            return [sample.id.partition("/")[2], clip, sample.answer.capitalize(), answer.text]

        header = ["entry_id", "audio_index", "label", "response"]
        return [
            write_csv(folder / f"auhallqa_{kind}.csv", [header, *map(record, group)])
            for kind, group in grouped(answers, lambda answer: answer.sample.subsets[0]).items()
        ]


class AuHallQA2025(AuHallQA):
    """The 2025 sets, in which each "yes" row is followed by its "no" counterpart."""

    columns: ClassVar[tuple[str, ...]] = ("entry_id", "audio", "query", "ground_truth")
    suffix: ClassVar[str] = ""

    def read(self) -> list[Sample]:
        samples = []
        for rows in grouped(super().read(), lambda sample: sample.subsets).values():
            for start in range(0, len(rows), 2):
                first, *_ = pair = rows[start : start + 2]
                if [sample.answer for sample in pair] != ["yes", "no"]:
                    raise SteerexpError(
                        f"{self.path or self.name} must alternate Yes and No rows, which are "
                        f"scored in pairs; the pair at {first.id} does not"
                    )
                samples += [
                    replace(s, details={**s.details, "pair": first.id}, anchor=first.media)
                    for s in pair
                ]
        return samples

    def count(self, answers: Sequence[Answer]) -> Counts:
        counts = Counter(super().count(answers))
        for pair in grouped(answers, lambda answer: answer.sample.details["pair"]).values():
            counts["pairs"] += 1
            counts["right_pairs"] += all(reading(a) == a.sample.answer for a in pair)
            said = {answer.sample.answer: official_reading(answer.text) for answer in pair}
            if said.get("yes") and said.get("no"):
                counts[f"{OUTCOMES[said['yes'] == 'yes']}_{OUTCOMES[said['no'] == 'no']}"] += 1
        return counts

    def rates(self, totals: Counts) -> dict[str, float]:
        pair_accuracy = ratio(totals["right_pairs"], totals["pairs"])
        return super().rates(totals) | {"pair_accuracy": pair_accuracy}

    def _official_rates(self, totals: Counts) -> dict[str, float]:
        outcomes = [f"{yes}_{no}" for yes in OUTCOMES.values() for no in OUTCOMES.values()]
        parsed_pairs = sum(totals[outcome] for outcome in outcomes)
        parsed = totals["scored"] - cells(totals, "official/", said=None)
        return (
            super()._official_rates(totals)
            | {"instruction_follow_rate": ratio(parsed, totals["scored"])}
            | {outcome: ratio(totals[outcome], parsed_pairs) for outcome in outcomes}
        )

    def _denominators(self, totals: Counts) -> tuple[float, float]:
        """An unparsed answer leaves both."""
        said_no = cells(totals, "official/", said="no")
        return said_no, totals["official/no>no"] + totals["official/no>yes"]


def official_reading(response: str) -> str | None:
    return next((said for cue, said in OFFICIAL_CUES.items() if cue in response), None)
