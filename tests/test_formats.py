"""What release 0.1.0 stored, spelt out byte for byte. Later releases must go on opening it."""

import json
import shutil
import struct
from pathlib import Path

import torch

from steerexp.engine.jobs import Decoding, Request, RequestOutput
from steerexp.experiment.store import ResponseStore
from steerexp.media import Medium
from steerexp.steering.methods import ActivationSteeringDecoding, AdaptiveVectorSteering
from steerexp.steering.plans import Plan
from steerexp.steering.schedules import Schedule
from steerexp.steering.vectors import Vector


def test_a_vector_file(tmp_path):
    header = json.dumps(
        {
            "__metadata__": {"format_version": "1", "site": "block_output", "model": "a/b"},
            "direction": {"dtype": "F32", "shape": [2, 2], "data_offsets": [0, 16]},
        }
    ).encode()
    (tmp_path / "v").write_bytes(
        struct.pack("<Q", len(header)) + header + struct.pack("<4f", 1, 2, 3, 4)
    )
    vector = Vector.load(tmp_path / "v")
    assert (vector.direction.tolist(), vector.metadata["model"]) == ([[1, 2], [3, 4]], "a/b")


def test_stored_responses_and_their_keys(tmp_path):
    plans = {
        "e47164c4ebb6782d48dc8e39fa62807c": Plan(),
        "5bb405f1665d93050b9e2062d5b01db3": AdaptiveVectorSteering().plan(Schedule(), 6, None),
        "7a719f12e99bdc867537877fc67801de": ActivationSteeringDecoding().plan(
            Schedule(), 2, Vector(torch.eye(2))
        ),
    }
    store = ResponseStore(tmp_path, "model")
    media = (Medium("image", b"bytes"),)
    assert [store.key(Request(media, "Why?", plan, Decoding())) for plan in plans.values()] == [
        *plans
    ]

    key = next(iter(plans))
    line = (
        f'{{"key": "{key}", "text": "No.", "tokens": [7, 8], "cut_off": false, "margin": -1.5}}\n'
    )
    (tmp_path / "responses/v1/model").mkdir(parents=True)
    (tmp_path / "responses/v1/model/writer.jsonl").write_text(line)
    assert store.find(plans) == {key: RequestOutput("No.", (7, 8), False, -1.5)}


def test_a_runs_folder(cli, tmp_path):
    shutil.copytree(Path(__file__).with_name("run_v1"), tmp_path / "run")
    stored = json.loads((tmp_path / "run/metrics.json").read_text())
    cli("task=report", "report.runs=[run]", "output_dir=tables")
    assert f"{100 * stored['accuracy']:.1f}" in (tmp_path / "tables/table.md").read_text()
    cli("task=score", "benchmark.limit=1", "predictions=run/predictions.jsonl", "output_dir=again")
    again = json.loads((tmp_path / "again/metrics.json").read_text())
    for name in ("accuracy", "baseline/accuracy", "auroc"):
        assert again[name] == stored[name]
