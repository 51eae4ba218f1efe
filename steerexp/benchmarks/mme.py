"""MME (Fu et al., 2023): a pair of yes/no questions on each image, in fourteen subtasks."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from steerexp.benchmarks.base import Answer, Counts, Prompt, Sample, ratio
from steerexp.benchmarks.conventions import Conventions
from steerexp.benchmarks.hub import Published
from steerexp.benchmarks.yes_no import YesNo, reading, truth
from steerexp.core.errors import SteerexpError, listing
from steerexp.core.groups import grouped
from steerexp.data.files import MediaFolder, write_lines
from steerexp.data.scanning import scan_files
from steerexp.data.tables import Row, read_fields, read_text, slug
from steerexp.media import Modality
from steerexp.scoring.metrics import Metric
from steerexp.scoring.standard_metrics import ACCURACY

PARTS = {
    "perception": "existence count position color posters celebrity scene landmark artwork OCR",
    "cognition": "commonsense_reasoning numerical_calculation text_translation code_reasoning",
}
SUBTASKS = {slug(name): name for names in PARTS.values() for name in names.split()}
INSTRUCTION = re.compile(r"\s*Please answer yes or no\.$")
ANSWER_FIELDS = ("image", "question", "answer", "response")  # of the authors' <subtask>.txt


class Mme(Published, YesNo):
    modality: ClassVar[Modality] = "image"

    prompt: Prompt

    @property
    def declared_metrics(self) -> Sequence[Metric]:
        return (
            Metric("score", better="higher", unit="points", is_headline=True, maximum=2800),
            ACCURACY.as_headline(),
            *(Metric(part, better="higher", unit="points") for part in PARTS),
        )

    @property
    def conventions(self) -> Conventions:
        return Conventions(parts=SUBTASKS, part_columns=ANSWER_FIELDS)

    def read(self) -> list[Sample]:
        if self.root and not self.path:
            rows, images = _read_root(self.root), MediaFolder("image", self.root)
        else:
            rows, images = self.table(["category", "image", "question", "answer"], files=())
        samples = []
        for (subtask, name), pair in grouped(rows, _pair_key).items():
            if len(pair) != 2:
                raise pair[0].fault(f"{subtask}/{name} has {len(pair)} questions; MME asks two")
            for number, row in enumerate(pair, 1):
                wording = row.text("question")
                question = INSTRUCTION.sub("", wording)
                sample = Sample(
                    id=f"{subtask}/{Path(name).stem}/{number}",
                    media=images[row.text("image")],
                    prompt=self.prompt.replace("{question}", question),
                    answer=truth(row, "answer"),
                    details={"image": name, "question": question, "wording": wording},
                    subsets=(subtask,),
                    anchor=images[pair[0].text("image")],
                )
                samples.append(sample)
        return samples

    def count(self, answers: Sequence[Answer]) -> Counts:
        pairs = grouped(answers, lambda answer: answer.sample.details["image"]).values()
        ours = [[reading(a) == a.sample.answer for a in pair] for pair in pairs]
        official = [[official_reading(a.text) == a.sample.answer for a in pair] for pair in pairs]
        return {
            **super().count(answers),
            "pairs": len(pairs),
            "right_pairs": sum(map(all, ours)),
            "official/right": sum(map(sum, official)),
            "official/right_pairs": sum(map(all, official)),
        }

    def rates(self, totals: Counts) -> dict[str, float]:
        rates = super().rates(totals)
        rates["official/accuracy"] = ratio(totals["official/right"], totals["scored"])
        for script in ("", "official/"):
            both = ratio(totals[f"{script}right_pairs"], totals["pairs"])
            rates[f"{script}pair_accuracy"] = both
            rates[f"{script}score"] = 100 * (rates[f"{script}accuracy"] + both)
        return rates

    def metrics(self, totals: Counts) -> dict[str, float]:
        """The overall scores are sums over subtasks, each of which is worth 200 points."""
        metrics = super().metrics(totals)
        for script in ("", "official/"):
            for part, names in PARTS.items():
                scores = (
                    metrics.get(f"{script}{name}/score", 0.0) for name in names.lower().split()
                )
                metrics[script + part] = sum(scores)
            metrics[f"{script}score"] = sum(metrics[script + part] for part in PARTS)
        return metrics

    def export(self, answers: Sequence[Answer], folder: Path) -> list[Path]:
        def line(answer: Answer) -> str:
            details, gold = answer.sample.details, answer.sample.answer.capitalize()
            fields = (details["image"], details["wording"], gold, answer.text)
            return "\t".join(re.sub(r"\s", " ", field) for field in fields)

        return [
            write_lines(folder / "mme" / f"{SUBTASKS[subtask]}.txt", map(line, group))
            for subtask, group in grouped(answers, lambda answer: answer.sample.subsets[0]).items()
        ]


def official_reading(response: str) -> str | None:
    return next((word for word in ("yes", "no") if word in response.lower()[:4]), None)


def _pair_key(row: Row) -> tuple[str, str]:
    """Image names repeat across subtasks."""
    subtask = slug(row.text("category"))
    if subtask not in SUBTASKS:
        raise row.fault(f"{subtask!r} is none of MME's subtasks: {listing(SUBTASKS, 14)}")
    return subtask, Path(row.text("question_id|image")).name


def _read_root(root: Path) -> list[Row]:
    """The release has a folder for each subtask; the evaluation tool, a file and no images."""
    if folders := [root / name for name in SUBTASKS.values() if (root / name).is_dir()]:
        return [row for folder in folders for row in _read_folder(folder)]
    if files := [file for name in SUBTASKS.values() if (file := root / f"{name}.txt").is_file()]:
        return [row for file in files for row in _read_answer_file(file)]
    raise SteerexpError(
        f"{root} holds none of MME's folders or .txt files: {listing(SUBTASKS.values())}"
    )


def _read_folder(subtask: Path) -> Iterator[Row]:
    """Each image has a text file of the same name, beside it or in a sibling folder."""
    files = [file for file in scan_files(subtask) if file.suffix]
    images = {file.stem: file for file in files if file.suffix != ".txt"}
    for file in (file for file in files if file.suffix == ".txt"):
        image = images.get(file.stem, file.with_suffix(".jpg"))
        for number, line in enumerate(filter(str.strip, read_text(file).splitlines()), 1):
            question, _, answer = line.strip().rpartition("\t")
            cells = {"category": subtask.name, "image": image}
            yield Row(cells | {"question": question, "answer": answer}, file, number)


def _read_answer_file(file: Path) -> Iterator[Row]:
    for row in read_fields(file, ANSWER_FIELDS):
        row.cells |= {"category": file.stem, "image": f"{file.stem}/{row.text('image')}"}
        yield row
