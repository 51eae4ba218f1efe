"""A benchmark that steerexp has never heard of gets its report from its declarations alone."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest

from steerexp.benchmarks import Answer, Benchmark, Mark, Metric, Sample
from steerexp.core.errors import SteerexpError
from steerexp.experiment.records import DECLARATIONS, Run
from steerexp.experiment.results import Result, write_result
from steerexp.media import Medium
from steerexp.report.frontier import Plane, frontier
from steerexp.report.layouts import comparison, key_metrics
from steerexp.report.results_table import paper_table
from steerexp.report.sections import run_section
from steerexp.stats.bootstrap import scored
from steerexp.stats.findings import Findings
from steerexp.stats.ranking import select
from tests.report.helpers import captions, chair_config, configured, guesses, yes_no_config

BEFORE = {"penalty": 300, "cover": 0.8, "tact": 7}


class Numbers(Benchmark):
    """Each response spells out its own values, such as "penalty=30 cover=0.8"."""

    modality: ClassVar = "image"

    def read(self):
        return [Sample(str(n), (Medium("image", bytes([n])),), "How?", "so") for n in range(24)]

    def count(self, answers):
        (answer,) = answers
        pairs = (pair.split("=") for pair in answer.text.split())
        return {name: float(value) for name, value in pairs}

    def rates(self, totals):
        return {name: totals[name] / totals["scored"] for name in totals.keys() - {"scored"}}

    def grade(self, answer):
        return Mark(None)


class Declaring(Numbers):
    declared_metrics: ClassVar = (
        Metric("penalty", "Penalty", "lower", "points", is_headline=True),
        Metric("cover", "Cover", "higher", is_headline=True, guard="coverage"),
        Metric("tact", better="higher", unit="points", guard="strict", tolerance=1, shown="always"),
    )


class HeadlineOnly(Numbers):
    """As release 0.1.0 had plug-ins written."""

    @property
    def headline(self):
        return {"chair_i": "lower", "recall": "higher", "score": "higher", "wer": "lower"}


def make(kind):
    return kind(name="new", max_new_tokens=8, cache_dir="unused")


def arm(benchmark, **means):
    """The values vary by up to 2% from photo to photo."""
    return [
        Answer(sample, " ".join(f"{name}={mean * noise}" for name, mean in means.items()))
        for sample, noise in zip(benchmark.samples(), np.linspace(0.98, 1.02, 24), strict=True)
    ]


def stored(folder, config, answers, baseline):
    write_result(Result(config, folder, answers, baseline))
    return Run.read(folder)


def stored_new(folder, **changes):
    benchmark = make(Declaring)
    config = configured("method=asd").model_copy(update={"benchmark": benchmark})
    return stored(folder, config, arm(benchmark, **BEFORE | changes), arm(benchmark, **BEFORE))


@pytest.mark.parametrize(
    ("changes", "word", "reason"),
    [
        ({"penalty": 200}, "helped", "Penalty went from 300.0 to 200.0 (-100.0 points"),
        ({"penalty": 400}, "harmed", "Penalty went from"),
        ({"penalty": 200, "cover": 0.7}, "helped", "but Cover went from 80.0% to 70.0%"),
        ({"cover": 0.7}, "harmed", "no clear change in Penalty"),
        ({"penalty": 0, "cover": 0.3}, "degenerate", "Cover collapsed"),
        ({"penalty": 200, "tact": 6.5}, "helped", "Steering helped: "),
        ({"penalty": 200, "tact": 5}, "unclear", "but tact went from 7.0 to 5.0"),
    ],
)
def test_the_verdict(changes, word, reason):
    benchmark = make(Declaring)
    baseline = {"baseline": arm(benchmark, **BEFORE)}
    verdict = Findings(benchmark, arm(benchmark, **BEFORE | changes), baseline).verdict
    assert verdict.word == word
    assert reason in verdict.sentence


def test_a_sweep_bars_what_breaks_a_guard():
    benchmark = make(Declaring)
    settings = [{"penalty": 100, "cover": 0.7}, {"penalty": 150, "tact": 5}, {"penalty": 250}, {}]
    *candidates, baseline = (scored(benchmark, arm(benchmark, **BEFORE | s)) for s in settings)
    selection = select(candidates, baseline, 0.02, seed=0)
    assert selection.ranking.best == 2
    assert selection.ranking.barred == {0: "loses Cover", 1: "loses tact"}
    assert "kept Cover within 2 points and kept tact within 1 points" in selection.sentences[0]
    assert select(candidates, baseline, 0.15, seed=0).ranking.best == 0


def test_tables_and_bars_from_the_stored_folder(tmp_path):
    run = stored_new(tmp_path, penalty=200, cover=0.7)
    table = comparison(run, key_metrics(run))
    assert [[cell.text for cell in row[:4]] for row in table.rows[:2]] == [
        ["Penalty", "300.0", "200.0", "-100.0"],
        ["Cover (%)", "80.0", "70.0", "-10.0"],
    ]
    assert [row[0].text for row in table.rows[2:4]] == ["length (words)", "tact"]
    bars = [row[-1] for row in table.rows[:2]]
    assert [bar.tone for bar in bars] == ["helped", "harmed"]
    assert [bar.interval.low for bar in bars] == [-1, -1]  # each unit has a scale to itself
    assert paper_table([run]).header[2:] == ["new\nPenalty", "new\nCover (%)", "new\nverdict"]


def test_the_frontier_from_the_stored_folders(tmp_path):
    points = [(250, 0.8), (100, 0.6), (280, 0.7)]
    runs = [stored_new(tmp_path / str(p), penalty=p, cover=cover) for p, cover in points]
    ((_, caption, figure),) = frontier(runs)
    (axis,) = figure.axes
    assert (axis.get_xlabel(), axis.get_ylabel()) == ("Cover (%)", "Penalty")
    assert "lower and further right" in caption
    lines = {line.get_label(): line.get_xydata() for line in axis.lines}
    assert lines["frontier"] == pytest.approx(np.array([[80, 250], [60, 100]]), rel=0.01)
    assert lines["baseline"] == pytest.approx(np.array([[80, 300]]), rel=0.01)


def test_a_plug_in_with_only_a_headline_gets_the_usual_meaning_of_each_name():
    benchmark = make(HeadlineOnly)
    before = {"chair_i": 0.3, "recall": 0.8, "score": 50, "wer": 0.1}
    settings = [{"chair_i": 0.1, "recall": 0.7}, {"chair_i": 0.2, "wer": 0.3}, {"recall": 0.1}, {}]
    *candidates, baseline = (scored(benchmark, arm(benchmark, **before | s)) for s in settings)
    selection = select(candidates, baseline, 0.02, seed=0)
    assert selection.ranking.barred == {0: "loses recall", 2: "recall collapsed"}
    assert selection.held_out.sentence.startswith("Steering helped, at a cost: CHAIRi")
    assert benchmark.declarations["score"].scale == 1


@pytest.mark.parametrize("kind", ["chair", "yes_no"])
def test_a_folder_without_declarations_gives_the_same_tables(tmp_path, kind):
    config = (chair_config if kind == "chair" else yes_no_config)(tmp_path, 12)
    samples = config.benchmark.samples()
    answer = captions if kind == "chair" else guesses
    today = stored(tmp_path / "run", config, answer(samples, 0.8, 0.1), answer(samples, 0.7, 0.4))
    (tmp_path / "run" / DECLARATIONS).unlink()
    earlier = Run.read(tmp_path / "run")
    assert paper_table([earlier]) == paper_table([today])
    assert comparison(earlier, key_metrics(earlier)) == comparison(today, key_metrics(today))
    assert Plane.of(earlier).rival.name == ("chair_i" if kind == "chair" else "precision")


def test_damaged_declarations_are_named(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "run_v1", tmp_path / "run")
    (folder / DECLARATIONS).write_text(json.dumps([{"nom": "accuracy"}]))
    with pytest.raises(SteerexpError, match="does not hold a whole run"):
        Run.read(folder)


def test_a_wrong_declaration_is_refused():
    with pytest.raises(SteerexpError, match="unit='percent'"):
        Metric("cover", unit="percent")
    with pytest.raises(SteerexpError, match="higher or lower"):
        Metric("cover", guard="coverage")
    with pytest.raises(SteerexpError, match="no headline metric"):
        make(Numbers).samples()


def test_the_report_shows_the_notes_of_the_benchmark_and_the_calibration(tmp_path):
    config = chair_config(tmp_path, 4)
    result = Result(config, tmp_path / "run", captions(config.benchmark.samples(), 0.8, 0.1))
    result = replace(result, facts={"seconds": 1.0, "calibration": "on few media"})
    _, *notes = run_section(result, result.as_run(write_result(result))).sentences
    assert [note.split(":")[0] for note in notes] == ["calibration", "vocabulary"]
