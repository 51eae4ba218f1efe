"""`task=tune`: find a good setting on half the media, and confirm it on the other half."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import yaml

from steerexp.benchmarks import Sample
from steerexp.benchmarks.base import draw
from steerexp.core.errors import SteerexpError
from steerexp.core.files import write_text
from steerexp.core.progress import console
from steerexp.core.spreadsheets import write_csv
from steerexp.directions.influence import read_states
from steerexp.experiment.config import Config
from steerexp.experiment.contents import EXPORTED
from steerexp.experiment.exports import setting_of
from steerexp.experiment.point import Point
from steerexp.experiment.results import Result
from steerexp.experiment.session import Session
from steerexp.models.loading import loading
from steerexp.report.publish import publish
from steerexp.scoring.metrics import Values
from steerexp.stats.halving import Round, halve
from steerexp.stats.ranking import objection, split
from steerexp.steering.methods import SteeringMethod
from steerexp.steering.no_speech import NoSpeech
from steerexp.steering.schedules import resolve_layers
from steerexp.sweeps.overrides import escape_interpolations
from steerexp.sweeps.points import Swept, describe

_SCALE_QUESTIONS = 8
_THRESHOLDS = 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1


def tune(config: Config) -> None:
    config = config.model_copy(update={"baseline": True})
    session, limit = Session(), config.report.max_recall_loss
    start = session.point(config)
    choosing, held_out = _halves(start)
    candidates = list(_candidates(session, start, choosing))
    points = [
        session.point(config.updated({**changes, "control": False})) for changes in candidates
    ]

    def measure(numbers: Sequence[int], size: int) -> tuple[list[Values], Values]:
        console.print(f"Trying {len(numbers)} settings on {size} media")
        samples = draw(choosing, size, config.benchmark.seed)
        results = _answer([points[number] for number in numbers], samples)
        score = config.benchmark.score
        return [score(result.answers) for result in results], score(results[0].baseline or ())

    num_media = len({sample.cluster for sample in choosing})
    rounds = list(
        halve(config.benchmark, measure, len(points), num_media, config.tune.first_round, limit)
    )
    best = rounds[-1].best
    changes = {} if best is None else candidates[best]
    winner = session.point(config.updated(changes) if changes else config.unsteered())
    (result,) = _answer([winner], held_out)

    findings = result.findings
    fault = objection(
        findings.declarations, findings.scores.metrics, findings.others["baseline"].metrics, limit
    )
    is_confirmed = findings.verdict.word == "helped" and not fault
    setting = f"method={config.method.name} {describe(changes)}"
    if is_confirmed:
        advice = f"Steer with {setting}: it helped on held-out media too."
    elif changes:
        reason = fault or "does not clearly help"
        advice = f"Do not steer. The best setting was {setting}, but on held-out media: {reason}."
    else:
        advice = "Do not steer. No setting beat the baseline without a fault or a loss elsewhere."
    advised = winner if is_confirmed else session.point(config.unsteered())

    def write_search(stage: Path) -> None:
        _write_rounds(rounds, candidates, config, stage)
        _write_preset(advised, advice, stage, result.folder)
        _write_data(config, stage)
        if is_confirmed:
            setting = setting_of(
                winner.config, winner.runner.model, winner.plans["answers"], result
            )
            with suppress(SteerexpError):  # a piece of the user's may hold what no file can
                setting.save(stage / EXPORTED["file"][0])

    facts = {**result.facts, "advice": advice, "steer": is_confirmed}
    # The winner's config may no longer name every input, such as the vector that was tuned.
    publish(replace(result, facts=facts), write_search, [config])
    folder = shlex.quote(str(result.folder))
    reuse = f"--config-dir {folder} experiment=tuned benchmark=tuned decoding=tuned"
    print(f"{advice}\nTo reuse: python -m steerexp {reuse}")


def _halves(point: Point) -> tuple[list[Sample], list[Sample]]:
    """Calibration has left out the media of both."""
    samples = [sample for sample in point.samples if sample.answer is not None]
    choosing, held_out = split(samples, point.config.benchmark.seed)
    if not held_out:
        raise SteerexpError("task=tune needs at least two labelled images or clips")
    return choosing, held_out


def _candidates(session: Session, start: Point, samples: list[Sample]) -> Iterator[Swept]:
    """Weakest first, so that the gentler setting wins a tie."""
    config, method = start.config, start.config.method
    pushes = sorted(config.tune.pushes)
    if isinstance(method, NoSpeech):
        yield from ({"method.threshold": threshold} for threshold in _THRESHOLDS)
        return
    if not isinstance(method, SteeringMethod):
        if hasattr(method, "alpha"):
            yield from ({"method.alpha": push} for push in pushes)
        elif "lambda" in method.schedule_keys:
            yield from ({"schedule.lambda": _rounded(config.schedule.lambda_ * p)} for p in pushes)
        else:
            raise SteerexpError(f"method={method.name} has no strength to tune")
        return
    depth = start.runner.model.depth
    layer_sets = config.tune.layers if config.schedule.layers == "all" else [config.schedule.layers]
    resolved = {layers: list(resolve_layers(layers, depth, "tune.layers")) for layers in layer_sets}
    sizes = list(_relative_sizes(session, start, samples))
    for push in pushes:
        for estimator, size in sizes:
            for layers, indices in resolved.items():
                strength = push / float(size[indices].sum())
                changes: dict[str, Any] = {"schedule.layers": layers}
                if "lambda_pos" in method.schedule_keys:
                    # To first order, ASD's logits are those of λ = (1 + α)λ⁺ + αλ⁻.
                    strength = _rounded(strength / (1 + 2 * method.model_dump()["alpha"]))
                    changes |= {"schedule.lambda_pos": strength, "schedule.lambda_neg": strength}
                else:
                    changes["schedule.lambda"] = _rounded(strength)
                yield changes | ({"calibration.estimator": estimator} if estimator else {})


def _relative_sizes(
    session: Session, start: Point, samples: list[Sample]
) -> Iterator[tuple[Any, torch.Tensor]]:
    """For each estimator, the direction's norm over the state's at each layer."""
    config, runner = start.config, start.runner
    questions = list(dict.fromkeys((sample.media, sample.prompt) for sample in samples))
    estimators = config.calibration.rivals(config.tune.estimators) if start.calibrator else [None]
    loading(runner.model)
    for estimator in estimators:
        changes = {"calibration.estimator": estimator} if estimator else {}
        vector = session.point(config.updated(changes)).find_vector()
        readings = read_states(runner.engine, questions[:_SCALE_QUESTIONS], vector)
        ratios = [read.direction.norm(dim=1) / read.state.norm(dim=1) for read in readings]
        yield estimator, torch.stack(ratios).mean(0)


def _rounded(strength: float) -> float:
    """Two digits read well, and let a repeated search find its stored responses."""
    return float(f"{strength:.2g}")


def _answer(points: Sequence[Point], samples: Sequence[Sample]) -> list[Result]:
    points = [replace(point, samples=samples) for point in points]
    runner = points[0].runner
    runner.answer([request for point in points for request in point.requests()])
    return [point.result(runner.seconds()) for point in points]


def _write_rounds(
    rounds: Sequence[Round], candidates: Sequence[Swept], config: Config, folder: Path
) -> None:
    headline = list(config.benchmark.headline)
    rows = [
        [
            round_.num_media,
            *candidates[round_.candidates[place]].values(),
            *(round_.metrics[place].get(name) for name in headline),
            round_.ranking.barred.get(place, ""),
        ]
        for round_ in rounds
        for place in round_.ranking.order
    ]
    write_csv(folder / "search.csv", [["media", *candidates[0], *headline, "barred"], *rows])


def _write_preset(point: Point, advice: str, stage: Path, folder: Path) -> None:
    """A Hydra experiment with the method and its settings, for any benchmark on this model."""
    values = point.config.resolved()
    if vector := point.find_vector():
        file, given = folder / "vector.safetensors", values["method"].get("vector")
        if not given or Path(given).resolve() != file.resolve():
            vector.save(stage / file.name)
        values["method"]["vector"] = str(file)
    groups = [{f"override /{group}": values[group]["name"]} for group in ("model", "method")]
    preset = {"defaults": groups} | {key: values[key] for key in ("model", "method", "schedule")}
    text = _dump_preset(preset)
    write_text(stage / "experiment" / "tuned.yaml", f"# @package _global_\n# {advice}\n{text}")


def _write_data(config: Config, stage: Path) -> None:
    """The benchmark and the decoding that it was tuned with, as options of their groups."""
    values = config.resolved()
    for group in "benchmark", "decoding":
        write_text(stage / group / "tuned.yaml", _dump_preset(values[group]))


def _dump_preset(values: dict[str, Any]) -> str:
    """Serialise resolved values as YAML that Hydra composes to the same values."""
    return yaml.safe_dump(escape_interpolations(values), sort_keys=False, allow_unicode=True)
