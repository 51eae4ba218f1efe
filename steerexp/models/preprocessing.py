"""How steerexp's preprocessing differs from that of a checkpoint's own processor."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from steerexp.models.base import Model
from steerexp.models.overrides import find_overridden_attributes

_ADAPTER_METHODS = "load_processor", "read", "preprocess", "process", "render", "prompt_ids"


def describe_preprocessing(model: Model) -> str:
    """Return a phrase for metadata: "the model's own", or the differences from that."""
    return "; ".join(_find_differences(model)) or "the model's own"


def format_preprocessing_note(model: Model) -> str | None:
    """Return a sentence for a report, or None if the preprocessing is the model's own."""
    if not (differences := "; ".join(_find_differences(model))):
        return None
    return f"steerexp's preprocessing for {model.spec.name} differs from its own: {differences}."


def _read_processor_config(directory: Path) -> dict[str, Any]:
    """Return the fields of a checkpoint's processor and of its components, in one mapping."""
    fields: dict[str, Any] = {}
    for name in "preprocessor_config.json", "processor_config.json":
        if (path := directory / name).is_file():
            stored = json.loads(path.read_bytes())
            # transformers 5 nests the components in processor_config.json.
            fields |= stored | stored.get("feature_extractor", {})
            fields |= stored.get("image_processor", {})
    return fields


def _find_differences(model: Model) -> Iterator[str]:
    spec = model.spec
    stored = _read_processor_config(model.checkpoint.folder) if spec.processor else {}
    for name, value in spec.processor.items():
        if name not in stored:
            if _affects_modality(model, name):
                yield f"{name}={_format_value(value)}"
        elif stored[name] != value and _affects_modality(model, name):
            yield f"{name}={_format_value(value)} instead of {_format_value(stored[name])}"
    if spec.pad_to_square and model.modality == "image":
        yield "images are padded to a square"
    if spec.template is not None and not model.transcribes:
        yield "model.template replaces the chat template"
    if methods := find_overridden_attributes(model, _ADAPTER_METHODS):
        yield f"the adapter {type(model).__name__} overrides {', '.join(methods)}"


def _affects_modality(model: Model, field_name: str) -> bool:
    """False for an image field, such as `max_pixels`, when the input is audio."""
    if model.modality == "image":
        return True
    components = model.processor, model.processor.feature_extractor, model.tokenizer
    return any(hasattr(component, field_name) for component in components)


def _format_value(value: object) -> str:
    return json.dumps(value, default=str)
