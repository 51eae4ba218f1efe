"""Where a config's results go, and which files they must not touch."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from steerexp.core.files import check_writable
from steerexp.core.settings import flattened
from steerexp.experiment.artifacts import CHECKPOINT_PATTERNS
from steerexp.experiment.config import OUTPUTS, Config
from steerexp.experiment.contents import EXPORTED, FILES, exports_in
from steerexp.experiment.folders import OutputFolder
from steerexp.steering.methods import Fitted


def check_folders(config: Config) -> None:
    """Find before the work what would stop a task from writing its results."""
    check_cache(config)
    if not config.output_dir:
        check_writable(OUTPUTS.absolute(), "output_dir")
        return
    names = [*FILES.get(config.task, ())]
    is_calibrated = config.method.needs_vector and not getattr(config.method, "vector", None)
    if config.task == "tune" and is_calibrated:
        names.append("vector.safetensors")
    if config.task == "export":
        names += EXPORTED[config.export.format]
    if config.task == "tune" or (config.task == "calibrate" and isinstance(config.method, Fitted)):
        names += EXPORTED["file"]
    if config.task != "score":  # whose input often has an export's name, and which is quick
        exports = exports_in(config.output_dir, config.resolved())
        names += [str(file.relative_to(config.output_dir)) for file in exports]
    OutputFolder(config.output_dir, inputs_of([config])).check(names)


def check_cache(config: Config) -> None:
    if config.task not in ("score", "report"):
        for name in "", "calibration", "responses/v1":
            check_writable(config.cache_dir / name, "cache_dir")
        config.cache_dir.mkdir(parents=True, exist_ok=True)


def staging(
    folder: Path, *configs: Config, only: str | None = None
) -> AbstractContextManager[Path]:
    """An empty folder to write into, whose files then replace the earlier run's in `folder`."""
    return OutputFolder(folder, inputs_of(configs)).replacing(only=only)


def inputs_of(configs: Iterable[Config]) -> dict[Path, str]:
    """Every file and folder that these configs name, with its key."""
    inputs = dict.fromkeys(_config_files(), "its config")
    list_model_files = cache(_list_model_files)  # the points of a sweep share their models
    for config in configs:
        for key, value in flattened(config.model_dump(exclude={"output_dir"})):
            for item in value if isinstance(value, list | tuple) else [value]:
                if path := _as_path(key, item):
                    inputs[path] = key
        # One by one, since a folder protects nothing if the results go into it.
        if config.task == "score" and config.predictions:
            answers = filter(Path.is_file, config.predictions.glob("*"))
            inputs |= dict.fromkeys(answers, "predictions")
        inputs |= dict.fromkeys(list_model_files(config.model.path), "model.path")
    return inputs


def _list_model_files(model_path: str) -> list[Path]:
    """Return the config and the weights of a local model; nothing for a Hub id."""
    if not (directory := _as_path("model.path", model_path)):
        return []
    return [file for pattern in CHECKPOINT_PATTERNS for file in directory.glob(pattern)]


def _as_path(key: str, value: object) -> Path | None:
    """`model.path` is text, as a plug-in's path may be, so text counts where such a file exists."""
    if isinstance(value, str) and not key.endswith("name") and key != "task":
        path = Path(os.path.expanduser(value))  # noqa: PTH111 (Path's raises on "~word")
        return path if os.path.lexists(path) else None
    return value if isinstance(value, Path) else None


def _config_files() -> Iterator[Path]:
    """The YAML files that Hydra may have composed the config from, --config-dir's included."""
    if HydraConfig.initialized():
        hydra = HydraConfig.get()
        names = [f"{group}/{choice}" for group, choice in hydra.runtime.choices.items() if choice]
        # Not resolved, because a directory name may contain "${".
        sources: Any = OmegaConf.to_container(hydra.runtime.config_sources, resolve=False)
        for source in sources:
            if source["schema"] == "file":
                chosen = [*names, hydra.job.config_name] if source["provider"] == "main" else names
                for name in chosen:
                    yield Path(source["path"], f"{name}".removesuffix(".yaml") + ".yaml")
