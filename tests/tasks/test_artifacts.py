"""No run deletes a vector, an export or the model that it reads, and write errors are one line."""

import json
import resource
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from steerexp import SteerexpError, Vector
from steerexp.experiment.folders import OutputFolder
from steerexp.steering.setting import Setting
from tests.sweeps.conftest import IN_PROCESS
from tests.tasks.test_folders import RUN_V1, contents, put, run

CHECKPOINT = {
    "config.json": "config",
    "model-00001-of-00002.safetensors": "first shard",
    "model-00002-of-00002.safetensors": "second shard",
    "vocab.json": "vocabulary",
    "LICENSE": "licence",
    "additional_chat_templates/tools.jinja": "template",
}
STANDALONE = {"vector.safetensors": "v", "setting.safetensors": "s", "control-vector.gguf": "g"}


def get_backup(directory):
    (backup,) = directory.glob("replaced-*")
    return backup


def read_files(directory):
    return {file.name: file.read_bytes() for file in Path(directory).iterdir() if file.is_file()}


@contextmanager
def limit_file_size(byte_count):
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    previous_handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)
        signal.signal(signal.SIGXFSZ, previous_handler)


@pytest.fixture
def export(cli, tiny_run, tmp_path):
    Vector(torch.ones(6, 32)).save(tmp_path / "v.safetensors")
    steering = "method=steer", "method.vector=v.safetensors", "schedule.layers=1..-1"
    return lambda *overrides: cli(
        *tiny_run[:3], *steering, "task=export", "output_dir=out", *overrides
    )


def test_later_runs_keep_artifacts_and_replace_results(tmp_path):
    run(tmp_path, CHECKPOINT | STANDALONE)
    run(tmp_path, {"metrics.json": "1", "figures/curve.png": "1", "mme/count.txt": "1"})
    run(tmp_path, {"table.md": "2"})
    assert contents(tmp_path) == CHECKPOINT | STANDALONE | {"table.md": "2"}


def test_overwritten_vector_is_backed_up_with_its_config(tmp_path):
    first = {"vector.safetensors": "first", "config.yaml": "first"}
    run(tmp_path, first)
    run(tmp_path, dict.fromkeys(first, "second"))
    run(tmp_path, {"table.md": "report"})
    assert contents(get_backup(tmp_path)) == first
    assert [(tmp_path / name).read_text() for name in first] == ["second", "second"]


def test_overwritten_checkpoint_is_backed_up_whole(tmp_path):
    run(tmp_path, CHECKPOINT | STANDALONE)
    second = {"config.json": "config", "model.safetensors": "other weights"}
    run(tmp_path, second)
    backup = shutil.move(get_backup(tmp_path), tmp_path.with_name(f"{tmp_path.name}-backup"))
    assert contents(backup) == CHECKPOINT
    assert contents(tmp_path) == second | STANDALONE


def test_identical_artifacts_are_not_backed_up(tmp_path):
    for key_order in "abcdef", "fedcba":
        with OutputFolder(tmp_path).replacing() as stage:
            put(stage, CHECKPOINT)
            Vector(torch.ones(2, 2), dict.fromkeys(key_order, "")).save(
                stage / "vector.safetensors"
            )
    assert not [*tmp_path.glob("replaced-*")]
    assert len(OutputFolder(tmp_path).files()) == len(CHECKPOINT) + 1


def test_second_search_without_a_winner_moves_the_first_winner(tmp_path):
    run(tmp_path, {"search.csv": "1", "setting.safetensors": "winner"})
    run(tmp_path, {"search.csv": "2"})
    assert not (tmp_path / "setting.safetensors").exists()
    assert contents(get_backup(tmp_path)) == {"setting.safetensors": "winner"}


def test_artifacts_of_launcher_jobs_are_kept(tmp_path):
    job_files = CHECKPOINT | {"vector.safetensors": "v", "config.yaml": "calibration"}
    run(tmp_path / "job", job_files)
    OutputFolder(tmp_path).add_job("job")
    for files in {"metrics.json": "1"}, {"config.json": "2", "model.safetensors": "2"}:
        run(tmp_path, files)
        assert contents(tmp_path / "job") == job_files


def test_vector_without_a_manifest_is_kept(tmp_path):
    config = (RUN_V1 / "config.yaml").read_text().replace("task: evaluate", "task: calibrate")
    put(tmp_path, {"config.yaml": config, "vector.safetensors": "v"})
    run(tmp_path, {"config.yaml": "new", "metrics.json": "new"})
    assert (tmp_path / "vector.safetensors").read_text() == "v"


def test_failed_export_leaves_no_partial_checkpoint(tmp_path):
    staging = OutputFolder(tmp_path).replacing(only="model*.safetensors*")
    with pytest.raises(SteerexpError), staging as stage:  # noqa: PT012
        put(stage, {"config.json": "config"})
        raise SteerexpError("cannot write the weights")
    assert contents(tmp_path) == {}


def test_model_in_output_directory_survives_every_task(cli, export, tiny_run, monkeypatch):
    export("export.format=checkpoint")
    exported = read_files("out")
    in_model_directory = *tiny_run, "model.path=out", "output_dir=out", "method=none"
    cli(*in_model_directory)
    cli(*IN_PROCESS, *in_model_directory, "seed=1,2")
    assert exported.items() <= read_files("out").items()
    monkeypatch.delattr("steerexp.models.base.Model.load_net")
    Path("link").symlink_to("out")
    with pytest.raises(SystemExit, match=r"reads as model\.path"):
        export("export.format=checkpoint", "model.path=link")


def test_second_export_prints_the_backup_path(export):
    export("schedule.lambda=1")
    printed = export("schedule.lambda=2").err
    backup = get_backup(Path("out").absolute())
    assert f"Moved the earlier setting.safetensors to {backup}" in printed
    settings = (Setting.load(path / "setting.safetensors") for path in (backup, Path("out")))
    assert [json.loads(s.metadata["schedule"])["lambda"] for s in settings] == [1, 2]


@pytest.mark.parametrize("export_format", ["file", "gguf", "checkpoint"])
def test_write_error_is_one_line_and_keeps_the_earlier_export(export, export_format):
    export(f"export.format={export_format}")
    exported = read_files("out")
    size_limit = max(map(len, exported.values())) // 2
    with pytest.raises(SystemExit, match=r"^error: .*too large.*$"), limit_file_size(size_limit):
        export(f"export.format={export_format}", "schedule.lambda=2")
    assert read_files("out") == exported


def test_untyped_io_error_of_tokenizers_becomes_os_error(tmp_path, tiny):
    tokenizer = tiny("llava").tokenizer.backend_tokenizer
    staging = OutputFolder(tmp_path).replacing()
    with pytest.raises(OSError, match="No such file or directory"), staging as stage:
        tokenizer.save(str(stage / "absent" / "tokenizer.json"))
