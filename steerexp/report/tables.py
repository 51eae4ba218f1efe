"""Tables of text, and the formats that they are written in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from steerexp.core.spreadsheets import write_csv
from steerexp.stats.bootstrap import Difference


@dataclass(frozen=True)
class Cell:
    text: str = ""
    tone: str = ""  # a verdict's word, which colours it
    change: str = ""  # from the baseline
    paper: str = ""  # the published figure
    interval: Difference | None = None  # the page draws it, with 1 at the edge
    spread: str = ""  # the standard deviation over seeds
    ends: tuple[str, str] | None = None  # of the change's interval, for a spreadsheet
    merit: float | None = None  # more is better; None where it cannot be the best of its column
    is_best: bool = False
    printed: str = ""  # a name as a paper writes it

    @property
    def aside(self) -> str:
        """All that stands beside the figure."""
        parts = self.spread and f"± {self.spread}", self.change, self.paper and f"[{self.paper}]"
        return " ".join(filter(None, parts))

    def __str__(self) -> str:
        return " ".join(filter(None, (self.text, self.aside)))


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]  # a name may have several lines
    rows: Sequence[Sequence[Cell]]
    numeric: range  # the columns that are set flush right
    note: str = ""
    # Over each column in a paper: the heading of its group of columns, and its own name.
    printed_header: Sequence[tuple[str, str]] = ()


def write_rows(path: Path, rows: Sequence[dict[str, object]]) -> None:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    write_csv(path, [columns, *(map(row.get, columns) for row in rows)])


def as_numbers(table: Table) -> list[list[str]]:
    """Bare figures for a spreadsheet, with all that goes with them in columns of their own."""
    columns = []
    for name, cells in zip(table.header, zip(*table.rows, strict=True), strict=True):
        columns.append([one_line(name), *(cell.text for cell in cells)])
        if any(cell.spread for cell in cells):
            columns.append([f"{one_line(name)} sd", *(cell.spread for cell in cells)])
        if any(cell.ends for cell in cells):
            lows, highs = zip(*(cell.ends or ("", "") for cell in cells), strict=True)
            columns.append([f"{one_line(name)} change low", *lows])
            columns.append([f"{one_line(name)} change high", *highs])
        if any(cell.paper for cell in cells):
            columns.append([f"{one_line(name)} paper", *(cell.paper for cell in cells)])
        if any(flags := ["degenerate" * (cell.tone == "degenerate") for cell in cells]):
            columns.append([f"{one_line(name)} warning", *flags])
    return [list(row) for row in zip(*columns, strict=True)]


def as_markdown(table: Table) -> str:
    def escaped(text: object) -> str:
        return re.sub(r"[\\`*_|<>\[\]&$~]", r"\\\g<0>", one_line(text))

    def shown(cell: Cell) -> str:
        return f"**{escaped(cell)}**" if cell.is_best else escaped(cell)

    rule = ["--:" if n in table.numeric else ":--" for n in range(len(table.header))]
    rows = [map(escaped, table.header), rule, *(map(shown, row) for row in table.rows)]
    body = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"## {escaped(table.title)}\n\n{body}\n\n{escaped(table.note)}\n"


def one_line(text: object) -> str:
    return " ".join(str(text).split())
