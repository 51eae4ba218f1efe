"""`task=calibrate`: learn a direction, and write it as a vector file."""

from steerexp.directions import provenance
from steerexp.experiment.config import Config
from steerexp.experiment.contents import EXPORTED
from steerexp.experiment.exports import setting_of
from steerexp.experiment.outputs import staging
from steerexp.experiment.results import write_config
from steerexp.experiment.session import Session
from steerexp.experiment.tracking import Record, log_runs
from steerexp.fitting.fit import Fit


def calibrate(config: Config) -> None:
    session = Session()
    calibrator = session.calibrator(config, modality := config.calibration_modality())
    vector = session.calibrate(calibrator)
    folder = config.output_folder(vector.digest)
    with staging(folder, config) as stage:
        vector.save(stage / "vector.safetensors")
        if isinstance(calibrator, Fit) and vector.direction.any():
            model = session.runner(config, modality).model
            plan = config.method.plan(config.schedule, model.depth, vector)
            setting_of(config, model, plan).save(stage / EXPORTED["file"][0])
        write_config(config, stage, {"vector": provenance.summary(vector)})
    print(f"Wrote {folder / 'vector.safetensors'} from {vector.metadata['basis']}")
    if isinstance(calibrator, Fit) and config.wandb.enabled:
        facts, history = provenance.summary(vector), list(calibrator.history())
        record = Record(folder.name, config.wandb, config.resolved(), facts, history=history)
        log_runs([record], folder)
