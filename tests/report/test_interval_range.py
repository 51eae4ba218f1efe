"""An interval stays within the changes that its metric allows."""

from math import inf

import pytest

from steerexp.experiment.pooling import pooled
from steerexp.experiment.records import Run
from steerexp.scoring.metrics import Metric
from steerexp.stats.bootstrap import Difference, clip_to_range
from steerexp.stats.findings import Finding, Findings
from tests.report.helpers import field, guesses, yes_no_config


def get_interval_ends(metrics):
    return [value for key, value in metrics.items() if key.endswith(("/low", "/high"))]


@pytest.mark.parametrize("kind", ["chair", "yes_no"])
def test_joint_intervals_on_few_media_stay_in_range(tmp_path, kind):
    runs = pooled([Run.read(row.result.folder) for row in field(tmp_path, kind, num_media=2)])
    assert max(abs(end) for run in runs for end in get_interval_ends(run.metrics)) == 1


def test_auroc_interval_stays_in_range(tmp_path):
    benchmark = yes_no_config(tmp_path, 4, 2).benchmark
    samples, ends = benchmark.samples(), []
    for seed in range(8):
        baseline = {"baseline": guesses(samples, -0.6, seed=seed)}
        ends += get_interval_ends(Findings(benchmark, guesses(samples, 9), baseline).metrics())
    assert max(map(abs, ends)) == 1


@pytest.mark.parametrize(
    ("metric", "value", "expected_high"),
    [
        (Metric("chair_i"), 0.5, 1),
        (Metric("rating", unit="points", maximum=6), 3, 6),
        (Metric("wer"), 0.5, 9),
        (Metric("english/wer"), 0.5, 9),
        (Metric("penalty", unit="points"), 0.5, 9),
        (Metric("declared_ratio", maximum=inf), 0.5, 9),
        (Metric("undeclared_ratio"), 2, 9),
    ],
)
def test_only_bounded_metrics_are_clipped(metric, value, expected_high):
    expected = Difference(0, -expected_high, expected_high)
    assert clip_to_range(metric, Difference(0, -9, 9), value) == expected


def test_stored_interval_is_clipped_when_read():
    stored = {"difference/auroc": 0.8, "difference/auroc/low": 0.4, "difference/auroc/high": 1.2}
    assert Finding.read(Metric("auroc"), stored).difference == (0.8, 0.4, 1)
