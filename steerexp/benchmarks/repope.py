"""RePOPE (Neuhaus and Hein, 2025): POPE's COCO questions, with corrected labels."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args

from steerexp.benchmarks.base import Counts, Sample, ratio
from steerexp.benchmarks.conventions import Conventions
from steerexp.benchmarks.pope import COLUMNS, Kind, Pope
from steerexp.benchmarks.yes_no import cells, confusion_rates, truth
from steerexp.core.errors import SteerexpError, listing
from steerexp.core.settings import UserPath
from steerexp.data.downloads import Annotations
from steerexp.data.tables import Row, read_table

ANNOTATIONS = Annotations(
    "RePOPE",
    "https://raw.githubusercontent.com/YanNeu/RePOPE/"
    "127ad0fa5a2b46d32fc8718e7126727dcc61a117/annotations",
    {
        "coco_repope_random.json": (
            "f464fcaf60b24ce2f280cf33f122e000dbdd35c8e88f77c4141c9c2cba864611"
        ),
        "coco_repope_popular.json": (
            "57832b055bae5fd6176278a4f104c98ddd84811f7d26dfcb93d481f6c9da09a5"
        ),
        "coco_repope_adversarial.json": (
            "8c346dbb060bf422ff92e769fa68e5ab3e8a777cb28a26e973387441e05c9ccf"
        ),
    },
)

Question = tuple[str, str, str]  # its kind, its photo and its words


class RePope(Pope):
    """The samples are POPE's, so that ids, draws and stored responses carry over from it.

    A question that RePOPE dropped as ambiguous has no answer, and so is not scored.
    """

    source: Literal["coco"] = "coco"
    annotations: UserPath | None = None
    ask_dropped: bool

    @property
    def conventions(self) -> Conventions:
        pope = super().conventions
        advice = f"{pope.advice}; for RePOPE's questions alone, set benchmark.ask_dropped=false"
        return replace(pope, own_rows=_unnested, advice=advice)

    def _layouts(self, kind: str) -> list[str]:
        own = f"coco_repope_{kind}.json"
        pope = super()._layouts(kind)
        return [*pope, f"annotations/coco_pope_{kind}.json", f"annotations/{own}", own]

    @cached_property
    def _questions(self) -> list[Sample]:
        if self.path and not any(kind in self.path.stem for kind in get_args(Kind)):
            raise SteerexpError(
                f"RePOPE's labels go by kind, so the name of {self.path} must hold one of "
                f"{listing(get_args(Kind))}"
            )
        return super().read()

    @cached_property
    def _labels(self) -> dict[Question, str]:
        near = [self.root / "annotations", self.root] if self.root else []
        near += [self.path.parent] if self.path else []
        labels = {}
        for kind in dict.fromkeys(sample.subsets[0] for sample in self._questions):
            name = f"coco_repope_{kind}.json"
            file = ANNOTATIONS.file(name, self.annotations, near, self.cache_dir)
            for row in read_table(file, *COLUMNS):
                question = _question(kind, row.text("image"), row.text("text|question"))
                labels[question] = truth(row, "label|answer")
        return labels

    def read(self) -> list[Sample]:
        samples = [replace(s, answer=self._labels.get(_asked(s))) for s in self._questions]
        if not (kept := [sample for sample in samples if sample.answer]):
            raise SteerexpError(
                f"RePOPE labels none of the questions of {self.path or self.root or self.hub}; "
                "it covers POPE's own questions on COCO val2014"
            )
        return samples if self.ask_dropped else kept

    def _official_reading(self, response: str) -> str | None:
        return next((word for word in ("yes", "no") if word in response.lower()), None)

    def _official_rates(self, totals: Counts) -> dict[str, float]:
        """The authors' script leaves out the responses that it cannot read."""
        unparsed = cells(totals, "official/", said=None)
        parsed = defaultdict(float, totals)
        parsed["official/yes>None"] = parsed["official/no>None"] = 0
        parsed["scored"] -= unparsed
        unparsed_rate = ratio(unparsed, totals["scored"])
        return confusion_rates(parsed, "official/") | {"official/unparsed_rate": unparsed_rate}

    def notes(self) -> dict[str, str]:
        notes = super().notes()
        if lacking := self._labels.keys() - map(_asked, self._questions):
            notes["edition"] = (
                f"this edition of POPE lacks {len(lacking)} of RePOPE's {len(self._labels)} "
                "questions"
            )
        return notes


def _asked(sample: Sample) -> Question:
    image = sample.details["image"] or str(sample.media[0])
    return _question(sample.subsets[0], image, sample.details["question"])


def _question(kind: str, image: str, text: str) -> Question:
    """POPE's edition of 2023 has other ids, and misspells "image" in some questions."""
    return kind, Path(image).stem, text.replace(" imange", " image")


def _unnested(rows: list[Row]) -> list[Row]:
    """The authors' script saves {kind: {id: record}}, which reads as one row for each kind."""
    if not all(row.cells.get("id") in get_args(Kind) for row in rows):
        return rows
    return [
        Row(record | {"category": row["id"]}, row.origin, number)
        for row in rows
        for number, record in enumerate(row.cells.values())
        if isinstance(record, dict)
    ]
