"""The README.md of an exported checkpoint."""

from typing import Any

import yaml

from steerexp.models.base import Model
from steerexp.models.preprocessing import format_preprocessing_note
from steerexp.steering.setting import Setting

_VECTOR_KEYS = "estimator", "basis", "advice", "credit", "caveat"


def format_model_card(setting: Setting, model: Model) -> str:
    about, spec = setting.metadata, model.spec
    header: dict[str, Any] = {"library_name": "transformers", "tags": ["activation-steering"]}
    if not model.checkpoint.is_local:
        header["base_model"] = spec.path
    facts: dict[str, Any] = {name: about[name] for name in ("model", "weights")}
    facts |= {name: yaml.safe_load(about[name]) for name in ("method", "schedule")}
    facts["inputs"] = spec.model_dump(
        include={"processor", "template", "pad_to_square", "language"}, exclude_defaults=True
    )
    for vector in setting.vectors:
        facts["vector"] = {
            key: vector.metadata[key] for key in _VECTOR_KEYS if key in vector.metadata
        }
    listed = {name: fact for name, fact in facts.items() if fact}
    return (
        f"---\n{yaml.safe_dump(header)}---\n\n# A steered model\n\n"
        "steerexp added a constant to the last bias of each decoder block, to reduce "
        "hallucination. All else is the base model's, its licence included. It loads like that "
        "model, without steerexp, and runs as fast.\n\n## Setting\n\n"
        f"{_as_code(yaml.safe_dump(listed, sort_keys=False, allow_unicode=True))}\n"
        "## Preprocessing\n\n"
        "This checkpoint has the base model's own processor and chat template. A measurement "
        "holds only for the preprocessing that it names.\n\n"
        f"{_as_code(_format_preprocessing(setting, model))}\n"
        f"## What was measured\n\n{_as_code(about.get('measured', 'No benchmark was run.'))}"
    )


def _format_preprocessing(setting: Setting, model: Model) -> str:
    fitted_with = (
        vector.metadata.get("preprocessing", "not recorded") for vector in setting.vectors
    )
    lines = [f"Preprocessing when the vector was fitted: {text}." for text in fitted_with]
    return "\n".join(filter(None, [format_preprocessing_note(model), *dict.fromkeys(lines)]))


def _as_code(text: str) -> str:
    """Indented, so that no name or prompt is read as Markdown."""
    return "".join(f"    {line}\n" for line in text.splitlines())
