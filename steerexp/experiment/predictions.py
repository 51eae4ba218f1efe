"""Saved responses, matched to their questions so that they can be scored again."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from steerexp.benchmarks.base import Answer, Benchmark, Sample
from steerexp.benchmarks.conventions import Conventions
from steerexp.core.errors import SteerexpError, listing
from steerexp.data.answer_files import read_answer_rows
from steerexp.data.tables import Row
from steerexp.experiment.config import Config
from steerexp.experiment.matching import ID_COLUMNS, MEDIA_COLUMNS, match_rows
from steerexp.experiment.results import Result
from steerexp.scoring.reading import TRUTHS

RESPONSE_COLUMNS = (
    "response", "prediction", "pred", "hypothesis", "generated_text",
    "model_prediction", "model_output", "model_response", "model_answer",
)  # fmt: skip
FLAGS = {word: truth == "yes" for word, truth in TRUTHS.items()} | {"1": True, "0": False}
# A difference of logits never reaches the thousands, so a comma is a decimal comma.
MARGIN = re.compile(r"[+-]?\d*[.,]?\d+(?:[eE][+-]?\d+)?")


def read_result(config: Config, predictions: Path) -> Result:
    """Saved responses, with the baseline's and the control's where the file has them."""
    samples = config.benchmark.samples(config.benchmark.seed)
    arms: dict[str, Any] = read_predictions(predictions, config.benchmark, samples)
    folder = config.output_folder([answer.text for arm in arms.values() for answer in arm])
    return Result(config, folder, **arms)


def read_predictions(
    path: Path, benchmark: Benchmark, samples: Sequence[Sample]
) -> dict[str, list[Answer]]:
    """`answers`, and perhaps `baseline` and `control`: one for each sample, in their order."""
    conventions = benchmark.conventions
    keys = *ID_COLUMNS, *conventions.id_columns, *MEDIA_COLUMNS, *conventions.media_columns
    responses = *RESPONSE_COLUMNS, *conventions.response_columns, "text", "filtered_resps"
    header = "|".join(dict.fromkeys(keys)), "|".join(responses)
    rows = read_answer_rows(Path(path), header, conventions.parts, conventions.part_columns)
    rows = conventions.own_rows(rows) or rows  # with none, matching says what the file lacks
    columns = {"answers": _response_column(rows, conventions)} | {
        arm: column for arm in ("baseline", "control") if (column := f"{arm}_response") in rows[0]
    }
    matched = match_rows(path, rows, samples, benchmark, columns["answers"])
    return {
        arm: [
            _answer(sample, row, column, prefix="" if arm == "answers" else f"{arm}_")
            for sample, row in zip(samples, matched, strict=True)
        ]
        for arm, column in columns.items()
    }


def _response_column(rows: Sequence[Row], conventions: Conventions) -> str:
    """Never a column that may hold the question or the truth."""
    first = rows[0]
    if "response" in first:
        return "response"
    if found := [column for column in RESPONSE_COLUMNS if column in first]:
        if any(row.cells.get(c) != row.cells.get(found[0]) for row in rows for c in found[1:]):
            raise SteerexpError(
                f"{first.origin} has responses in each of {listing(found)}; "
                "name the column to score 'response'"
            )
        return found[0]
    # In LLaVA's question files `text` is the question, beside an image; in its answers, not.
    is_answer = "question_id" in first and ("prompt" in first or "image" not in first)
    if "text" in first and (is_answer or "answer_id|model_id" in first):
        return "text"
    if declared := [column for column in conventions.response_columns if column in first]:
        return declared[0]
    raise SteerexpError(
        f"{first.origin} has no column that surely holds responses, not questions or the truth; "
        f"name it 'response' (it has {listing(first.cells, 12)})"
    )


def _answer(sample: Sample, row: Row, column: str, prefix: str) -> Answer:
    margin = row.optional(f"{prefix}margin")
    if margin and not MARGIN.fullmatch(margin):
        raise row.fault(f"margin is {margin!r}, not a number such as -1.5")
    number = float(margin.replace(",", ".")) if margin else None
    cut_off, clip_cut = _flag(row, f"{prefix}cut_off"), _flag(row, "clip_cut")
    return Answer(sample, row.verbatim(column), cut_off, number, clip_cut)


def _flag(row: Row, column: str) -> bool | None:
    text = row.optional(column)
    if text and text.lower() not in FLAGS:
        raise row.fault(f"{column} is {text!r}, not true or false")
    return FLAGS.get(text.lower())
