"""A report in the terminal. Text from models and files is never read as markup or escapes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import rich.table
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from steerexp.experiment.results import Result
from steerexp.report.examples import Gallery, GalleryItem
from steerexp.report.sections import Section, run_section
from steerexp.report.tables import Cell, Table

STYLES = {"helped": "green", "harmed": "red", "degenerate": "magenta", "unclear": "yellow"}
NUM_EXAMPLES, MAX_CHARACTERS = 3, 280
LOG_WIDTH = 120  # a log file has no width of its own, and 80 would fold a sweep's rows


def show_result(result: Result, metrics: Mapping[str, Any]) -> None:
    show([run_section(result, result.as_run(metrics))], result.folder)


def show(sections: Sequence[Section], folder: Path) -> None:
    """Each verdict comes last, where the eye rests once the output stops."""
    console = Console()
    if not console.is_terminal:
        console.width = max(console.width, LOG_WIDTH)
    for section in sections:
        console.print()
        console.print(_text(section.title, "bold"))
        for gallery in section.galleries:
            for example in gallery.examples[: NUM_EXAMPLES // len(section.galleries)]:
                console.print(Padding(_example(gallery, example), (1, 0, 0, 2), expand=False))
        for table in section.tables:
            console.print(_table(table))
            if table.note:
                console.print(_text(table.note, "dim"), soft_wrap=True)
        if section.verdict:
            console.print(_text(f"Verdict: {section.verdict}", f"bold {STYLES[section.tone]}"))
        for sentence in section.sentences:
            console.print(_text(sentence), soft_wrap=not console.is_terminal)
    console.print(_text(f"\nResults are in {folder} (open report.html)"), soft_wrap=True)


def _table(table: Table) -> rich.table.Table:
    shown = rich.table.Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for index, name in enumerate(table.header):
        side: Any = "right" if index in table.numeric else "left"
        is_interval = any(row[index].interval for row in table.rows)
        shown.add_column(_text(name), justify=side, overflow="fold", no_wrap=is_interval)
    for row in table.rows:
        shown.add_row(*map(_cell, row))
    return shown


def _cell(cell: Cell) -> Text:
    return _text(str(cell), "bold " * cell.is_best + STYLES.get(cell.tone, ""))


def _example(gallery: Gallery, example: GalleryItem) -> rich.table.Table:
    lines = {"question": [(example.sample.prompt, False)], "truth": [(example.truth, False)]}
    if not example.truth:
        del lines["truth"]
    lines |= {answer.arm: answer.pieces for answer in example.answers}
    grid = rich.table.Table.grid(padding=(0, 2))
    grid.add_row(
        _text(gallery.title, "bold"), _text(Path(str(example.sample.media[0])).name, "dim")
    )
    for name, pieces in lines.items():
        line = Text().join(
            _text(piece.replace("\n", " "), "red underline" * is_false)
            for piece, is_false in pieces
        )
        line.truncate(MAX_CHARACTERS, overflow="ellipsis")
        grid.add_row(_text(name, "dim"), line or _text("(empty)", "dim"))
    return grid


def _text(text: str, style: str = "") -> Text:
    shown = (mark if mark.isprintable() or mark == "\n" else ascii(mark)[1:-1] for mark in text)
    return Text("".join(shown), style)
