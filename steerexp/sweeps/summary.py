"""What a sweep found, and the files that it leaves in its folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from steerexp.experiment.pooling import pooled
from steerexp.experiment.records import Run, assignment, by_context
from steerexp.experiment.results import Result
from steerexp.report.layouts import comparison, key_metrics, ranked
from steerexp.report.page import write_page
from steerexp.report.results_table import paper_table, write_tables
from steerexp.report.sections import Section, galleries_of
from steerexp.report.tables import Cell, Table, write_rows
from steerexp.stats.bootstrap import Scores
from steerexp.stats.findings import flat_differences
from steerexp.stats.ranking import Selection, select

MAX_GALLERIES = 3  # with more contexts than this, examples would bury the results


@dataclass(frozen=True, eq=False)
class SweepRow:
    """One point. `metrics` is what `write_result` returned; a failed point has an `error`."""

    swept: Mapping[str, Any]
    result: Result | None
    metrics: Mapping[str, Any]
    error: str | None = None


class Summary(NamedTuple):
    sections: list[Section]  # what the terminal shows
    overall: dict[SweepRow, dict[str, Any]]  # the `overall/...` metrics of each finished point


def write_summary(rows: Sequence[SweepRow], folder: Path) -> Summary:
    """Write results.csv, the tables, the figures and the page."""
    done = {row.result.as_run(row.metrics): row for row in rows if row.result and not row.error}
    runs = pooled([*done])
    points = {run: [done[repeat] for repeat in run.repeats] for run in runs}
    contests = {
        title: _Contest({run: points[run] for run in group})
        for title, group in by_context(runs).items()
    }
    standings = {
        row: cells for contest in contests.values() for row, cells in contest.standings().items()
    }
    overall = {row: _overall(run) for run in runs for row in points[run]}
    lines = [
        {**row.swept, **standings.get(row, {}), **row.metrics, **overall.get(row, {})}
        | {"error": row.error}
        for row in rows
    ]
    write_rows(folder / "results.csv", lines)
    overview = []
    if runs:
        write_tables(table := paper_table(runs), folder)
        has_methods = len({run.method for run in runs}) > 1
        if (
            has_methods
            or len(contests) > 1
            or any(r.paper_figures or r.num_seeds > 1 for r in runs)
        ):
            overview.append(Section("All results", tables=[table]))
    if failed := [[Cell(_describe(row.swept)), Cell(row.error)] for row in rows if row.error]:
        overview.append(
            Section("Failed", tables=[Table("", ["setting", "error"], failed, range(0))])
        )

    from steerexp.report.figures import save_figures

    figures = save_figures(runs, folder, ("png",))
    has_room = len(contests) <= MAX_GALLERIES
    sections = [
        contest.section(title, figures[title], has_room) for title, contest in contests.items()
    ]
    title = next((run.report.title for run in done), None) or f"Sweep of {len(rows)} points"
    verdicts = [[Cell(part.title), Cell(part.verdict, part.tone)] for part in sections]
    opening = Section(
        title, tables=[Table("", ["model and benchmark", "verdict"], verdicts, range(0))]
    )
    write_page(
        folder, title, [opening, *overview, *sections] if sections[1:] else sections + overview
    )
    return Summary([*(replace(part, galleries=()) for part in sections), *overview], overall)


def _overall(run: Run) -> dict[str, Any]:
    """The headline of a point's row in the table: over seeds, and allowing for the other rows."""
    names = [metric.name for metric in run.headline] + ([run.match.name] if run.match else [])
    forms = "{}", "spread/{}", "difference/{}", "difference/{}/low", "difference/{}/high"
    keys = ["verdict", *(form.format(name) for name in names for form in forms)]
    found = {f"overall/{key}": run.metrics[key] for key in keys if key in run.metrics}
    return found | {"overall/seeds": run.num_seeds}


class _Contest:
    """The settings that share a model, a benchmark and a baseline, with each one's points."""

    def __init__(self, points: Mapping[Run, Sequence[SweepRow]]) -> None:
        self.runs, self.rows = list(points), list(points.values())
        self.results = [[row.result for row in rows if row.result] for rows in self.rows]
        scores = [Scores.mean([r.findings.scores for r in repeats]) for repeats in self.results]
        baselines = [
            [found for result in repeats if (found := result.findings.baseline)]
            for repeats in self.results
        ]
        unsteered = (
            found for found, run in zip(scores, points, strict=True) if run.method == "none"
        )
        baseline = next(chain(map(Scores.mean, filter(None, baselines)), unsteered), None)
        config = self.results[0][0].config
        faults = {n: run.metrics["faults"] for n, run in enumerate(points) if run.is_degenerate}
        self.selection: Selection = select(
            scores, baseline, config.report.max_recall_loss, config.benchmark.seed, faults
        )
        swept = [_shared([row.swept for row in rows]) for rows in self.rows]
        same = _shared(swept)
        keys = [key for key in dict.fromkeys(chain(*swept)) if key not in same]
        self.swept = [
            {key: values.get(key) for key in keys} or {"method": run.method}
            for values, run in zip(swept, points, strict=True)
        ]

    def standings(self) -> dict[SweepRow, dict[str, Any]]:
        """The columns that results.csv gains."""
        ranking, held_out = self.selection.ranking, self.selection.held_out
        standings: dict[SweepRow, dict[str, Any]] = {}
        for place, index in enumerate(ranking.order, 1):
            for row, result in zip(self.rows[index], self.results[index], strict=True):
                standings[row] = {
                    "rank": place,
                    "best": index == ranking.best,
                    "barred": ranking.barred.get(index),
                    "folder": result.folder,
                }
                if held_out and index == ranking.best:
                    standings[row] |= {
                        "held_out/verdict": held_out.word,
                        **flat_differences("held_out/difference", held_out.differences),
                    }
        return standings

    def section(self, title: str, figures: Mapping[Path, str], with_examples: bool) -> Section:
        is_one_test = len(self.runs) == 1 and self.runs[0].num_seeds > 1
        section = self._over_seeds(title) if is_one_test else self._choice(title)
        section.figures = figures
        if with_examples:
            order, _, best = self.selection.ranking
            deciding = self.runs[order[0]].headline[0]
            moved = (n for n in order if any(self.runs[n].finding(deciding).difference or ()))
            shown = next(moved, order[0]) if best is None else best
            section.galleries = [
                replace(gallery, title=f"{gallery.title}, with {_describe(self.swept[shown])}")
                for gallery in galleries_of(self.results[shown][0], self.runs[shown])
            ]
        return section

    def _over_seeds(self, title: str) -> Section:
        """Nothing is chosen, so all the media judge."""
        (run,) = self.runs
        verdict = f"{run.word} over {run.num_seeds} seeds"
        table = comparison(run, key_metrics(run))
        return Section(title, run.word, verdict, [run.metrics["reasons"]], [table])

    def _choice(self, title: str) -> Section:
        (order, _, best), held_out = self.selection.ranking, self.selection.held_out
        runs, swept = [self.runs[n] for n in order], [self.swept[n] for n in order]
        table = ranked(runs, swept, [self._standing(index) for index in order])
        section = Section(title, "unclear", "do not steer", self.selection.sentences, [table])
        if not self.selection.is_decided:
            section.verdict = "no choice"
        if held_out and best is not None:
            section.tone = held_out.word
            section.verdict = (
                f"{held_out.word} on held-out media, with {_describe(self.swept[best])}"
            )
        return section

    def _standing(self, index: int) -> Cell:
        ranking, word = self.selection.ranking, self.runs[index].word
        if word == "degenerate":
            return Cell(f"{word}: {self.runs[index].metrics['faults']}", word)
        if index in ranking.barred:
            return Cell(f"{ranking.barred[index]} on the choosing half", "unclear")
        return Cell(f"{word}; chosen" if index == ranking.best else word, word)


def _shared(swept: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The keys on which all agree."""
    return {
        key: value for key, value in swept[0].items() if all(s.get(key) == value for s in swept)
    }


def _describe(swept: Mapping[str, Any]) -> str:
    return " ".join(assignment(key, value) for key, value in swept.items())
