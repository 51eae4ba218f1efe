"""The tables of one run and of a sweep's ranking."""

from collections.abc import Iterator, Mapping, Sequence

from steerexp.experiment.records import Run, short
from steerexp.report.tables import Cell, Table
from steerexp.scoring.metrics import Metric
from steerexp.scoring.standard_metrics import FALSE_YES_RATE
from steerexp.stats.bootstrap import Difference
from steerexp.stats.findings import Finding
from steerexp.stats.verdict import MIN_CHANGED
from steerexp.stats.wording import interval, number, titled


def key_metrics(run: Run) -> list[Metric]:
    """The headline, what shows how it came about, and any signs of trouble."""
    findings = [run.finding(metric) for metric in run.declarations]
    always = [f for f in findings if f.metric.is_headline or f.metric.shown == "always"]
    signs = [f for f in findings if f.metric.shown == "unless_zero" and (f.value or f.baseline)]
    return list(dict.fromkeys(f.metric for f in always + signs if f.value is not None))


def add_false_yes_rate(run: Run, metrics: Sequence[Metric]) -> list[Metric]:
    """Append the false-yes rate to a table's `metrics`, if `run` has one and they lack it."""
    name = FALSE_YES_RATE.name
    is_missing = name in run.metrics and all(metric.name != name for metric in metrics)
    return [*metrics, run.declarations[name]] if is_missing else list(metrics)


def comparison(run: Run, metrics: Sequence[Metric], title: str = "") -> Table:
    """A row for each metric, and a column for each arm. Empty columns are left out."""

    findings = [run.finding(metric) for metric in metrics]

    def cells(found: Finding) -> dict[str, Cell]:
        metric, paper = found.metric, run.paper_finding(found.metric)
        alike = [other for other in findings if other.metric.unit == metric.unit]
        return {
            "metric": Cell(titled(metric)),
            "baseline": Cell(
                number(metric, found.baseline),
                paper=paper_figure(metric, paper.baseline),
                spread=number(metric, found.baseline_spread),
            ),
            "random\ndirection": Cell(number(metric, found.control)),
            run.method: Cell(
                number(metric, found.value),
                paper=steered_paper_figure(paper),
                spread=number(metric, found.spread),
            ),
            "change": _change(found),
            "95% interval": _interval(found, _reach(alike)),
        }

    rows = [cells(found) for found in findings]
    header = [name for name in rows[0] if any(str(row[name]) for row in rows)]
    note = " ".join([*seeds_note([run]), *paper_note([run]), *get_preprocessing_notes([run])])
    return Table(
        title, header, [[row[name] for name in header] for row in rows], range(1, len(header)), note
    )


def ranked(
    runs: Sequence[Run], swept: Sequence[Mapping[str, object]], standings: Sequence[Cell]
) -> Table:
    """The runs of one context in the order given, below their baseline."""
    deciding, *others = metrics = add_false_yes_rate(runs[0], runs[0].headline)
    reach = _reach([run.finding(deciding) for run in runs if not run.is_degenerate])

    def row(run: Run, values: Mapping[str, object], standing: Cell) -> list[Cell]:
        found = run.finding(deciding)
        return [
            *(Cell(str(value)) for value in values.values()),
            _value(found),
            _change(found),
            _interval(found, reach),
            *(_value(f, f.tone or "") for f in map(run.finding, others)),
            standing,
        ]

    rows = list(map(row, runs, swept, standings))
    first, *rest = (Cell(number(m, runs[0].finding(m).baseline)) for m in metrics)
    if first.text:
        rows.insert(0, [*[Cell()] * len(swept[0]), first, Cell(), Cell(), *rest, Cell("baseline")])
    names = [titled(deciding), "change", "95% interval", *map(titled, others), "verdict"]
    header = [
        *(short(key).replace("_", "\n") for key in swept[0]),
        *(name.replace(" (", "\n(") for name in names),
    ]
    notes = [
        "Ordered on the half of the media that chooses; the figures are for all the media.",
        f"A change on fewer than {MIN_CHANGED} of them is unclear.",
        *seeds_note(runs),
        *comparisons_note(runs),
        *get_preprocessing_notes(runs),
    ]
    return Table("", header, rows, range(len(swept[0]), len(header) - 1), " ".join(notes))


def seeds_note(runs: Sequence[Run]) -> Iterator[str]:
    if counts := {run.num_seeds for run in runs} - {1}:
        seeds = " or ".join(map(str, sorted(counts)))
        yield f"Figures with ± are the mean and standard deviation over {seeds} seeds."


def comparisons_note(runs: Sequence[Run]) -> Iterator[str]:
    if counts := {run.metrics.get("comparisons", 1) for run in runs} - {1}:
        yield (
            f"Intervals and verdicts allow for the {' or '.join(map(str, sorted(counts)))} "
            "settings that are compared with the same baseline."
        )


def paper_note(runs: Sequence[Run]) -> Iterator[str]:
    if any(run.paper_figures for run in runs):
        yield "The paper's figures are in square brackets."


def get_preprocessing_notes(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(filter(None, (run.metrics.get("preprocessing") for run in runs))))


def paper_figure(metric: Metric, value: float | None) -> str:
    """With as many digits as the paper prints."""
    return "" if value is None else f"{value * metric.scale:g}"


def steered_paper_figure(paper: Finding) -> str:
    if paper.value is None and paper.change is not None:
        return f"change {paper.change * paper.metric.scale:+g}"
    return paper_figure(paper.metric, paper.value)


def _value(found: Finding, tone: str = "") -> Cell:
    return Cell(number(found.metric, found.value), tone, spread=number(found.metric, found.spread))


def _change(found: Finding) -> Cell:
    return Cell(number(found.metric, found.change, "+"), found.tone or "")


def _reach(findings: Sequence[Finding]) -> float:
    """The farthest end of any interval, which sets the scale that they are drawn on."""
    return max((abs(end) for found in findings for end in found.difference or ()), default=0) or 1.0


def _interval(found: Finding, reach: float) -> Cell:
    if found.difference is None:
        return Cell()
    drawn = Difference(*(end / reach for end in found.difference))
    fits = max(map(abs, drawn)) <= 1
    text = interval(found.metric, found.difference)
    return Cell(text, found.tone or "", interval=drawn if fits else None)
