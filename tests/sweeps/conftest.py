import csv
import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.sweeps.watched import events

REPOSITORY = Path(__file__).parents[2]
PATIENCE = 150  # seconds, on a busy machine

IN_PROCESS = ["-m", "hydra.sweeper.ray=false"]


@pytest.fixture(scope="session")
def vector_file(tiny, tmp_path_factory):
    import torch

    from steerexp.steering.vectors import Vector

    model, file = tiny("smolvlm"), tmp_path_factory.mktemp("vector") / "vector.safetensors"
    random = torch.Generator().manual_seed(0)
    Vector(torch.randn(model.depth, model.width, generator=random)).save(file)
    return file


@pytest.fixture
def base(checkpoint, questions, tmp_path, monkeypatch):
    """Overrides for 8 questions on 4 images, one image a batch, put to a watched tiny model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WATCH", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    Path("weights").symlink_to(checkpoint("smolvlm"))  # relative, though workers run elsewhere
    return [
        "model.path=weights",
        "model.device=cpu",
        "model.adapter=tests.sweeps.watched.Watched",
        "benchmark=custom",
        f"benchmark.path={questions['image']}",
        "decoding.max_new_tokens=4",
        "engine.batch_size=1",
        "wandb.enabled=false",
        "cache_dir=cache",
        "output_dir=out",
    ]


@pytest.fixture
def point(base, vector_file):
    """One point and its baseline: 16 answers."""
    return [*base, "method=steer", f"method.vector={vector_file}", "schedule.lambda=1"]


@pytest.fixture
def grid(point):
    """Three points and their baseline: 32 answers."""
    return [*point, "schedule.lambda=0.5,1,2"]


@pytest.fixture
def undisturbed(cli, grid, tmp_path):
    """The responses of `grid`, from a cache of their own."""
    cli(*IN_PROCESS, *grid, "cache_dir=calm-cache", "output_dir=calm")
    (tmp_path / "events.jsonl").unlink()
    return responses("calm")


@pytest.fixture
def seen(tmp_path):
    """The watched model's events of one kind."""
    return lambda kind: events(tmp_path, kind)


@pytest.fixture
def start():
    """Start a process that ends with the test at the latest, and all its children with it."""
    started = []

    def popen(*command, **options):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(psutil.Popen(list(map(str, command)), **output | options))
        return started[-1]

    yield popen
    for process in started:
        if process.poll() is None:
            for member in [*process.children(recursive=True), process]:
                member.kill()
            process.wait()


@pytest.fixture
def steerexp(start):
    return lambda *overrides, **options: start(
        sys.executable, "-m", "steerexp", *overrides, **options
    )


def finish(process, status=0):
    output = process.communicate(timeout=PATIENCE)[0]
    assert process.returncode == status, output
    return output


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


def stored(cache="cache"):
    """The key of every whole line in the store. One that occurs twice was computed twice."""
    texts = [file.read_text() for file in Path(cache).glob("responses/*/*/*.jsonl")]
    return [json.loads(line)["key"] for text in texts for line in text.split("\n")[:-1]]


def responses(folder="out"):
    """Each run's steered and unsteered responses, by its strength and method."""
    import yaml

    found = {}
    for file in Path(folder).rglob("predictions.jsonl"):
        config = yaml.safe_load(file.with_name("config.yaml").read_text())
        rows = map(json.loads, file.read_text().splitlines())
        found[config["method"]["name"], config["schedule"]["lambda"]] = [
            (row["id"], row["response"], row["baseline_response"]) for row in rows
        ]
    return found


def table(folder="out"):
    with Path(folder, "results.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))
