"""A user's piece gives the same answers from the command line, in a sweep and in Python."""

import json
import sys

import pytest
import yaml

import steerexp
from steerexp.experiment.composition import compose
from steerexp.steering.methods import VectorSteering

SOURCE = """
from dataclasses import dataclass

from steerexp.steering.edits import Edit


@dataclass(frozen=True)
class Scaled(Edit):
    gain: float = 1.0

    def __call__(self, state, direction, strength):
        return state + self.gain * strength * direction
"""


def responses(folder):
    lines = (folder / "predictions.jsonl").read_text().splitlines()
    return [json.loads(line)["response"] for line in lines]


def test_an_edit_works_alike_everywhere_and_is_stored_by_its_code(
    cli, checkpoint, questions, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "scaled.py").write_text(SOURCE)
    path = str(checkpoint("llava"))
    run = (
        *("model=llava", f"model.path={path}", "model.dtype=float32", "wandb.enabled=false"),
        *("benchmark=custom", f"benchmark.path={questions['image']}", "decoding.max_new_tokens=4"),
        *("method=vs", "method.edit={_target_:scaled.Scaled}"),
    )
    cli("-m", *run, "+method.edit.gain=0,20", "hydra.sweeper.ray=false", "output_dir=sweep")
    assert "Loading" not in cli(*run, "+method.edit.gain=20", "output_dir=single").err
    swept, single = map(responses, tmp_path.glob("sweep/points/*")), responses(tmp_path / "single")
    assert [found == single for found in swept].count(True) == 1

    import scaled

    model = steerexp.load("llava", path=path, dtype="float32", cache_dir=tmp_path / "other")
    found = model.evaluate(
        "custom", "vs", path=questions["image"], max_new_tokens=4, edit=scaled.Scaled(20)
    )
    assert [answer.text for answer in found.answers] == single

    (tmp_path / "scaled.py").write_text(SOURCE.replace("state +", "state -"))
    del sys.modules["scaled"]
    cli(*run, "+method.edit.gain=20", "output_dir=changed")
    assert responses(tmp_path / "changed") != single


class UserMethod(VectorSteering):
    pass


@pytest.mark.parametrize(("overrides", "expected"), [([], 0.3), (["schedule.lambda=2"], 2)])
def test_default_lambda_in_a_method_file(cli, tmp_path, monkeypatch, overrides, expected):
    preset = {"_target_": f"{__name__}.UserMethod", "name": "user", "default_lambda": 0.3}
    (tmp_path / "conf/method").mkdir(parents=True)
    (tmp_path / "conf/method/user.yaml").write_text(yaml.safe_dump(preset))
    configs = []
    monkeypatch.setattr("steerexp.tasks.dispatch.run", configs.append)
    cli("--config-dir", tmp_path / "conf", "method=user", *overrides)
    assert configs[0].schedule.lambda_ == configs[0].updated({}).schedule.lambda_ == expected


def test_default_lambda_of_a_method_object():
    assert compose(method=UserMethod(default_lambda=0.3)).schedule.lambda_ == 0.3
    config = compose(method=UserMethod())
    assert config.schedule == compose(method=("vs", {})).schedule
    assert "default_lambda" not in config.resolved()["method"]
