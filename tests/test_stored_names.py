"""Stored names make keys, setting files and digests independent of class and module names."""

import json
import pkgutil
import subprocess
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pytest
import torch
from safetensors.torch import save_file

import steerexp
from steerexp.core.pieces import Piece, spell
from steerexp.core.presets import preset
from steerexp.core.stored_names import get_registered_class, get_stored_name
from steerexp.models.base import Model
from steerexp.models.chat import Llava
from steerexp.models.trial import TESTED_ADAPTERS
from steerexp.steering.edits import Add
from steerexp.steering.plans import Branch, Plan, Steering
from steerexp.steering.setting import Setting
from steerexp.steering.vectors import Vector
from tests.test_stored_v1 import (
    METHOD_PRESETS,
    MODEL_PRESETS,
    PINS,
    STORED_DIRECTORY,
    build_plan,
    compute_response_key,
    get_setting_path,
    read_safetensors,
)

MOVED_MODULE = "steerexp.moved"


@dataclass(frozen=True)
class UserEdit(Add):
    pass


class UserAdapter(Llava):
    pass


@pytest.fixture(scope="module")
def builtin_classes():
    """Every subclass of `Piece` or `Model` that steerexp defines, and those two."""
    for module in pkgutil.walk_packages(steerexp.__path__, "steerexp."):
        if not module.name.startswith("steerexp.sweeps."):  # slow, because it imports Ray
            import_module(module.name)
    classes = [Piece, Model]
    for cls in classes:
        classes += [subclass for subclass in cls.__subclasses__() if subclass not in classes]
    return [cls for cls in classes if cls.__module__.startswith("steerexp.")]


@pytest.fixture
def moved_classes(builtin_classes, monkeypatch):
    """Renames every built-in class and moves it to `MOVED_MODULE`."""
    monkeypatch.setitem(sys.modules, MOVED_MODULE, module := ModuleType(MOVED_MODULE))
    originals = [(cls, cls.__module__, cls.__name__) for cls in builtin_classes]
    for cls, _, name in originals:
        cls.__module__, cls.__name__, cls.__qualname__ = MOVED_MODULE, f"New{name}", f"New{name}"
        setattr(module, cls.__name__, cls)
    yield originals
    for cls, module_name, name in originals:
        cls.__module__, cls.__name__, cls.__qualname__ = module_name, name, name


def test_every_builtin_class_declares_a_unique_stored_name(builtin_classes):
    assert [cls for cls in builtin_classes if get_stored_name(cls) is None] == []
    names = list(map(get_stored_name, builtin_classes))
    assert list(map(get_registered_class, names)) == builtin_classes
    key_names = [name.partition(":")[2] for name in names]
    assert all(key_names)
    assert len(set(key_names)) == len(names)
    assert set(names) >= TESTED_ADAPTERS


@pytest.mark.parametrize("name", METHOD_PRESETS)
def test_moving_classes_preserves_keys_and_setting_files(
    moved_classes, monkeypatch, tmp_path, name
):
    plan, path = build_plan(name), get_setting_path(name)
    assert type(plan).__qualname__ == "NewPlan"
    assert compute_response_key(plan) == PINS["response_keys"][name]
    Setting(plan, {"method": name}).save(tmp_path / "saved")
    assert read_safetensors(tmp_path / "saved") == read_safetensors(path)
    for _, module_name, _ in moved_classes:  # the original import paths no longer resolve
        monkeypatch.setitem(sys.modules, module_name, ModuleType(module_name))
    assert Setting.load(path).plan == plan


def test_moving_classes_preserves_their_names_in_keys(moved_classes):
    """This includes estimators, objectives, and the base classes in a plug-in's key."""
    for cls, _, _ in moved_classes:
        assert spell(cls) == get_stored_name(cls).partition(":")[2]


@pytest.mark.parametrize("name", MODEL_PRESETS)
def test_moving_an_adapter_preserves_its_digest(moved_classes, open_pinned_model, name):
    adapter_class = pkgutil.resolve_name(preset("model", name)["adapter"])
    model = open_pinned_model(name, adapter=f"{MOVED_MODULE}.{adapter_class.__name__}")
    assert model.digest == PINS["model_digests"][f"{name} float32"]
    assert model.needs_check == (name == "auto")


def test_a_user_edit_inherits_no_stored_name(tmp_path):
    assert get_stored_name(UserEdit) is None
    assert UserEdit().key.startswith("UserEdit#")
    plan = Plan((Branch.steered(Steering(Vector([[1.0]]), (1.0,), edit=UserEdit())),))
    Setting(plan).save(tmp_path / "saved")
    metadata, _ = read_safetensors(tmp_path / "saved")
    assert f'"{__name__}:UserEdit"' in metadata["plan"]
    assert type(Setting.load(tmp_path / "saved").plan.steering[0].edit) is UserEdit


def test_a_user_adapter_inherits_no_stored_name(open_pinned_model):
    model = open_pinned_model("llava", adapter=f"{__name__}.UserAdapter")
    assert model.needs_check
    assert model.digest != PINS["model_digests"]["llava float32"]


def test_a_setting_file_cannot_instantiate_an_adapter(tmp_path):
    metadata, _ = read_safetensors(get_setting_path("none"))
    metadata["plan"] = json.dumps({"piece": get_stored_name(Llava), "settings": {}})
    save_file({"fingerprint": torch.empty(0)}, tmp_path / "saved", metadata)
    with pytest.raises(steerexp.SteerexpError, match="needs the piece Llava"):
        Setting.load(tmp_path / "saved")


def test_setting_files_load_in_a_new_process():
    """There, no method's module has been imported, so no stored name of theirs is registered."""
    code = "import sys, steerexp.steering.setting as s; list(map(s.Setting.load, sys.argv[1:]))"
    paths = sorted(STORED_DIRECTORY.glob("*.safetensors"))
    subprocess.run([sys.executable, "-c", code, *paths], check=True, cwd=Path(__file__).parents[1])
