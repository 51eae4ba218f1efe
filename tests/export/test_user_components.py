"""An export with a user's edit, site or adapter equals what was measured, or is refused."""

import json
from dataclasses import InitVar, dataclass, field
from enum import StrEnum

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from steerexp import SteerexpError, Vector
from steerexp.export import limits
from steerexp.models.chat import Llava
from steerexp.steering.edits import Add, Edit
from steerexp.steering.plans import Branch, Plan, Steering
from steerexp.steering.setting import Setting
from steerexp.steering.sites import BlockOutput, MlpOutput, Site
from tests.conftest import open_model
from tests.engine.helpers import some_vector


class Scaled(Edit):
    def __call__(self, state, direction, strength):
        return state + self.gain * strength * direction


class Percent(Scaled):
    def __init__(self, gain=10):
        self.gain = gain / 100


class RenamedArgument(Scaled):
    def __init__(self, percent):
        self.gain = percent / 100


class Slotted(Scaled):
    __slots__ = ("gain",)

    def __init__(self, gain=10):
        self.gain = gain / 100


class AddSubclass(Add):
    """It inherits `__dataclass_fields__`, which lacks `gain`."""

    __call__ = Scaled.__call__

    def __init__(self, gain=10):
        self.gain = gain / 100


@dataclass
class PostInit(Scaled):
    gain: float = 10

    def __post_init__(self):
        self.gain /= 100


@dataclass(slots=True)
class InitOnly(Scaled):
    percent: InitVar[float] = 10
    gain: float = field(init=False)

    def __post_init__(self, percent):
        self.gain = percent / 100


@dataclass
class DerivedTensor(Scaled):
    percent: float = 10

    def __post_init__(self):
        self.gain = torch.tensor(self.percent / 100)


class ListAttribute(Scaled):
    def __init__(self, percent):
        self.gains = [percent / 100]

    @property
    def gain(self):
        return sum(self.gains + list(range(1)))


@dataclass
class RandomTensor(Scaled):
    def __post_init__(self):
        self.gain = torch.rand(())


@dataclass
class TransformedAndDerived(PostInit):
    def __post_init__(self):
        super().__post_init__()
        self.offset = torch.tensor(self.gain)


class Mode(StrEnum):
    FAST = "fast"


class EnumAttribute(Scaled):
    def __init__(self):
        self.mode = Mode.FAST


def create_local_edit():
    class Local(Scaled):
        gain = 1

    return Local()


class BlockOutputSubclass(BlockOutput):
    pass


class MlpOutputSubclass(MlpOutput):
    pass


class SameName(Site):
    name = "block_output"
    hook = MlpOutput.hook


class ReversedBlocks(Llava):
    @property
    def blocks(self):
        return self.decoder.layers[::-1]


def create_plan(vector, **components):
    strengths = (0.0,) + (1.0,) * (len(vector.direction) - 1)
    return Plan((Branch.steered(Steering(vector, strengths, **components)),))


def save_edit(edit, path):
    Setting(create_plan(Vector(torch.ones(2, 2)), edit=edit)).save(path)


def load_edit(path):
    return Setting.load(path).plan.steering[0].edit


def save_attributes_as_arguments(edit_class, settings, path):
    """Write a file as release 0.2.0 did, which stored attributes under `settings`."""
    save_edit(Percent(), path)
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    plan = json.loads(metadata["plan"])
    (steering,) = plan["settings"]["branches"][0]["settings"]["steering"]
    steering["settings"]["edit"] = {
        "piece": f"{__name__}:{edit_class.__name__}",
        "settings": settings,
    }
    tensors = {"fingerprint": torch.empty(0), "direction.0": torch.ones(2, 2)}
    save_file(tensors, path, metadata | {"plan": json.dumps(plan)})


@pytest.mark.parametrize(
    "edit_class",
    [
        Percent,
        RenamedArgument,
        Slotted,
        AddSubclass,
        PostInit,
        InitOnly,
        DerivedTensor,
        ListAttribute,
    ],
)
def test_setting_file_restores_edit_state(tmp_path, edit_class):
    save_edit(edit_class(50), tmp_path / "file")
    edit = load_edit(tmp_path / "file")
    assert type(edit) is edit_class
    assert edit(1.0, 1.0, 1.0) == 1.5


def test_setting_file_keeps_attribute_changed_after_construction(tmp_path):
    edit = InitOnly()
    edit.gain = 0.75
    save_edit(edit, tmp_path / "file")
    assert load_edit(tmp_path / "file").gain == 0.75


@pytest.mark.parametrize(
    ("create_edit", "message"),
    [
        (RandomTensor, "this plan has tensor"),
        (TransformedAndDerived, "this plan has tensor"),
        (EnumAttribute, "this plan has <Mode.FAST"),
        (create_local_edit, "define the class at the top level"),
    ],
)
def test_unrestorable_edit_is_refused(tmp_path, create_edit, message):
    with pytest.raises(SteerexpError, match=message):
        save_edit(create_edit(), tmp_path / "file")
    assert not (tmp_path / "file").exists()


@pytest.mark.parametrize("edit_class", [Percent, RenamedArgument, PostInit])
def test_stored_attributes_are_not_transformed_again(tmp_path, edit_class):
    save_attributes_as_arguments(edit_class, {"gain": 0.5}, tmp_path / "file")
    assert load_edit(tmp_path / "file").gain == 0.5


def test_file_without_derived_attributes_is_refused(tmp_path):
    save_attributes_as_arguments(TransformedAndDerived, {"gain": 0.5}, tmp_path / "file")
    with pytest.raises(SteerexpError, match="transforms its arguments"):
        load_edit(tmp_path / "file")


@pytest.mark.parametrize("get_reason", [limits.beyond_checkpoint, limits.beyond_gguf])
def test_only_built_in_components_are_folded(tiny, checkpoint, get_reason):
    model = tiny("llava")
    vector = some_vector(model)
    for site in BlockOutput(), MlpOutput():
        assert get_reason(create_plan(vector, site=site), model) is None
    for site in BlockOutputSubclass(), MlpOutputSubclass(), SameName():
        assert type(site).__name__ in get_reason(create_plan(vector, site=site), model)
    assert "AddSubclass" in get_reason(create_plan(vector, edit=AddSubclass()), model)
    adapter = f"{__name__}.ReversedBlocks"
    subclassed = open_model("llava", path=str(checkpoint("llava")), adapter=adapter)
    assert "overrides `blocks`" in get_reason(create_plan(vector), subclassed)
