"""The rows of an answer file or folder, whichever program saved it."""

from collections.abc import Collection, Sequence
from pathlib import Path

from steerexp.core.errors import SteerexpError, listing
from steerexp.core.spreadsheets import restored
from steerexp.data.tables import SUFFIXES, Row, read_fields, read_table, slug

RUN_FILE = "predictions.jsonl"
# Not `prediction` or `answer`: in lmms-eval's records these are its own reading, and the truth.
LMMS_EVAL_KEPT = (
    "id", "question_id", "index", "image_id", "image_source", "audio_id",
    "category", "question", "choices", "options", "subcategory", "set_id", "figure_id",
)  # fmt: skip


def read_answer_rows(
    path: Path, header: Sequence[str], parts: Collection[str], part_columns: Sequence[str]
) -> list[Row]:
    """A folder is a run's, or holds a file for each part of the answers.

    A file `<part>.txt` has `part_columns` in place of a header, where there are any.
    """

    def is_part(file: Path) -> bool:
        return bool(part_columns) and file.suffix == ".txt" and slug(file.stem) in parts

    if (path / RUN_FILE).is_file():
        files = [path / RUN_FILE]
    elif path.is_dir():
        visible = sorted(path.glob("[!.~]*"))  # Excel's and macOS's side files start so
        files = [file for file in visible if is_part(file) or file.suffix.lower() in SUFFIXES]
    else:
        files = [path]
    if not files:
        raise SteerexpError(f"{path} holds no answer file; use one of {listing(SUFFIXES, 10)}")
    rows: list[Row] = []
    for file in files:
        read = read_fields(file, part_columns) if is_part(file) else read_table(file, *header)
        rows += map(_without_apostrophes if file.suffix == ".csv" else _flattened, read)
    return rows


def _without_apostrophes(row: Row) -> Row:
    row.cells = {column: cell and restored(cell) for column, cell in row.cells.items()}
    return row


def _flattened(row: Row) -> Row:
    """lmms-eval keeps a question's cells in `doc`, or else only its id, beside each score."""
    if "filtered_resps" not in row.cells:
        return row
    response = row["filtered_resps"]
    while isinstance(response, list) and len(response) == 1:
        (response,) = response
    cells = {"response": response, "prompt": row.cells.get("input")}
    for record in (row.cells.get("doc"), *row.cells.values()):
        if isinstance(record, dict):
            cells = {name: record[name] for name in LMMS_EVAL_KEPT if name in record} | cells
    return Row(cells, row.origin, row.number)
