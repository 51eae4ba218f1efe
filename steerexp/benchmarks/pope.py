"""POPE (Li et al., 2023): is this object in the image?"""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated, ClassVar, Literal, get_args

from pydantic import Field

from steerexp.benchmarks.base import Answer, Counts, Prompt, Sample
from steerexp.benchmarks.conventions import Conventions, id_within_part
from steerexp.benchmarks.hub import Published
from steerexp.benchmarks.yes_no import YesNo, confusion, confusion_rates, truth
from steerexp.core.errors import SteerexpError
from steerexp.core.settings import UserPath
from steerexp.data.files import MediaFolder, find, folder_with
from steerexp.data.tables import Row, read_table
from steerexp.media import Modality

Kind = Literal["random", "popular", "adversarial"]
Kinds = Annotated[tuple[Kind, ...], Field(min_length=1)]
COLUMNS = ("question_id", "image", "text|question", "label|answer")
IMAGE_FOLDERS = ("val2014", "val2017", "images", "images/val2014", "coco/val2014", "gqa/images", "")
LLAVA_OFFSETS = {"adversarial": 0, "random": 10_000_000, "popular": 20_000_000}


class Pope(Published, YesNo):
    modality: ClassVar[Modality] = "image"

    source: Literal["coco", "aokvqa", "gqa"]
    kinds: Kinds
    images: UserPath | None = None
    prompt: Prompt

    @property
    def conventions(self) -> Conventions:
        return Conventions(
            question_columns=("text", "query"),
            media_columns=("image_id", "image_source"),
            numberings=(_llava_id, id_within_part),
            parts=get_args(Kind),
            advice="use the benchmark.kinds, limit and seed of the run that wrote it",
        )

    def read(self) -> list[Sample]:
        if self.path:
            kind = next((kind for kind in get_args(Kind) if kind in self.path.stem), self.path.stem)
            return self._read_file(self.path, kind)
        if self.root:
            files = {kind: find(self.root, *self._layouts(kind)) for kind in self.kinds}
            return [sample for kind in files for sample in self._read_file(files[kind], kind)]
        if self.source != "coco":
            raise SteerexpError(
                f"the Hub has only POPE's COCO questions; for {self.source}, set benchmark.root "
                "to a copy of github.com/RUCAIBox/POPE and benchmark.images to the images"
            )
        rows, images = self.from_hub(*COLUMNS, "category")
        samples = [self._sample(row, row.text("category"), images) for row in rows]
        return [sample for sample in samples if sample.subsets[0] in self.kinds]

    def _layouts(self, kind: str) -> list[str]:
        """The authors' repository, VCD's copy, and a folder of question files."""
        folders = [f"output/{self.source}/", f"output/seem/{self.source}/", f"{self.source}/"]
        return [f"{folder}{self.source}_pope*_{kind}.json" for folder in [*folders, "pope/", ""]]

    def _read_file(self, path: Path, kind: str) -> list[Sample]:
        rows = read_table(path, *COLUMNS)
        bases = [self.root] if self.root else [path.parent, path.parent.parent]
        folders = [self.images] if self.images else [b / f for b in bases for f in IMAGE_FOLDERS]
        images = MediaFolder("image", folder_with(rows[0].text("image"), folders))
        return [self._sample(row, kind, images) for row in rows]

    def _sample(self, row: Row, kind: str, images: MediaFolder) -> Sample:
        question = row.text("text|question")
        return Sample(
            id=f"{kind}/{row.text('question_id')}",
            media=images[row.text("image")],
            prompt=self.prompt.replace("{question}", question),
            answer=truth(row, "label|answer"),
            details={"question": question, "image": row.optional("image_source")},
            subsets=(kind,),
        )

    def count(self, answers: Sequence[Answer]) -> Counts:
        official = (self._official_reading(answer.text) for answer in answers)
        return {**super().count(answers), **confusion(answers, official, "official/")}

    def rates(self, totals: Counts) -> dict[str, float]:
        return super().rates(totals) | self._official_rates(totals)

    def _official_reading(self, response: str) -> str | None:
        return official_reading(response)

    def _official_rates(self, totals: Counts) -> dict[str, float]:
        official = confusion_rates(totals, "official/")
        del official["official/unparsed_rate"]  # it reads everything
        return official

    def metrics(self, totals: Counts) -> dict[str, float]:
        """Adds the mean F1 of the kinds, which is the single figure that papers print."""
        metrics = super().metrics(totals)
        if kinds := [kind for kind in get_args(Kind) if f"{kind}/f1" in metrics]:
            for script in ("", "official/"):
                metrics[f"{script}mean_f1"] = fmean(metrics[f"{script}{kind}/f1"] for kind in kinds)
        return metrics


def _llava_id(id_: str) -> str:
    """LLaVA puts the three kinds in one file, and tells them apart by the high digits."""
    kind, _, number = id_.partition("/")
    return str(LLAVA_OFFSETS.get(kind, 0) + int(number)) if number.isdecimal() else id_


def official_reading(response: str) -> str:
    """The authors' rule: whatever is not a no, even an empty response, is a yes."""
    pieces = response.partition(".")[0].replace(",", "").split(" ")
    return "yes" if {"No", "no", "not"}.isdisjoint(pieces) else "no"
