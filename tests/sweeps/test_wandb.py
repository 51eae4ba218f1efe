import json
import struct
from pathlib import Path

import pytest
import wandb
from PIL import Image
from wandb.proto.wandb_internal_pb2 import Record

from steerexp.core.errors import SteerexpError
from steerexp.experiment import tracking
from steerexp.experiment.folders import OutputFolder
from tests.sweeps.conftest import IN_PROCESS, responses

KEY = "0123456789" * 4


def records(file):
    """An offline run's log: 32 KiB blocks of chunks, each with a checksum, length and kind."""
    data, at, record = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (left := -at % 32768) in range(1, 7):
            at += left
        _, length, kind = struct.unpack_from("<IHB", data, at)
        record += data[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):  # whole, or the last part
            yield Record.FromString(record)
            record = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def logged_runs(folder="out"):
    runs = {}
    for file in Path(folder).glob("**/wandb/offline-run-*/*.wandb"):
        run = {"files": file.with_name("files"), "logged": {}}
        for record in records(file):
            match record.WhichOneof("record_type"):
                case "run":
                    run |= {
                        "group": record.run.run_group,
                        "tags": list(record.run.tags),
                        "config": values(record.run.config.update),
                    }
                    runs[record.run.display_name] = run
                case "history":
                    run["logged"] |= values(record.history.item)
                case "summary":
                    run["logged"] |= values(record.summary.update)
                case "exit":
                    run["exit"] = record.exit.exit_code
    return runs


def predictions(run):
    table = json.loads((run["files"] / run["logged"]["predictions.path"]).read_text())
    return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


def test_a_run_logs_its_config_metrics_predictions_and_figures(cli, base, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    log = cli(*base, "wandb.enabled=true", "schedule.lambda=0.25")
    assert f"wandb sync {Path('out/wandb').absolute()}/offline-*" in log.err
    (run,) = logged_runs().values()
    assert (run["config"]["schedule.lambda"], run["config"]["method.name"]) == (0.25, "avs")
    metrics = json.loads(Path("out/metrics.json").read_text())
    assert all(run["logged"][name] == metrics[name] for name in ("accuracy", "baseline/f1"))
    assert [(row["id"], row["response"], row["baseline_response"]) for row in predictions(run)] == (
        responses()["avs", 0.25]
    )
    figures = {file.read_bytes() for file in Path("out/figures").glob("*.png")}
    assert figures
    assert {file.read_bytes() for file in run["files"].rglob("*.png")} == figures  # and no media
    written = [file.read_bytes() for file in Path("out").rglob("*") if file.is_file()]
    assert not any(KEY.encode() in text for text in [*written, (log.out + log.err).encode()])


def test_a_sweep_logs_one_closed_run_for_each_point_even_if_one_fails(cli, grid):
    with pytest.raises(SystemExit):
        cli(*IN_PROCESS, *grid, "schedule.lambda=1,3e38,2", "wandb.enabled=true")
    runs = logged_runs()
    assert {name: (run["group"], run["exit"]) for name, run in runs.items()} == {
        "schedule.lambda=1": ("out", 0),
        "schedule.lambda=3e+38": ("out", 1),
        "schedule.lambda=2": ("out", 0),
    }
    assert "not finite" in runs["schedule.lambda=3e+38"]["logged"]["error"]
    for strength in 1, 2:
        rows = predictions(runs[f"schedule.lambda={strength}"])
        assert [row["response"] for row in rows] == [r[1] for r in responses()["steer", strength]]


def test_each_seed_logs_the_mean_and_the_verdict_of_all(cli, base):
    cli(*IN_PROCESS, *base, "decoding=sample", "seed=0,1", "wandb.enabled=true")
    first, second = (run["logged"] for run in logged_runs().values())
    mean = (first["accuracy"] + second["accuracy"]) / 2
    for logged in first, second:
        assert (logged["overall/seeds"], logged["overall/accuracy"]) == (2, mean)
        assert logged.keys() >= {"overall/spread/accuracy", "overall/verdict"}


def test_the_jobs_of_a_launcher_form_one_group(cli, grid):
    cli("-m", *grid, "schedule.lambda=1,2", "hydra/sweeper=basic", "wandb.enabled=true")
    first, second = logged_runs().values()
    assert first["group"] == second["group"] != ""


@pytest.mark.parametrize(("model", "modality"), [("smolvlm", "image"), ("qwen2_audio", "audio")])
def test_media_is_uploaded_on_request(cli, checkpoint, questions, model, modality):
    cli(
        *(f"model={model}", f"model.path={checkpoint(model)}", "model.dtype=float32"),
        *("benchmark=custom", f"benchmark.path={questions[modality]}", "method=none"),
        *("decoding.max_new_tokens=1", "output_dir=out"),
        *("wandb.upload_media=true", "wandb.max_rows=3"),
    )
    (run,) = logged_runs().values()
    assert ["media_1" in row for row in predictions(run)] == [True] * 3
    (log,) = Path("out").rglob("*.wandb")
    paths = [entry.path for record in records(log) for entry in record.artifact.manifest.contents]
    assert sum(path.startswith("media/") for path in paths) == 2


def test_one_switch_turns_it_off(cli, base):
    assert "W&B" not in cli(*base, "wandb.enabled=false").err
    assert not Path("out/wandb").exists()


@pytest.mark.parametrize(
    ("variables", "netrc", "mode"),
    [
        ({}, "", "offline"),
        ({"WANDB_MODE": "online"}, "", "offline"),
        ({"WANDB_API_KEY": KEY}, "", "online"),
        ({}, f"machine api.wandb.ai login user password {KEY}", "online"),
        ({}, f"machine example.org login user password {KEY}", "offline"),
        ({"WANDB_API_KEY": KEY, "WANDB_MODE": "offline"}, "", "offline"),
        ({"WANDB_API_KEY": KEY, "WANDB_MODE": "dryrun"}, "", "offline"),
        ({"WANDB_API_KEY": KEY, "WANDB_MODE": "disabled"}, "", "disabled"),
    ],
)
def test_it_is_online_only_for_a_user_who_is_logged_in(
    variables, netrc, mode, tmp_path, monkeypatch
):
    (tmp_path / "netrc").write_text(netrc)
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    isolated = {"NETRC": str(tmp_path / "netrc"), "WANDB_CONFIG_DIR": str(tmp_path)}
    for name, value in (variables | isolated).items():
        monkeypatch.setenv(name, value)
    wandb.teardown()
    try:
        assert tracking.choose_mode() == mode
    finally:
        wandb.teardown()


@pytest.mark.parametrize("broken", [("online",), ("online", "offline")])
def test_a_failure_loses_no_results(cli, grid, monkeypatch, broken):
    modes, init = [], wandb.init

    def flaky(mode, **options):
        modes.append(mode)
        if mode in broken:
            raise wandb.errors.CommError(f"no network for {KEY}")
        return init(mode=mode, **options)

    monkeypatch.setattr(tracking, "choose_mode", lambda: "online")
    monkeypatch.setattr(wandb, "init", flaky)
    log = cli(*IN_PROCESS, *grid, "wandb.enabled=true").err
    assert "warning: W&B failed" in log
    assert KEY not in log
    assert modes.count("online") == 1
    assert len(responses()) == 3
    assert len(logged_runs()) == (0 if "offline" in broken else 3)


@pytest.mark.parametrize("sweep", [[], ["-m", "seed=1,2"]])
@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (f"wandb.tags=[ok,{'x' * 65}]", "wandb.tags: .* has 65 characters, and W&B takes 1 to 64"),
        ("wandb.tags=['']", "wandb.tags: '' has 0"),
        (f"wandb.group={'x' * 129}", "wandb.group: .* 1 to 128"),
        ("wandb.project=team/project", "wandb.project: W&B takes none of /"),
        (f"WANDB_TAGS=ok,{'x' * 65}", "WANDB_TAGS: .* has 65"),
        (f"WANDB_RUN_GROUP={'x' * 129}", "WANDB_RUN_GROUP: "),
        ("WANDB_ENTITY=team/project", "WANDB_ENTITY: "),
    ],
)
def test_limits_are_checked_before_the_run(cli, monkeypatch, setting, message, sweep):
    overrides = [*sweep, "model.path=absent", "cache_dir=cache"]
    if setting.startswith("WANDB"):
        monkeypatch.setenv(*setting.split("="))
    else:
        overrides.append(setting)
    with pytest.raises(SystemExit, match=message):
        cli(*overrides)


def test_nothing_is_checked_when_wandb_is_off():
    tracking.Tracking(enabled=False, tags=[""]).check_limits()
    with pytest.raises(SteerexpError):
        tracking.Tracking(tags=[""]).check_limits()


def test_numbers_are_tags_and_our_long_names_fit_but_stay_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_TAGS", "")
    settings = tracking.Tracking.parse({"tags": [2024, "x" * 64], "project": 7})
    settings.check_limits()
    runs = [tracking.Record("p" * 200 + last, settings, {}, {"f1": 1}) for last in "12"]
    tracking.log_runs(runs, tmp_path, group="g" * 200)
    logged = logged_runs(tmp_path)
    assert [(len(name), len(run["group"]), run["tags"]) for name, run in logged.items()] == [
        (128, 128, ["2024", "x" * 64])
    ] * 2


def test_history_is_logged_as_steps_before_the_metrics(tmp_path):
    history = [{"loss": 0.5}, {"loss": 0.25}]
    record = tracking.Record("fit", tracking.Tracking(), {}, {"f1": 1}, history=history)
    tracking.log_runs([record], tmp_path)
    (log,) = tmp_path.rglob("*.wandb")
    steps = [values(entry.history.item) for entry in records(log) if entry.HasField("history")]
    assert [(step.get("loss"), step.get("f1")) for step in steps] == [
        (0.5, None),
        (0.25, None),
        (None, 1),
    ]


def test_a_users_pictures_among_the_figures_are_not_uploaded(tmp_path):
    with OutputFolder(tmp_path).replacing() as stage:
        (stage / "figures").mkdir()
        Image.new("RGB", (4, 4)).save(stage / "figures/frontier.png")
    Image.new("RGB", (5, 5)).save(tmp_path / "figures/holiday.png")
    tracking.log_runs([tracking.Record("run", tracking.Tracking(), {}, {})], tmp_path)
    (uploaded,) = tmp_path.glob("wandb/offline-*/files/**/*.png")
    assert uploaded.name.startswith("frontier")


def test_the_quick_table_is_the_table_that_wandb_would_build():
    columns, data = ["id", "margin"], [["a", 0.5], ["b", None], ["c", 1.5]]
    quick = tracking.quick_table(columns, data)
    assert list(quick.iterrows())[2][1] == data[2]
    assert quick == wandb.Table(columns, data)
