"""A component's key changes whenever its results can, and is otherwise equal across processes."""

import importlib
import os
import pickle
import subprocess
import sys
from dataclasses import dataclass, make_dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from steerexp import SteerexpError
from steerexp.core import sources
from steerexp.core.pieces import Piece, spell
from steerexp.core.spelling import settings_of
from steerexp.experiment.plan_keys import stored_key
from steerexp.steering.gated_heads import GatedAdd
from steerexp.steering.methods import VectorSteering, VisualDebiasDecoding
from steerexp.steering.plans import Branch, Plan, View
from steerexp.steering.schedules import Schedule

EDIT = """
import enum, functools, logging, re, threading, typing
from dataclasses import dataclass

import pydantic
import users_setup
from steerexp.steering.edits import Edit
from . import helpers

SCALE = 2  # a comment
LOGGER, LOCK, PATTERN = logging.getLogger(__name__), threading.Lock(), re.compile("a+")
NAMES = {"first", "second", "third", "fourth"}

class Mode(enum.Enum):
    FAST = 31

class Pair(typing.NamedTuple):
    left: int = 41

class Options(pydantic.BaseModel):
    width: int = 51

def multiply(factor):
    def decorate(function):
        @functools.wraps(function)
        def call(*arguments):
            return factor * function(*arguments)
        return call
    return decorate

@functools.cache
def get_power():
    return 3

class Base(Edit):
    floor = 0.25

@dataclass(frozen=True, slots=True)
class Mine(Base):
    gain: float = 1.5

    @property
    def shift(self):
        return [n + 7 for n in range(2)], LOGGER, LOCK, PATTERN, NAMES, Mode.FAST, Pair, Options

    @multiply(11)
    def __call__(self, state, direction, strength):
        from users_lazy import OFFSET
        from .sibling import BIAS
        return abs(SCALE * helpers.bend(state)) ** get_power() + OFFSET + BIAS
"""
FILES = {
    "users_package/__init__.py": "",
    "users_package/edit.py": EDIT,
    "users_package/helpers.py": "def bend(x, by=4):\n    return x + by\n",
    "users_package/sibling.py": "BIAS = 61\n",
    "users_lazy.py": "OFFSET = 71\n",
    "users_setup.py": "UNREFERENCED = 81\n",
    "users_unrelated.py": "UNRELATED = 91\n",
}
CODE_CHANGES = [
    ("abs", "round"),
    ("SCALE = 2", "SCALE = 5"),
    ("return 3", "return 4"),
    ("0.25", "0.5"),
    ("1.5", "2.5"),
    ("n + 7", "n + 8"),
    ("x + by", "x - by"),
    ("by=4", "by=5"),
    ("factor * ", "factor + "),
    *((number, "0") for number in ("11", "31", "41", "61", "71")),
]


def write_files(directory, old="", new=""):
    (directory / "users_package").mkdir(exist_ok=True)
    for name, source in FILES.items():
        (directory / name).write_text(source.replace(old, new))


def unload_modules():
    for name in [name for name in sys.modules if name.startswith("users_")]:
        del sys.modules[name]
    importlib.invalidate_caches()


@pytest.fixture(params=["editable", "installed"])
def load(request, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    if request.param == "installed":
        directories = (*sources._INSTALL_DIRECTORIES, str(tmp_path))
        monkeypatch.setattr(sources, "_INSTALL_DIRECTORIES", directories)

    def load_class(old="", new=""):
        write_files(tmp_path, old, new)
        unload_modules()
        return importlib.import_module("users_package.edit").Mine

    yield load_class
    unload_modules()


def build_plan(edit):
    return VectorSteering(edit=edit).plan(Schedule(), 4, None)


def run_python(directory, *arguments, hash_seed=0):
    variables = {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTHONHASHSEED": str(hash_seed)}
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, cwd=directory, env=os.environ | variables, text=True)


@pytest.mark.parametrize(("old", "new"), [*CODE_CHANGES, ("51", "0"), ("a comment", "another")])
def test_a_source_edit_changes_the_key(load, old, new):
    assert load()().key != load(old, new)().key


def test_only_imported_files_are_part_of_the_key(load):
    assert load()().key == load("91", "0")().key


@pytest.mark.parametrize("load", ["editable"], indirect=True)
def test_a_module_imported_for_its_side_effects_is_part_of_the_key(load):
    assert load()().key != load("81", "0")().key


@pytest.mark.parametrize("load", ["editable"], indirect=True)
@pytest.mark.parametrize(("old", "new"), CODE_CHANGES)
def test_code_loaded_before_a_source_edit_does_not_get_the_new_key(load, tmp_path, old, new):
    edit = load()()
    edit(1, 1, 1)  # runs the imports in its body
    write_files(tmp_path, old, new)
    assert edit.key != load(old, new)().key


def test_the_key_is_equal_across_processes_and_after_use(tmp_path):
    write_files(tmp_path)
    code = "from users_package.edit import Mine; {} print(Mine().key)"
    unused = run_python(tmp_path, "-c", code.format(""), hash_seed=1)
    assert unused == run_python(tmp_path, "-c", code.format("Mine()(1, 1, 1);"), hash_seed=2)


SCRIPT = """
import sys
from steerexp.core.pieces import Piece
GAIN = sys.argv[1]
class Mine(Piece):
    def __call__(self):
        return GAIN
assert Mine().key == Mine().key
print(Mine().key)
"""


def test_a_script_is_keyed_by_its_source_and_its_arguments(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    first, second, third = (run_python(tmp_path, "script.py", gain) for gain in "112")
    assert first == second != third


def test_code_without_a_file_is_not_reused_across_processes(tmp_path):
    assert run_python(tmp_path, "-c", SCRIPT, "1") != run_python(tmp_path, "-c", SCRIPT, "1")


def test_a_redefined_notebook_class_gets_another_key():
    def compute_key(body):
        namespace = {"__name__": "notebook", "Piece": Piece}
        exec(f"class Mine(Piece):\n    def __call__(self, x): return {body}", namespace)
        return namespace["Mine"]().key

    assert compute_key("x + 1") == compute_key("x + 1") != compute_key("x + 2")
    for body in "__import__(x)", "importlib.import_module(x)", "globals()[x]":
        assert compute_key(body) != compute_key(body)


@pytest.mark.parametrize(
    ("target", "name"),
    [("edit", "SCALE"), ("edit.Base", "floor"), ("helpers", "bend"), ("sibling", "BIAS")],
)
def test_a_value_assigned_at_run_time_changes_the_next_plan(load, monkeypatch, target, name):
    method = VectorSteering(edit=load()())
    previous_key = method.plan(Schedule(), 4, None).key
    assert method.plan(Schedule(), 4, None).key == previous_key
    monkeypatch.setattr(f"users_package.{target}.{name}", 9)
    assert method.plan(Schedule(), 4, None).key != previous_key


def test_slots_are_part_of_the_key_and_of_the_settings(load):
    edit_class = load()
    assert edit_class(2).key == edit_class(2).key != edit_class(3).key
    assert (settings_of(edit_class()), settings_of(edit_class(2))) == ({}, {"gain": 2})


def test_a_key_survives_the_way_to_a_worker(load):
    plan = build_plan(load()(gain=2))
    assert pickle.loads(pickle.dumps(plan)) == plan
    assert stored_key(plan) != stored_key(build_plan(None))


def test_a_worker_refuses_source_that_differs_from_the_drivers(load):
    assert load()().key
    expected = sources.get_source_digests()
    load()
    sources.check_source_digests(expected)
    load("SCALE = 2", "SCALE = 5")
    with pytest.raises(SteerexpError, match=r"module users_package.* changed"):
        sources.check_source_digests(expected)


def test_a_setting_at_its_default_is_left_out():
    assert (GatedAdd().key, GatedAdd(0).key) == ("GatedAdd()", "GatedAdd()")
    assert GatedAdd(0.5).key == "GatedAdd(threshold=0.5)"
    assert Plan((Branch(View("real")),), plausibility=0).key == "Plan()"


def test_a_piece_that_is_changed_gets_another_key():
    class Plain(Piece):
        def __init__(self, gain):
            self.gain = gain

    piece = Plain(1)
    before, piece.gain = piece.key, 2
    assert before != piece.key == Plain(2).key


Holder = make_dataclass("Holder", ["value"], bases=(Piece,), frozen=True)


class Scale(torch.nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor, self.layer = factor, torch.nn.LayerNorm(2)

    @torch.no_grad()
    def forward(self, state):
        return self.factor * torch.tanh(self.layer(state))


class CustomKey(Piece):
    @property
    def key(self):
        return super().key + os.environ["DATA_VERSION"]


def make_adder(number):
    return lambda x: x + number


@pytest.mark.parametrize(
    "make_value",
    [
        Scale,
        make_adder,
        lambda number: partial(make_adder, number),
        lambda number: np.arange(5000) == 2500 + number,
        lambda number: np.zeros(4, [np.int32, np.float32][number]),
        lambda number: torch.full((2,), number, dtype=torch.bfloat16),
        lambda number: torch.zeros(2, dtype=[torch.int32, torch.float32][number]),
        lambda number: torch.nn.LeakyReLU(number),
        lambda number: [torch.tanh, torch.sin][number],
        lambda number: [np.tanh, np.sin][number],
        lambda number: {"nested": {Holder(number)}},
    ],
)
def test_attributes_are_keyed_by_value(make_value):
    assert Holder(make_value(0)).key == Holder(make_value(0)).key != Holder(make_value(1)).key


def test_a_file_is_keyed_by_its_content(tmp_path):
    (file := tmp_path / "table").write_text("a")
    previous_key = Holder(file).key
    file.write_text("b")
    assert Holder(file).key != previous_key


def test_an_object_that_cannot_be_serialised_is_never_reused():
    generator = (number for number in range(3))
    assert Holder(generator).key != Holder(generator).key


def test_the_custom_key_of_a_nested_component_is_part_of_the_key(monkeypatch):
    keys = []
    for version in "112":
        monkeypatch.setenv("DATA_VERSION", version)
        keys.append(Holder(CustomKey()).key)
    assert keys[0] == keys[1] != keys[2]


def test_a_view_function_is_keyed_by_its_closure():
    assert spell(make_adder(1)) == spell(make_adder(1)) != spell(make_adder(2))


@dataclass(frozen=True)
class Blur:
    radius: int = 1

    def __call__(self, image):
        return image


def blur(image, radius=1):
    return image


@pytest.mark.parametrize("target", ["tests.test_keys.Blur", "tests.test_keys.blur"])
def test_a_piece_named_in_yaml_is_saved_as_it_was_named(target):
    named = {"_target_": target, "radius": 3}
    method = VisualDebiasDecoding.parse({"view": named})
    assert method.model_dump(mode="json")["view"] == named
    plans = [
        VisualDebiasDecoding.parse({"view": view}).plan(Schedule(), 4, None)
        for view in (named, method.view, named | {"radius": 4}, target)
    ]
    assert plans[0] == plans[1]
    assert len(set(map(stored_key, plans))) == 3


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("nowhere.Edit", "cannot be imported"),
        ("tests.test_keys.Blur", "names no Edit"),
        ({"_target_": "steerexp.steering.gated_heads.GatedAdd", "treshold": 1}, "treshold"),
        ({"_target_": "steerexp.steering.gated_heads.GatedAdd", "threshold": "x"}, "valid number"),
    ],
)
def test_a_badly_named_piece_gets_one_line(edit, message):
    with pytest.raises(SteerexpError, match=f"method.edit.*{message}"):
        VectorSteering.parse({"edit": edit}, "method")
