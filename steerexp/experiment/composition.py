"""A config from the shipped presets, as Hydra would compose it."""

from collections.abc import Mapping
from pathlib import Path
from types import NoneType
from typing import Any, cast

from steerexp.core.presets import default_cache_dir, merged, preset, root_preset
from steerexp.core.settings import Settings
from steerexp.experiment.config import Config


def compose(**given: Any) -> Config:
    """Each argument is a key of conf/config.yaml with its value. Mappings merge into the presets'.

    A group such as `method` may also be a finished object, or a preset's name and a mapping.
    """
    from omegaconf import OmegaConf

    presets, names = root_preset()
    given.setdefault("cache_dir", default_cache_dir())
    for group, name in names.items():
        if isinstance(given.get(group), tuple):
            name, given[group] = given[group]
        presets[group] = {} if isinstance(given.get(group), Settings) else preset(group, name)
    # The presets' interpolations see the given values, which are never interpolated themselves.
    tree = OmegaConf.create(merged(presets, _literals(given)))
    resolved = cast(dict[str, Any], OmegaConf.to_container(tree, resolve=True))
    return Config.from_resolved(merged(resolved, given))


def _literals(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `values` that OmegaConf would leave as they are."""
    found: dict[str, Any] = {}
    for key, value in values.items():
        if key == "default_lambda" and value is None:  # schedule.lambda then has its own default
            continue
        if isinstance(value, Mapping | Settings):
            found[key] = _literals(dict(value))
        elif isinstance(value, Path) or type(value) in (NoneType, bool, int, float):
            found[key] = value
        elif isinstance(value, str):
            found[key] = None if "${" in value else str(value)
    return found
