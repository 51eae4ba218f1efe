"""`task=export`: write a run's setting in a form that works without the run."""

from steerexp.core.errors import SteerexpError
from steerexp.experiment.config import Config
from steerexp.experiment.contents import EXPORTED
from steerexp.experiment.exports import setting_of
from steerexp.experiment.outputs import staging
from steerexp.experiment.session import Session, trial_plan
from steerexp.export import limits
from steerexp.export.control_vector import write_control_vector
from steerexp.export.folding import write_checkpoint
from steerexp.models.base import Model
from steerexp.models.preprocessing import format_preprocessing_note
from steerexp.steering.plans import Plan
from steerexp.steering.setting import Setting
from steerexp.sweeps.points import warn_of_ignored

_LIMITS = {"checkpoint": limits.beyond_checkpoint, "gguf": limits.beyond_gguf}


def export(config: Config) -> None:
    warn_of_ignored([config])
    session, kind = Session(), config.export.format
    model = session.runner(config, config.calibration_modality()).model
    _check_carries(kind, trial_plan(config, model), model)
    setting = _setting(session, config, model)
    _check_carries(kind, setting.plan, model)
    is_idle = not any(vector.direction.any() for vector in setting.vectors)
    if setting.plan == Plan() or (setting.vectors and is_idle):
        raise SteerexpError(f"method={config.method.name} steers nothing here, so none is exported")
    folder = config.output_folder(setting.plan.key, setting.metadata["weights"])
    name, *_ = EXPORTED[kind]
    # The folder may hold the run, or an export in another format. Those stay.
    with staging(
        folder, config, only="model*.safetensors*" if kind == "checkpoint" else name
    ) as stage:
        if kind == "checkpoint":
            write_checkpoint(setting, model, stage)
        elif kind == "gguf":
            write_control_vector(setting, model, stage / name)
        else:
            setting.save(stage / name)
    if note := format_preprocessing_note(model):
        print(f"{note} The export does not change the preprocessing of the program that loads it.")
    print(f"Wrote {folder if kind == 'checkpoint' else folder / name}")


def _setting(session: Session, config: Config, model: Model) -> Setting:
    """Given a run's data, it has the run's very vector, and what that run measured."""
    benchmark = config.benchmark
    if not (config.export.measure or benchmark.root or benchmark.path):
        return setting_of(config, model, session.plan(config, model))
    point = session.point(config)
    if not config.export.measure and point.runner.missing(point.requests()):
        return setting_of(config, model, point.plans["answers"])
    point.runner.answer(point.requests())
    return setting_of(config, model, point.plans["answers"], point.result(0))


def _check_carries(kind: str, plan: Plan, model: Model) -> None:
    if kind == "file":
        Setting(plan).encode_plan()  # raises if a piece cannot be stored
    reasons = {name: beyond(plan, model) for name, beyond in _LIMITS.items()}
    if reason := reasons.get(kind):
        able = [f"export.format={name}" for name in (*reasons, "file") if not reasons.get(name)]
        raise SteerexpError(
            f"export.format={kind} cannot carry this setting, since {reason}: "
            f"use {' or '.join(able)}"
        )
