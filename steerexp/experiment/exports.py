"""From a config and its plan to the setting that can be taken elsewhere."""

import json
from pathlib import Path

from steerexp.experiment.config import Config
from steerexp.experiment.results import Result
from steerexp.export.fingerprints import fingerprint
from steerexp.models.base import Model
from steerexp.models.preprocessing import describe_preprocessing
from steerexp.steering.exported import Exported
from steerexp.steering.plans import Plan
from steerexp.steering.setting import Setting


def setting_of(config: Config, model: Model, plan: Plan, result: Result | None = None) -> Setting:
    """`result` is what was measured with it. Its description names none of the user's folders."""
    method, checkpoint = config.method, model.checkpoint
    keys = method.model_dump(mode="json", exclude={"vector", "default_lambda"}, exclude_none=True)
    schedule = config.schedule.model_dump(mode="json")
    about = {
        "model": Path(checkpoint.folder).name if checkpoint.is_local else model.spec.path,
        "weights": checkpoint.weights_digest,
        "method": json.dumps(keys),
        "schedule": json.dumps({key: schedule[key] for key in method.schedule_keys}),
    }
    if isinstance(method, Exported):
        earlier = {"method": '{"name": "fitted"}', **method.setting().metadata}
        about |= {key: earlier[key] for key in ("method", "schedule", "measured") if key in earlier}
    if result:
        about["measured"] = _measured(result, model)
    return Setting(plan, about, fingerprint(checkpoint))


def _measured(result: Result, model: Model) -> str:
    findings = result.findings
    before = findings.others["baseline"].metrics if result.baseline else {}
    lines = [f"benchmark={result.config.benchmark.name}, {len(result.answers):,} questions"]
    lines.append(f"preprocessing: {describe_preprocessing(model)}")
    for name, value in findings.scores.metrics.items():
        if name in result.config.benchmark.headline:
            unsteered = f" (unsteered: {before[name]:.4g})" if name in before else ""
            lines.append(f"{name}: {value:.4g}{unsteered}")
    return "\n".join([*lines, f"verdict: {findings.verdict.word}", *findings.sentences])
