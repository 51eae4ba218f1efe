"""A setting's file holds any plan, and runs nothing that it names."""

import json
from dataclasses import dataclass

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from steerexp import SteerexpError, Vector
from steerexp.core.presets import CONF
from steerexp.steering.edits import Edit
from steerexp.steering.plans import Branch, Plan, Steering, View
from steerexp.steering.setting import Setting
from tests.engine.helpers import plan_of, some_vector


@dataclass(frozen=True)
class Halve(Edit):
    share: float = 0.5

    def __call__(self, state, direction, strength):
        return state + self.share * strength * direction


@pytest.mark.parametrize(
    "method",
    sorted({file.stem for file in CONF.glob("method/*.yaml")} - {"exported"}),
)
def test_every_method_survives(tiny, tmp_path, method):
    model = tiny("llava")
    vector = Vector(torch.randn(model.depth, 4 * model.width)) if method == "nullu" else None
    plan = plan_of(model, method, vector, layers="1..-1", positions="generated")
    Setting(plan, {"model": "m"}).save(tmp_path / "file")
    read = Setting.load(tmp_path / "file")
    assert (read.plan, read.metadata) == (plan, {"model": "m"})


def test_a_users_edit_survives_but_a_function_is_refused(tiny, tmp_path):
    vector = some_vector(tiny("llava"))
    plan = Plan(
        (Branch.steered(Steering(vector, (1.0,) * len(vector.direction), edit=Halve(2.0))),)
    )
    Setting(plan).save(tmp_path / "file")
    assert Setting.load(tmp_path / "file").plan == plan
    with pytest.raises(SteerexpError, match="holds numbers, text and pieces"):
        Setting(Plan((Branch(View(abs)),))).save(tmp_path / "other")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"plan": json.dumps({"piece": "pathlib:Path", "settings": {}})}, "needs the piece Path"),
        ({"plan": json.dumps({"piece": "not_imported:X", "settings": {}})}, "import that module"),
        ({"plan": "[1"}, "is damaged"),
        ({"plan": "3"}, "is damaged"),
        ({"format_version": "2"}, "upgrade steerexp"),
        ({"format": "other"}, "holds no setting"),
    ],
)
def test_a_bad_file_is_named(tmp_path, changes, message):
    Setting(Plan()).save(file := tmp_path / "file")
    with safe_open(file, "pt") as opened:
        metadata = opened.metadata()
    save_file({"fingerprint": torch.empty(0)}, file, metadata | changes)
    with pytest.raises(SteerexpError, match=message):
        Setting.load(file)


def test_it_is_not_mistaken_for_a_vector(tiny, tmp_path):
    Setting(plan_of(tiny("llava"), "steer")).save(tmp_path / "file")
    with pytest.raises(SteerexpError, match="method=exported"):
        Vector.load(tmp_path / "file")
