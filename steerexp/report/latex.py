"""The results table for a paper. It needs the packages booktabs and graphicx."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby

from steerexp.report.tables import Cell, Table, one_line

_GREEK = {"α": "alpha", "β": "beta", "γ": "gamma", "δ": "delta", "λ": "lambda", "μ": "mu"}
_MARKS = (
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*`"}  # they would be read as options, or form ligatures
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': "''"}
    | {
        "±": r"$\pm$",
        "×": r"$\times$",
        "†": r"$\dagger$",
        "–": r"\textendash{}",
    }
    | {"ß": r"\ss{}", "ø": r"\o{}"}
    | {letter: f"$\\{name}$" for letter, name in _GREEK.items()}
)
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


def as_latex(table: Table) -> str:
    """The labels before the method's become a heading over each block of rows, to save width."""
    method = table.numeric.start - 1
    header = table.printed_header[method:]
    # Figures and what stands beside them get a column each, so that both line up.
    is_split = [any(row[n].aside for row in table.rows) for n in range(method, len(table.header))]
    width = len(header) + sum(is_split)
    layout = "l" + "".join(r"r@{\,}l" if split else "c" for split in is_split[1:])

    body = []
    for labels, rows in groupby(table.rows, lambda row: [*map(_name, row[:method])]):
        heading = rf"\multicolumn{{{width}}}{{l}}{{\textit{{{escaped(', '.join(labels))}}}}} \\"
        body += [r"\midrule", heading, *(_row(row[method:], is_split) for row in rows)]
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table*}",
        r"\centering\small",
        rf"\caption{{{escaped(table.title)}. {escaped(table.note)}}}",
        r"\smallskip",
        _FIT,
        rf"\begin{{tabular}}{{{layout}}}",
        r"\toprule",
        *_header(header, is_split),
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def escaped(text: str) -> str:
    """Plain ASCII that pdflatex sets as this text. What its fonts lack is shown as `U+732B`."""
    marks = "".join(map(_escaped_mark, unicodedata.normalize("NFC", one_line(text))))
    return re.sub(r"(?<=-)(?=-)", "{}", marks)


def _escaped_mark(mark: str) -> str:
    if mark in _MARKS:
        return _MARKS[mark]
    if mark.isascii() and mark.isprintable():
        return mark
    parts = unicodedata.normalize("NFD", mark)
    letter, accent = parts[0], parts[1:]
    if letter.isascii() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{letter}}}"
    return f"U+{ord(mark):04X}"


def _header(header: Sequence[tuple[str, str]], is_split: Sequence[bool]) -> Iterator[str]:
    names: list[str] = []
    groups, rules, start = [], [], 1
    for group, columns in groupby(zip(header, is_split, strict=True), lambda column: column[0][0]):
        spans = [(name, 1 + split) for (_, name), split in columns]
        width = sum(span for _, span in spans)
        groups.append(rf"\multicolumn{{{width}}}{{c}}{{{escaped(group)}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{start}-{start + width - 1}}}")
        for name, span in spans:
            stacked = r"\shortstack{" + r"\\".join(map(escaped, name.split("\n"))) + "}"
            names.append(rf"\multicolumn{{{span}}}{{{'c' if names else 'l'}}}{{{stacked}}}")
        start += width
    if rules:
        yield " & ".join(groups) + r" \\"
        yield "".join(rules)
    yield " & ".join(names) + r" \\"


def _row(cells: Sequence[Cell], is_split: Sequence[bool]) -> str:
    method, *figures = cells
    parts = [escaped(_name(method))]
    for cell, split in zip(figures, is_split[1:], strict=True):
        value = rf"\textbf{{{_number(cell.text)}}}" if cell.is_best else _number(cell.text)
        aside = cell.aside and rf"{{\scriptsize {_number(cell.aside)}}}"
        parts.append(f"{value} & {aside}" if split else value)
    return " & ".join(parts) + r" \\"


def _name(cell: Cell) -> str:
    return cell.printed or cell.text


def _number(text: str) -> str:
    """With a true minus, which is as wide as a plus."""
    return re.sub(r"[-+](?=\d)", r"$\g<0>$", escaped(text))
