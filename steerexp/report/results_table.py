"""The results as papers set theirs: models and methods down, benchmarks and metrics across."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from steerexp.core.files import write_text
from steerexp.core.groups import grouped
from steerexp.core.spreadsheets import write_csv
from steerexp.experiment.records import (
    Run,
    benchmark_labels,
    by_context,
    method_labels,
    model_labels,
)
from steerexp.report.latex import as_latex
from steerexp.report.layouts import (
    add_false_yes_rate,
    comparisons_note,
    get_preprocessing_notes,
    paper_figure,
    paper_note,
    seeds_note,
    steered_paper_figure,
)
from steerexp.report.names import benchmark_name, method_name, model_name
from steerexp.report.tables import Cell, Table, as_markdown, as_numbers
from steerexp.scoring.metrics import Metric
from steerexp.scoring.standard_metrics import FALSE_YES_RATE, completed
from steerexp.stats.equal_caution import Match
from steerexp.stats.findings import Finding
from steerexp.stats.verdict import find_faults
from steerexp.stats.wording import number, titled

DECIMALS = 2
BEYOND = "†"
VERDICT = "verdict"
_STANDARD = completed((), {})  # a stored run's declarations hold no tests for faults

Labels = tuple[Cell, ...]  # the benchmark and division, where those run down; then the model


class _Column(NamedTuple):
    benchmark: str  # empty where benchmarks run down the table
    name: str


Row = dict[_Column, Cell]


def write_tables(table: Table, folder: Path) -> None:
    write_text(folder / "table.md", as_markdown(table))
    write_text(folder / "table.tex", as_latex(table))
    write_csv(folder / "table.csv", as_numbers(table))


def paper_table(runs: Sequence[Run]) -> Table:
    """`runs` are those of `pooled`."""
    settings, benchmarks = runs[0].report, benchmark_labels(runs)
    headings = {
        label: _heading(group, label)
        for label, group in grouped(runs, benchmarks.__getitem__).items()
    }
    blocks = _blocks(runs, benchmarks, headings)
    labels = ["benchmark", "division"] * bool(settings.divisions) + ["model", "method"]
    columns = _columns([row for rows in blocks.values() for row in rows.values()])
    body = []
    for place, rows in blocks.items():
        methods = sorted(rows, key=lambda method: method.text != "none")
        down = [_with_best([rows[m].get(column, Cell()) for m in methods]) for column in columns]
        body += [[*place, *cells] for cells in zip(methods, *down, strict=True)]
    header = [*labels, *("\n".join(filter(None, column)) for column in columns)]
    printed = [("", _capital(label)) for label in labels]
    printed += [(headings.get(benchmark, ""), _capital(name)) for benchmark, name in columns]
    numeric = range(len(labels), len(header))
    return Table(
        settings.title or "Results", header, body, numeric, " ".join(_notes(runs)), printed
    )


def _blocks(
    runs: Sequence[Run], benchmarks: Mapping[Run, str], headings: Mapping[str, str]
) -> dict[Labels, dict[Cell, Row]]:
    """The rows that share a baseline, by their method."""
    methods, models = method_labels(runs), model_labels(runs)
    arms = [(run, "none", "none") for run in _holding_baselines(runs)]
    arms += [(run, run.method, methods[run]) for run in runs]
    places: dict[Labels, dict[Cell, dict[Cell, Row]]] = {}
    for run, method, label in arms:
        model = Cell(models[run], printed=model_name(run, models[run]))
        benchmark = Cell(benchmarks[run], printed=headings[benchmarks[run]])
        for place, cells in _placed_cells(
            run, method != run.method, benchmark, runs[0].report.divisions
        ):
            rows = places.setdefault(place, {}).setdefault(model, {})
            for source in "", f" ({run.folder.name})", f" ({run.folder})":
                name = Cell(label + source, printed=method_name(method, label + source))
                if not _clashes(rows.get(name, {}), cells):
                    break
            rows.setdefault(name, {}).update(cells)
    return {
        (*place, model): rows for place, found in places.items() for model, rows in found.items()
    }


def _columns(rows: Sequence[Row]) -> list[_Column]:
    """Each benchmark's together, with the verdict last."""
    found = dict.fromkeys(column for row in rows for column in row)
    groups = grouped(found, lambda column: column.benchmark).values()
    return [column for group in groups for column in sorted(group, key=lambda c: c.name == VERDICT)]


def _heading(runs: Sequence[Run], label: str) -> str:
    sizes = " or ".join(dict.fromkeys(run.media for run in runs if run.media))
    return benchmark_name(runs[0], label) + (sizes and f" ({sizes})")


def _capital(name: str) -> str:
    return name[:1].upper() + name[1:]


def _clashes(taken: Row, cells: Row) -> bool:
    return any(name in taken and taken[name].text != cells[name].text for name in cells)


def _holding_baselines(runs: Sequence[Run]) -> Iterator[Run]:
    """For each context that has no run of `method=none`, a run whose baseline stands in."""
    for group in by_context(runs).values():
        holders = [run for run in group if run.has_baseline]
        if holders and all(run.method != "none" for run in group):
            yield max(holders, key=lambda run: (run.has_paper_baseline, run.num_seeds))


def _placed_cells(
    run: Run, as_baseline: bool, benchmark: Cell, divisions: Sequence[str]
) -> Iterator[tuple[Labels, Row]]:
    """The labels that a run's rows start with, and each row's cells."""
    cell_of = _baseline_cell if as_baseline else _steered_cell
    chosen = run.report.columns.get(run.benchmark, ())
    metrics = add_false_yes_rate(run, [run.declarations[name] for name in chosen] or run.headline)
    whole = {titled(metric): cell_of(run, metric) for metric in metrics}
    if not as_baseline and (run.method != "none" or run.is_degenerate):
        whole |= _judgement(run)
    if not divisions:
        yield (), {_Column(benchmark.text, name): cell for name, cell in whole.items()}
        return
    for division in divisions:
        parts = {metric: replace(metric, name=f"{division}/{metric.name}") for metric in metrics}
        if run.finding(parts[metrics[0]]).value is not None:
            cells = {_Column("", titled(m)): cell_of(run, part) for m, part in parts.items()}
            if run.is_degenerate and not as_baseline:
                cells[_Column("", VERDICT)] = Cell(run.word, run.word)
            yield (benchmark, Cell(division)), cells
    yield (benchmark, Cell("total")), {_Column("", name): cell for name, cell in whole.items()}


def _baseline_cell(run: Run, metric: Metric) -> Cell:
    found, is_sound = run.finding(metric), not find_faults(_STANDARD, run.baseline, None)
    return Cell(
        _number(metric, found.baseline),
        paper=paper_figure(metric, run.paper_finding(metric).baseline),
        spread=_number(metric, found.baseline_spread),
        merit=_merit(metric, found.baseline) if is_sound else None,
    )


def _steered_cell(run: Run, metric: Metric) -> Cell:
    found, paper = run.finding(metric), steered_paper_figure(run.paper_finding(metric))
    cell = Cell(_number(metric, found.value), paper=paper, spread=_number(metric, found.spread))
    if run.is_degenerate:
        return replace(cell, tone="degenerate")
    cell = replace(cell, merit=_merit(metric, found.value))
    if run.method == "none" or found.value is None or found.change is None:
        return cell
    change = f"({_number(metric, found.change, '+')}){'*' * bool(found.tone)}"
    return replace(cell, change=change, tone=found.tone or "", ends=_ends(found))


def _judgement(run: Run) -> dict[str, Cell]:
    """The comparison at equal caution, and the verdict."""
    cells = {}
    if (match := run.match) and not run.is_degenerate:
        cells[f"{match.metric.label} change at\nequal {match.equal.label}"] = _matched_cell(
            run, match
        )
    if run.has_baseline or run.is_degenerate:
        has_risen = run.finding(FALSE_YES_RATE).tone == "harmed"
        cells[VERDICT] = Cell(run.word, run.word, "(false-yes rate rose)" * has_risen)
    return cells


def _matched_cell(run: Run, match: Match) -> Cell:
    found = run.finding(replace(match.metric, name=match.name))
    ends = _ends(found)
    interval = f"({ends[0]}, {ends[1]})" if ends else ""
    return Cell(
        _number(found.metric, found.change, "+"),
        found.tone or "",
        interval + "*" * bool(found.tone) + BEYOND * match.is_beyond(run.metrics),
        ends=ends,
        merit=_merit(found.metric, found.change),
    )


def _number(metric: Metric, value: float | None, sign: str = "") -> str:
    return number(metric, value, sign, DECIMALS)


def _ends(found: Finding) -> tuple[str, str] | None:
    if found.difference is None:
        return None
    _, low, high = found.difference
    return _number(found.metric, low, "+"), _number(found.metric, high, "+")


def _merit(metric: Metric, value: float | None) -> float | None:
    """Of the figure as it is printed, so that figures which look equal tie."""
    if value is None or not metric.better:
        return None
    return metric.merit(float(_number(metric, value)))


def _with_best(cells: Sequence[Cell]) -> list[Cell]:
    merits = [cell.merit for cell in cells if cell.merit is not None]
    if len(merits) < 2:
        return list(cells)
    best = max(merits)
    return [replace(cell, is_best=True) if cell.merit == best else cell for cell in cells]


def _notes(runs: Sequence[Run]) -> Iterator[str]:
    yield "In brackets is the change from the unsteered model, starred where it is clear (95%)."
    yield "The best of each column is bold, leaving out degenerate output."
    yield from seeds_note(runs)
    sound = (run for run in runs if run.method != "none" and not run.is_degenerate)
    matches = {run: run.match for run in sound if run.match}
    for label, cuts in dict.fromkeys((m.equal.label, m.cuts_responses) for m in matches.values()):
        how = "captions are cut shorter" if cuts else "model's threshold is moved"
        yield f"At equal {label}, the unsteered {how} to match."
    if any(f"difference/{match.name}/low" in run.metrics for run, match in matches.items()):
        yield "That column has its 95% interval in brackets."
    if beyond := [match for run, match in matches.items() if match.is_beyond(run.metrics)]:
        yield (
            f"{BEYOND} No cut reaches this {beyond[0].equal.label}, "
            "so it is compared with the uncut captions."
        )
    yield from comparisons_note(runs)
    yield from paper_note(runs)
    yield from get_preprocessing_notes(runs)
