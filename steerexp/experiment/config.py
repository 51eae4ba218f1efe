"""A composed config, checked as a whole before anything is loaded."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import SerializeAsAny

from steerexp.benchmarks import Benchmark
from steerexp.benchmarks.demo import Demo
from steerexp.core.digests import digest
from steerexp.core.settings import Settings, UserPath, instantiate
from steerexp.directions.corpus import Calibration
from steerexp.engine.jobs import Decoding, EngineConfig
from steerexp.experiment.settings import ExportSettings, ProbeSettings, ReportSettings, TuneSettings
from steerexp.experiment.tracking import Tracking
from steerexp.fitting.settings import FitSettings
from steerexp.media import Modality
from steerexp.models.spec import ModelSpec
from steerexp.steering.methods import Method, Unsteered
from steerexp.steering.schedules import Schedule

Task = Literal["evaluate", "calibrate", "score", "probe", "influence", "tune", "report", "export"]
_OF_METHODS = {"alpha", "deco", "nullu", "pai", "vista", "vista_gamma", "vti"}  # in model.strengths
OUTPUTS = Path("outputs")  # holds the folders that are named by their content


class Config(Settings):
    """The keys of conf/config.yaml."""

    task: Task
    model: ModelSpec
    method: SerializeAsAny[Method]
    schedule: Schedule
    benchmark: SerializeAsAny[Benchmark]
    decoding: Decoding
    calibration: Calibration
    fit: FitSettings = FitSettings()
    engine: EngineConfig
    probe: ProbeSettings
    tune: TuneSettings
    export: ExportSettings = ExportSettings()
    report: ReportSettings
    wandb: Tracking
    baseline: bool
    control: bool
    seed: int
    predictions: UserPath | None
    output_dir: UserPath | None
    cache_dir: UserPath

    @classmethod
    def from_resolved(cls, values: Mapping[str, Any]) -> Self:
        """From a composed config, as a plain dict with its interpolations resolved."""
        built: dict[str, Any] = {
            "method": instantiate(Method, values["method"], "method"),
            "benchmark": instantiate(Benchmark, values["benchmark"], "benchmark"),
        }
        return cls.parse({**values, **built})

    def resolved(self) -> dict[str, Any]:
        """What `from_resolved` takes, with every default filled in and every path absolute."""
        values = self.model_dump(mode="json")
        for group in ("method", "benchmark"):
            kind = type(getattr(self, group))
            values[group]["_target_"] = f"{kind.__module__}.{kind.__qualname__}"
        return values

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """With other values for keys such as `seed` and `schedule.lambda`."""
        values = self.resolved()
        for dotted, value in changes.items():
            group, _, key = dotted.rpartition(".")
            (values[group] if group else values)[key] = value
        return self.from_resolved(values)

    def unsteered(self) -> Self:
        return self.model_copy(update={"method": Unsteered(), "control": False})

    def checked_modality(self) -> Modality:
        """That of the benchmark, which the model and the method must both take."""
        modality = self.benchmark.modality
        self.model.check_modality(modality, f"benchmark={self.benchmark.name}")
        self.method.check_modality(modality)
        return modality

    def calibration_modality(self) -> Modality:
        """For a task that reads no samples: a model that takes both follows the benchmark."""
        modalities = self.model.modalities
        return modalities[0] if len(modalities) == 1 else self.checked_modality()

    def sourced_calibration(self) -> Calibration:
        """Where no data is named: the demo's photos, or the benchmark's own COCO training set."""
        settings, root = self.calibration, self.benchmark.root
        if settings.has_source:
            return settings
        if isinstance(self.benchmark, Demo):
            return settings.model_copy(update={"embedded": True})
        if root and any(root.glob(f"annotations/instances_{settings.split}*.json")):
            return settings.model_copy(update={"root": root})
        return settings

    def output_folder(self, *content: object) -> Path:
        """`output_dir`, or a folder named by all that the results depend on."""
        if self.output_dir:
            return self.output_dir
        parts = [self.model.name, self.method.name, self.benchmark.name]
        if self.task != "evaluate":
            parts[1] = self.task
        return OUTPUTS.absolute() / "-".join([*parts, digest(self.resolved(), content)[:8]])


def ignored_settings(configs: Iterable[Config]) -> list[str]:
    """A message for each schedule key that was changed although no method here reads it."""
    changed, read, methods = set(), set(), set()
    for config in configs:
        strengths = {
            key: value for key, value in config.model.strengths.items() if key not in _OF_METHODS
        }
        usual = Schedule.parse(strengths, "model.strengths").model_dump()
        changed |= {
            key for key, value in config.schedule.model_dump().items() if value != usual[key]
        }
        read |= set(config.method.schedule_keys)
        methods.add(config.method.name)
    names = ",".join(sorted(methods))
    return [f"schedule.{key} has no effect on method={names}" for key in sorted(changed - read)]
