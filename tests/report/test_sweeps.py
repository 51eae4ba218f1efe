import csv
import json
import shutil
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from steerexp.benchmarks import Answer, Sample
from steerexp.media import Medium
from steerexp.report.terminal import show
from steerexp.stats.ranking import halves, split
from steerexp.sweeps.summary import SweepRow, write_summary
from tests.report.helpers import (
    captions,
    chair_config,
    configured,
    guesses,
    saying,
    sweep_row,
    with_schedule,
    write_rows,
    yes_no_config,
)


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def over_lambda(folder, config, arms, baseline):
    return [
        sweep_row(
            folder,
            with_schedule(config, lambda_=n / 10),
            {"schedule.lambda": n / 10},
            arm,
            baseline,
        )
        for n, arm in enumerate(arms, 1)
    ]


def summarised(rows, folder):
    show(write_summary(rows, folder).sections, folder)
    records = read_csv(folder / "results.csv")
    return records, [n for n, record in enumerate(records) if record["best"] == "True"]


@given(st.lists(st.integers(0, 20), min_size=1), st.integers(0, 99))
def test_the_halves_share_no_medium_and_lose_no_question(photos, seed):
    samples = [Sample(str(n), (Medium("image", bytes([p])),), "") for n, p in enumerate(photos)]
    choosing, held_out = split(samples, seed)
    first, second = ({sample.media for sample in half} for half in (choosing, held_out))
    assert not first & second
    assert len(first) - len(second) in (0, 1)
    assert len(choosing) + len(held_out) == len(samples)


def test_the_best_is_chosen_on_one_half_and_reported_on_the_other(tmp_path, capsys):
    config = yes_no_config(tmp_path)
    samples = config.benchmark.samples()
    baseline, perfect, good = (guesses(samples, skill) for skill in (0.3, 9, 1.5))
    choosing = halves(40, config.seed)[0]
    lucky = [(perfect if n // 6 in choosing else baseline)[n] for n in range(len(samples))]
    records, best = summarised(over_lambda(tmp_path, config, [good, lucky], baseline), tmp_path)
    assert float(records[0]["accuracy"]) > float(records[1]["accuracy"])
    assert best == [1]
    assert records[1]["held_out/verdict"] == "unclear"
    assert float(records[1]["held_out/difference/accuracy"]) == 0
    assert "unclear on held-out media, with lambda=0.2" in capsys.readouterr().out
    assert {file.name for file in (tmp_path / "figures").iterdir()} == {"curve.png", "frontier.png"}


@pytest.mark.parametrize(("limit", "winner"), [(0.02, 2), (0.5, 1)])
def test_neither_gibberish_nor_saying_less_wins(tmp_path, limit, winner):
    config = chair_config(tmp_path, overrides=[f"report.max_recall_loss={limit}"])
    samples = config.benchmark.samples()
    baseline = captions(samples, 0.8, 0.3)
    arms = [saying(baseline, "a " * 50), captions(samples, 0.6, 0), captions(samples, 0.8, 0.1)]
    records, best = summarised(over_lambda(tmp_path, config, arms, baseline), tmp_path)
    assert best == [winner]
    assert records[0]["barred"] == "repetitive, recall collapsed"
    assert records[0]["rank"] == "3"


@pytest.mark.parametrize(
    ("has_baseline", "verdict"), [(True, "do not steer"), (False, "no choice")]
)
def test_nothing_is_crowned_unless_it_beats_the_baseline(tmp_path, capsys, has_baseline, verdict):
    config = yes_no_config(tmp_path)
    samples = config.benchmark.samples()
    arms = [guesses(samples, 1), guesses(samples, 0.5)]
    rows = over_lambda(tmp_path, config, arms, arms[0] if has_baseline else None)
    assert summarised(rows, tmp_path)[1] == []
    assert f"Verdict: {verdict}" in capsys.readouterr().out


def test_each_model_has_its_own_ranking(tmp_path):
    rows = []
    for model, skill in ("smolvlm", 0.2), ("llava", 1):
        config = yes_no_config(tmp_path, overrides=[f"model={model}"])
        samples = config.benchmark.samples()
        arms = [guesses(samples, skill + 0.2), guesses(samples, skill + 0.7)]
        rows += over_lambda(tmp_path / model, config, arms, guesses(samples, skill))
    assert summarised(rows, tmp_path)[1] == [1, 3]
    page = (tmp_path / "report.html").read_text()
    assert page.index("on held-out media") < page.index("All results")


def test_failed_points_keep_their_row_and_no_cell_is_a_formula(tmp_path):
    swept = {"benchmark.prompt": "=1+1", "schedule.lambda": -0.5, "schedule.layers": "-3..-1"}
    write_summary([SweepRow(swept, None, {}, "@boom")], tmp_path)
    (record,) = read_csv(tmp_path / "results.csv")
    assert list(record.values()) == ["'=1+1", "-0.5", "'-3..-1", "'@boom"]
    assert "@boom" in (tmp_path / "report.html").read_text()


@pytest.fixture
def grid(tmp_path):
    """A finished 2 x 2 sweep whose label file is gone."""
    config = chair_config(tmp_path)
    config = config.model_copy(update={"model": config.model.model_copy(update={"name": "a_b|c%"})})
    samples = config.benchmark.samples()
    rows = [
        sweep_row(
            tmp_path / "sweep",
            with_schedule(config, lambda_pos=pos, lambda_neg=neg),
            {"schedule.lambda_pos": pos, "schedule.lambda_neg": neg},
            captions(samples, 0.8, 0.3 - pos - neg),
            captions(samples, 0.8, 0.3),
        )
        for pos in (0.0, 0.1)
        for neg in (0.0, 0.15)
    ]
    config.benchmark.path.unlink()
    return rows


def test_stored_runs_merge_into_the_papers_layout(cli, grid, tmp_path):
    cli("task=report", f"report.runs=[sweep,{grid[0].result.folder}]", "output_dir=merged")
    merged = tmp_path / "merged"
    baseline, *points = read_csv(merged / "table.csv")
    assert baseline["method"] == "none"
    assert float(baseline["chair CHAIRi (%)"]) == round(
        100 * grid[0].metrics["baseline/chair_i"], 2
    )
    assert {point["method"]: float(point["chair CHAIRi (%)"]) for point in points} == {
        "asd lambda_pos={:g} lambda_neg={:g}".format(*row.swept.values()): round(
            100 * row.metrics["chair_i"], 2
        )
        for row in grid
    }
    assert r"| a\_b\|c% |" in (merged / "table.md").read_text()
    assert r"\textit{a\_b\textbar{}c\%}" in (merged / "table.tex").read_text()
    for name in "heat_map", "frontier", "chair_by_length":
        assert (merged / "figures" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (merged / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")


def test_runs_with_the_same_settings_but_other_results_both_keep_a_row(cli, grid, tmp_path):
    first = grid[0].result.folder
    second = shutil.copytree(first, tmp_path / "again")
    metrics = json.loads((first / "metrics.json").read_text())
    (second / "metrics.json").write_text(json.dumps(metrics | {"chair_i": 0.99}))
    cli("task=report", f"report.runs=[{first},again]", "output_dir=merged")
    methods = [row["method"] for row in read_csv(tmp_path / "merged" / "table.csv")]
    assert methods == ["none", "asd", "asd (again)"]


@pytest.mark.parametrize(
    ("runs", "metrics", "message"),
    [
        ("[]", None, "needs report.runs"),
        ("[nowhere]", None, "there is no folder"),
        ("[run]", None, "holds no run"),
        ("[run]", '{"format_version": 1}', "holds no run"),
        ("[run]", '{"format_version": 2}', "format version 2"),
        ("[run]", '{"format_ver', "does not hold a whole run"),
    ],
)
def test_what_cannot_be_merged_is_refused_in_one_line(cli, tmp_path, runs, metrics, message):
    (tmp_path / "run").mkdir()
    if metrics:
        (tmp_path / "run" / "metrics.json").write_text(metrics)
    with pytest.raises(SystemExit, match=f"^error: [^\n]*{message}[^\n]*$"):
        cli("task=report", f"report.runs={runs}")


@pytest.mark.parametrize(("truth", "verdict"), [("a dog", "unclear on held"), (None, "no choice")])
def test_a_sweep_on_one_question_claims_nothing(cli, tmp_path, truth, verdict):
    row = {"image": "a.png", "question": "What?", "answer": truth}
    config = configured(
        "benchmark=custom", f"benchmark.path={write_rows(tmp_path / 'q.jsonl', [row])}"
    )
    (sample,) = config.benchmark.samples()
    dog, cat = ([Answer(sample, text)] for text in ("a dog", "a cat"))
    summarised(over_lambda(tmp_path / "sweep", config, [cat, dog], cat), tmp_path)
    assert f"Verdict: {verdict}" in cli("task=report", "report.runs=[sweep]").out


def test_divisions_and_columns_can_be_chosen_when_merging(cli, tmp_path):
    config = configured("benchmark=pope")
    samples = [
        replace(sample, subsets=(["random", "popular"][n // 120],))
        for n, sample in enumerate(yes_no_config(tmp_path).benchmark.samples())
    ]
    (row,) = over_lambda(tmp_path / "sweep", config, [guesses(samples, 1)], None)
    layout = "+report.columns.pope=[yes_rate]", "report.divisions=[popular,adversarial]"
    cli("task=report", "report.runs=[sweep]", "output_dir=merged", *layout)
    table = read_csv(tmp_path / "merged" / "table.csv")
    assert {line["division"]: float(line["yes rate (%)"]) for line in table} == {
        "popular": round(100 * row.metrics["popular/yes_rate"], 2),
        "total": round(100 * row.metrics["yes_rate"], 2),
    }
