"""What a sweep computes and writes. Ray only moves this work elsewhere: see test_ray.py."""

import json
import shutil
from pathlib import Path

import pytest

from tests.sweeps.conftest import IN_PROCESS, responses, stored, table


@pytest.mark.parametrize("decoding", ["greedy", "sample"])
def test_a_sweep_equals_separate_runs_for_any_number_of_shards(cli, base, decoding):
    # Points share their random draws, so short samples often coincide.
    base = [*base, f"decoding={decoding}", "decoding.max_new_tokens=24", "engine.batch_size=null"]
    for n, point in enumerate([("vs", 0.3), ("vs", 0.9), ("avs", 0.3), ("avs", 0.9)]):
        overrides = "method={} schedule.lambda={}".format(*point).split()
        cli(*base, *overrides, f"cache_dir=cache{n}", f"output_dir=alone/{n}")
    alone = responses("alone")
    assert len({repr(answers) for answers in alone.values()}) == 4

    for shards in 1, 3, 9:
        folders = f"cache_dir=shards{shards}", f"output_dir=out{shards}"
        points = "method=vs,avs", "schedule.lambda=0.3,0.9"
        cli(*IN_PROCESS, *base, *points, *folders, f"hydra.sweeper.shards={shards}")
        assert responses(f"out{shards}") == alone


def test_points_share_the_model_the_encoder_and_the_baseline(cli, grid, seen):
    cli(*IN_PROCESS, *grid, "hydra.sweeper.shards=2")
    assert (len(seen("load")), len(seen("encode")), len(stored())) == (1, 4, 32)
    assert sorted(float(row["schedule.lambda"]) for row in table()) == [0.5, 1, 2]
    assert all(row["accuracy"] for row in table())


def test_a_stored_sweep_starts_no_ray_and_loads_no_weights(cli, grid, seen, monkeypatch):
    cli(*IN_PROCESS, *grid)
    monkeypatch.setattr("steerexp.sweeps.driver.connected", pytest.fail)
    cli("-m", *grid, "output_dir=again")
    assert len(seen("load")) == 1
    assert responses("again") == responses()


def test_a_wider_grid_computes_only_its_new_points(cli, grid):
    cli(*IN_PROCESS, *grid)
    cli(*IN_PROCESS, *grid, "schedule.lambda=0.5,1,2,3")
    assert len(stored()) == len(set(stored())) == 40


def test_sweeps_over_models_and_benchmarks_name_their_folders_by_content(cli, base, checkpoint):
    points = [*base, f"model.path=weights,{checkpoint('smolvlm', 1)}", "benchmark.limit=1,2"]
    for extra in [], [], ["seed=5"]:
        cli(*IN_PROCESS, *points, "output_dir=null", *extra)
    sweeps = list(Path("outputs").iterdir())
    assert [len(list(sweep.glob("points/*/predictions.jsonl"))) for sweep in sweeps] == [4, 4]


def test_a_failing_point_is_named_and_sinks_no_other(cli, grid, undisturbed, seen):
    with pytest.raises(SystemExit, match=r"1 of 4 .* at schedule.lambda=3e\+38: logits are not"):
        cli(*IN_PROCESS, *grid, "schedule.lambda=0.5,3e38,1,2", "hydra.sweeper.shards=4")
    assert responses() == undisturbed
    assert sum("not finite" in row["error"] for row in table()) == 1
    assert len(seen("encode")) < 12  # the search for it does not start anew at each image


def test_an_unreadable_file_is_found_before_any_point_runs(cli, base, questions):
    shutil.copytree(questions["image"].parent, "damaged")
    Path("damaged/2.png").write_text("no picture")
    tables = f"benchmark.path={questions['image']},damaged/image.jsonl"
    with pytest.raises(SystemExit, match=r"damaged/image.jsonl: .*unreadable: .*2.png"):
        cli(*IN_PROCESS, *base, tables)
    assert not responses()
    assert not list(Path("cache").rglob("*.jsonl"))


def test_calibration_runs_once_for_all_points_and_is_kept(cli, base, seen):
    points = [*base, "method=steer", "calibration.embedded=true", "schedule.lambda=1,2"]
    assert cli(*IN_PROCESS, *points).err.count("Calibrating") == 1
    assert "Calibrating" not in cli(*IN_PROCESS, *points, "schedule.lambda=3,4").err
    assert len(list(Path("cache/calibration").iterdir())) == 1
    assert sorted(float(row["schedule.lambda"]) for row in table()) == [3, 4]
    assert len(responses()) == 2


def test_a_setting_that_no_method_reads_is_reported_first(cli, base):
    log = cli(*IN_PROCESS, *base, "method=vs", "schedule.beta=0.1,0.2").err
    assert log.startswith("warning: schedule.beta has no effect on method=vs")


@pytest.mark.parametrize("sweeper", ["tune", "basic"])
def test_jobs_of_other_tasks_keep_their_own_folders_and_name_each_failure(
    cli, base, sweeper, capsys
):
    cli(*base, "output_dir=run")
    rows = Path("run/predictions.jsonl").read_text().splitlines()
    for word in "yes", "no":
        lines = [json.dumps(json.loads(row) | {"response": word}) for row in rows]
        Path(f"{word}.jsonl").write_text("\n".join(lines))
    files = "predictions=lost.jsonl,yes.jsonl,gone.jsonl,no.jsonl"
    with pytest.raises(SystemExit, match=r"lost\.jsonl"):
        cli("-m", *base, f"hydra/sweeper={sweeper}", "task=score", files)
    assert "gone.jsonl" in capsys.readouterr().err
    metrics = [json.loads(file.read_text()) for file in Path("out").glob("*/metrics.json")]
    assert sorted(point["recall"] for point in metrics) == [0, 1]


def test_hydras_basic_sweeper_gives_the_same_answers(cli, grid, undisturbed):
    cli("-m", *grid, "hydra/sweeper=basic")
    assert responses() == undisturbed


def test_a_sweep_over_methods_prints_and_writes_the_table(cli, base):
    shown = cli(*IN_PROCESS, *base, "method=vs,avs,vcd").out
    assert "allow for the 3 settings" in shown.partition("All results")[2]
    rows = [line.split(" & ")[0] for line in Path("out/table.tex").read_text().splitlines()]
    assert {"Unsteered", "VS", "AVS", "VCD"} <= {*rows}
