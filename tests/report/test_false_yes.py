"""The false-yes rate in metrics, verdicts and tables."""

import json

import pytest

from steerexp.benchmarks import Answer
from steerexp.experiment.pooling import pooled
from steerexp.experiment.records import DECLARATIONS, Run
from steerexp.report.layouts import key_metrics, ranked
from steerexp.report.results_table import paper_table
from steerexp.report.tables import Cell
from steerexp.stats.findings import Findings
from tests.report.helpers import as_method, guesses, sweep_row, yes_no_config


@pytest.fixture
def config(tmp_path):
    return yes_no_config(tmp_path, 60)


def store_run(directory, config, method, skill, bias):
    """The baseline is biased towards no."""
    samples = config.benchmark.samples()
    arms = guesses(samples, skill, bias), guesses(samples, 1.5, bias=-1.4)
    row = sweep_row(directory, as_method(config, method), {"method": method}, *arms)
    return Run.read(row.result.folder)


def test_rate_counts_yes_answers_among_negative_questions(config):
    samples = config.benchmark.samples()
    negatives = [sample for sample in samples if sample.answer == "no"]
    positives = [Answer(sample, "Yes") for sample in samples if sample.answer == "yes"]
    answers = list(map(Answer, negatives, ["Yes", "No", "No", "Perhaps"]))
    assert config.benchmark.score(answers + positives)["false_yes_rate"] == 0.25
    assert "false_yes_rate" not in config.benchmark.score(positives)


@pytest.mark.parametrize(
    ("skill", "bias", "word", "has_risen"),
    [
        (1.5, 0.5, "helped", True),
        (1.5, 1.4, "unclear", True),
        (0.2, 0.5, "harmed", True),
        (0, 9, "degenerate", True),
        (3, -1.4, "helped", False),
    ],
)
def test_verdict_names_a_clear_rise(config, skill, bias, word, has_risen):
    samples = config.benchmark.samples()
    baseline = {"baseline": guesses(samples, 1.5, bias=-1.4)}
    metrics = Findings(config.benchmark, guesses(samples, skill, bias), baseline).metrics()
    assert metrics["verdict"] == word
    assert (metrics["difference/false_yes_rate/low"] > 0) == has_risen
    assert ("false-yes rate went from" in metrics["reasons"]) == has_risen


def test_every_table_shows_the_rate(config, tmp_path):
    stored = store_run(tmp_path, config, "vs", 1.5, 0.5), store_run(tmp_path, config, "a", 3, -1.4)
    runs = pooled([run.with_report({"columns": {"custom": ["recall"]}}) for run in stored])
    assert "false-yes rate" in [metric.label for metric in key_metrics(runs[0])]
    assert "false-yes rate\n(%)" in ranked(runs, [{}, {}], [Cell(), Cell()]).header
    table = paper_table(runs)
    assert "custom\nfalse-yes rate (%)" in table.header
    assert [str(row[-1]) for row in table.rows[1:]] == ["helped (false-yes rate rose)", "helped"]
    assert ["false-yes rate" in run.metrics["reasons"] for run in runs] == [True, False]


def test_rate_is_derived_for_a_run_that_stored_none(config, tmp_path):
    expected = store_run(tmp_path, config, "vs", 1, 0.5)
    metrics = {key: value for key, value in expected.metrics.items() if "false_yes" not in key}
    declared = [m.as_json() for m in expected.declarations if m.name != "false_yes_rate"]
    (expected.folder / "metrics.json").write_text(json.dumps(metrics))
    (expected.folder / DECLARATIONS).write_text(json.dumps(declared))
    actual = Run.read(expected.folder)
    for key in "false_yes_rate", "baseline/false_yes_rate":
        assert actual.metrics[key] == expected.metrics[key]
    assert "custom\nfalse-yes rate (%)" in paper_table(pooled([actual])).header
