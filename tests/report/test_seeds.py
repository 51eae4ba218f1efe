"""`benchmark.seed` chooses the test, and `seed` repeats it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import steerexp
from steerexp.experiment.pooling import pooled
from steerexp.experiment.records import Run, by_context
from steerexp.experiment.session import Session
from steerexp.report.results_table import paper_table
from steerexp.report.terminal import show
from steerexp.sweeps.summary import write_summary
from tests.report.helpers import as_method, configured, guesses, saying, sweep_row, yes_no_config
from tests.report.test_sweeps import read_csv

TESTS = Path(__file__).parents[1]


def drawn(*overrides):
    return [sample.id for sample in Session().samples(configured("benchmark.limit=2", *overrides))]


def over_seeds(folder, config, arms, baselines, method="vcd"):
    return [
        sweep_row(folder / method, as_method(config, method, seed), {"seed": seed}, arm, baseline)
        for seed, (arm, baseline) in enumerate(zip(arms, baselines, strict=True))
    ]


def read_back(rows):
    return [Run.read(row.result.folder) for row in rows]


def test_only_the_benchmarks_seed_draws_the_media():
    assert drawn("seed=3") == drawn() != drawn("benchmark.seed=3")
    as_in_the_first_release = configured("benchmark.limit=2").benchmark.samples(3)
    assert drawn("benchmark.seed=3") == [sample.id for sample in as_in_the_first_release]


def test_a_users_yaml_file_needs_no_seed_key(cli, monkeypatch, questions):
    configs = []
    monkeypatch.setattr("steerexp.tasks.dispatch.run", configs.append)
    monkeypatch.syspath_prepend(TESTS / "plugins_v1")
    own = "benchmark=questions", f"benchmark.path={questions['image']}", "benchmark.limit=1"
    cli("--config-dir", TESTS / "plugins_v1/conf", *own, "benchmark.seed=3")
    (config,) = configs
    assert Session().samples(config) == config.benchmark.samples(3) != config.benchmark.samples(0)


def test_python_has_both_seeds(checkpoint, tmp_path):
    model = steerexp.load("llava", path=str(checkpoint("llava")), dtype="float32")

    def asked(**seeds):
        found = model.evaluate("demo", limit=2, max_new_tokens=1, **seeds)
        return [answer.sample.id for answer in found.answers]

    assert asked(seed=3) == drawn()
    assert asked(benchmark_seed=3) == drawn("benchmark.seed=3")


def test_a_sweep_over_seeds_gives_the_mean_the_spread_and_one_verdict(cli, tmp_path, capsys):
    config, folder = yes_no_config(tmp_path, overrides=["decoding=sample"]), tmp_path / "sweep"
    samples = config.benchmark.samples()
    arms = [guesses(samples, 1.5, seed=seed) for seed in range(3)]
    rows = over_seeds(folder, config, arms, [guesses(samples, 0.5, seed=s) for s in (7, 8, 9)])
    summary = write_summary(rows, folder)
    show(summary.sections, folder)
    ours, theirs = ([r.metrics[key] for r in rows] for key in ("accuracy", "baseline/accuracy"))

    shown = capsys.readouterr().out
    assert (shown.count("Verdict:"), shown.count("Verdict: helped over 3 seeds")) == (1, 1)
    figure = f"{100 * np.mean(ours):.2f}", f"{100 * np.std(ours, ddof=1):.2f}"
    assert " ± ".join(figure) in shown
    assert "</b> <small>± ".join(figure) in (folder / "report.html").read_text()
    baseline, method = read_csv(folder / "table.csv")
    assert (method["custom accuracy (%)"], method["custom accuracy (%) sd"]) == figure
    assert baseline["custom accuracy (%)"] == f"{100 * np.mean(theirs):.2f}"
    for overall in map(summary.overall.get, rows):
        assert overall["overall/accuracy"] == pytest.approx(np.mean(ours))
        assert (overall["overall/verdict"], overall["overall/seeds"]) == ("helped", 3)
    cli("task=report", "report.runs=[sweep]", "output_dir=merged")
    assert (tmp_path / "merged/table.tex").read_text() == (folder / "table.tex").read_text()


def test_seeds_narrow_the_interval_only_if_their_answers_differ(tmp_path):
    config = yes_no_config(tmp_path)
    samples = config.benchmark.samples()

    def width(name, noises):
        arms = [guesses(samples, 1, seed=noise) for noise in noises]
        baselines = [guesses(samples, 1, seed=noise + 50) for noise in noises]
        (run,) = pooled(read_back(over_seeds(tmp_path / name, config, arms, baselines)))
        _, low, high = run.finding(run.headline[0]).difference
        return high - low

    alone = width("alone", [0])
    assert width("alike", [0] * 4) == pytest.approx(alone, rel=1e-4)
    assert width("varied", range(4)) == pytest.approx(alone / 2, rel=0.3)


def test_one_degenerate_seed_makes_the_method_degenerate_and_bars_it(tmp_path):
    config = yes_no_config(tmp_path)
    samples = config.benchmark.samples()
    good, baselines = guesses(samples, 9), [guesses(samples, 0.2)] * 3
    rows = over_seeds(tmp_path, config, [good, saying(good, "Yes."), good], baselines)
    rows += over_seeds(tmp_path, config, [guesses(samples, 0.6)] * 3, baselines, "vdd")
    write_summary(rows, tmp_path)
    records = read_csv(tmp_path / "results.csv")
    assert [record["overall/verdict"] for record in records] == ["degenerate"] * 3 + ["helped"] * 3
    assert [record["best"] for record in records] == ["False"] * 3 + ["True"] * 3


@pytest.mark.parametrize(("decoding", "num_baselines"), [("greedy", 1), ("sample", 2)])
def test_methods_with_other_seeds_share_only_a_greedy_baseline(tmp_path, decoding, num_baselines):
    config = yes_no_config(tmp_path, overrides=[f"decoding={decoding}"])
    answers = [guesses(config.benchmark.samples(), 1)]
    rows = over_seeds(tmp_path, config, answers * 2, answers * 2)
    rows += over_seeds(tmp_path, config, answers, answers, "vdd")
    assert len(by_context(pooled(read_back(rows)))) == num_baselines


def first_release(folder, seed, **metrics):
    shutil.copytree(TESTS / "run_v1", folder)
    config = yaml.safe_load((folder / "config.yaml").read_text())
    (folder / "config.yaml").write_text(yaml.safe_dump(config | {"seed": seed}))
    stored = json.loads((folder / "metrics.json").read_text())
    (folder / "metrics.json").write_text(json.dumps(stored | metrics))
    return Run.read(folder)


def test_runs_of_the_first_release_are_pooled_only_if_they_drew_the_same_media(tmp_path):
    runs = [first_release(tmp_path / str(seed), seed, accuracy=seed / 10) for seed in (0, 1)]
    other = first_release(tmp_path / "3", 3, data_digest="another draw")
    together, apart = settings = pooled([*runs, other])
    assert (together.num_seeds, together.metrics["accuracy"]) == (2, 0.05)
    assert (apart.num_seeds, apart.settings["benchmark.seed"]) == (1, 3)
    headings = {heading for heading, _ in paper_table(settings).printed_header}
    assert headings == {"", "Demo seed=0 (1 medium)", "Demo seed=3 (1 medium)"}
