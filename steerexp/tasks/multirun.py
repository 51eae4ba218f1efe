"""What --multirun does: one sweep that shares its work, or else a job for each point."""

from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from steerexp.core.environment import environment
from steerexp.core.errors import SteerexpError
from steerexp.core.groups import grouped
from steerexp.core.progress import console
from steerexp.experiment.config import Config
from steerexp.experiment.folders import OutputFolder
from steerexp.experiment.outputs import inputs_of
from steerexp.sweeps.cluster import SweepSettings
from steerexp.sweeps.grid import Grid
from steerexp.sweeps.points import describe, naming, raise_failures, warn_of_ignored
from steerexp.tasks import dispatch


def multirun(
    arguments: Sequence[str],
    settings: Mapping[str, Any],
    context: HydraContext,
    task_function: TaskFunction,
    master: DictConfig,
) -> None:
    sweeper = SweepSettings.parse(settings, "hydra.sweeper")
    grid = Grid(arguments, context.config_loader, sweeper.max_points)
    configs, points, commands = grid.configs(master), [], []
    for swept, overrides in zip(grid.swept(), grid.overrides(), strict=True):
        with naming(swept):
            config = next(configs)
            if sweeper.skip_undefined and config.benchmark.modality not in config.method.modalities:
                console.print(f"Left out, as not defined for this input: {describe(swept)}")
                continue
        points.append((swept, config))
        commands.append(overrides)
    if not points:
        raise SteerexpError("no method of this sweep is defined for the benchmark's input")

    is_local = master.hydra.runtime.choices["hydra/launcher"] == "basic"
    if is_local and all(config.task == "evaluate" for _, config in points):
        from steerexp.sweeps.driver import run_sweep

        rows = run_sweep(points, sweeper)
        raise_failures([(row.swept, row.error) for row in rows])
        return

    warn_of_ignored(config for _, config in points if config.task == "evaluate")
    launcher = Plugins.instance().instantiate_launcher(
        hydra_context=context, task_function=task_function, config=master
    )
    console.print(f"Running {len(points)} jobs")
    jobs = launcher.launch(commands, 0)
    raise_failures([(swept, _error_of(job)) for (swept, _), job in zip(points, jobs, strict=True)])
    _remove_earlier_runs([config for _, config in points])


def _error_of(job: JobReturn) -> Exception | None:
    try:
        with redirect_stderr(StringIO()):  # Hydra would list the job's overrides
            _ = job.return_value
    except Exception as error:
        return error
    return None


def run_job(config: Config) -> None:
    """One point that a Hydra launcher runs on its own, beside others with the same `output_dir`."""
    hydra = HydraConfig.get()
    try:
        with environment(WANDB_RUN_GROUP=Path(hydra.sweep.dir).name):
            if parent := config.output_dir:
                folder = _job_folder(config, parent)
                dispatch.run(config.model_copy(update={"output_dir": folder}))
                OutputFolder(parent).add_job(folder.name)
            else:
                dispatch.run(config)
    except (SteerexpError, OSError) as error:
        console.print(f"job {hydra.job.num} failed: {error}")  # Hydra shows only the first failure
        raise


def _job_folder(config: Config, parent: Path) -> Path:
    return parent / config.model_copy(update={"output_dir": None}).output_folder().name


def _remove_earlier_runs(configs: Sequence[Config]) -> None:
    """Once every job is done, `output_dir` keeps no results but theirs."""
    inputs = inputs_of(configs)
    for parent, group in grouped(configs, lambda config: config.output_dir).items():
        if parent and all(config.task != "report" for config in group):  # it reads earlier runs
            jobs = {_job_folder(config, parent) for config in group}
            with OutputFolder(parent, inputs).replacing(spared_jobs=jobs):
                pass
