"""What a run found, and the files that it leaves in its folder."""

import json
import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from steerexp.benchmarks import Answer, Sample
from steerexp.benchmarks.base import data_digest
from steerexp.core.digests import digest
from steerexp.core.files import write_text
from steerexp.experiment.config import Config
from steerexp.experiment.provenance import SCORING_VERSION, scored_data
from steerexp.experiment.records import DECLARATIONS, FORMAT_VERSION, Run
from steerexp.experiment.resamples import write_resamples
from steerexp.experiment.tracking import Record
from steerexp.stats.bootstrap import Scorer
from steerexp.stats.findings import Findings

if TYPE_CHECKING:
    from steerexp.experiment.partings import Parting

_PACKAGES = "steerexp", "torch", "transformers", "accelerate", "pillow", "av", "soxr"


@dataclass(frozen=True)
class Result:
    """The answers of each arm, all in the order of the samples."""

    config: Config
    folder: Path
    answers: Sequence[Answer]
    baseline: Sequence[Answer] | None = None  # the unsteered model's
    control: Sequence[Answer] | None = None  # with a random direction of the same norm
    facts: Mapping[str, Any] = field(default_factory=dict)  # seconds, cut clips
    environment: Mapping[str, Any] = field(default_factory=dict)  # device, digests
    scorer: Scorer = field(default_factory=Scorer, repr=False)  # a sweep's points share one
    # Where the baseline's and the method's answers to these samples part. It needs the model.
    explain: Callable[[Sequence[Sample]], Sequence["Parting | None"]] | None = field(
        default=None, repr=False
    )

    @property
    def other_arms(self) -> dict[str, Sequence[Answer]]:
        arms = {"baseline": self.baseline, "control": self.control}
        return {name: answers for name, answers in arms.items() if answers is not None}

    @cached_property
    def findings(self) -> Findings:
        return Findings(self.config.benchmark, self.answers, self.other_arms, self.scorer)

    @property
    def caveats(self) -> dict[str, Any]:
        """What a reader of the verdict must know about the answers and their scoring."""
        facts = {name: self.facts.get(name) for name in ("cut_clips", "calibration")}
        notes = facts | self.findings.scores.benchmark.caveats()
        return {name: note for name, note in notes.items() if note}

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """What must agree, besides the settings and the weights, for runs to be compared."""
        samples = [answer.sample for answer in self.answers]
        benchmark = self.findings.scores.benchmark  # it has read its files already
        data = scored_data(benchmark, samples, has_media=bool(self.environment))
        found = {"scoring": SCORING_VERSION, "data": data}
        if self.config.task == "score":
            found["responses"] = digest([answer.text for answer in self.answers])
        if self.config.task == "score" and self.baseline:  # nothing else tells its model
            found["baseline"] = digest([answer.text for answer in self.baseline])
        return found

    def as_run(self, metrics: Mapping[str, Any]) -> Run:
        record = {"environment": {**self.environment}, "provenance": self.provenance}
        config, findings = self.config.resolved() | record, self.findings
        declarations, curves = findings.declarations, findings.curves
        return Run(config, metrics, declarations, curves, self.folder, findings.resamples)


def write_result(result: Result, stage: Path | None = None) -> dict[str, Any]:
    """Write the run's files, the answers first, since scoring may fail. Returns the metrics."""
    folder = stage or result.folder
    rows = (json.dumps(row) + "\n" for row in prediction_rows(result))
    write_text(folder / "predictions.jsonl", "".join(rows))
    write_config(result.config, folder, result.environment, result.provenance)
    metrics, benchmark = result.findings.metrics(), result.findings.scores.benchmark
    samples = [answer.sample for answer in result.answers]
    metrics |= {"questions": len(samples), "data_digest": data_digest(samples)}
    metrics |= {**result.facts, **benchmark.notes()}
    write_text(folder / "curves.json", json.dumps(result.findings.curves))
    declared = [metric.as_json() for metric in result.findings.declarations]
    write_text(folder / DECLARATIONS, json.dumps(declared, indent=2) + "\n")
    write_resamples(result.findings.resamples, folder)
    write_metrics(metrics, folder)
    benchmark.export(result.answers, folder)
    return metrics


def tracked(name: str, result: Result, metrics: Mapping[str, Any]) -> Record:
    """What W&B gets of a run."""
    config, media = result.config, [answer.sample.media for answer in result.answers]
    return Record(name, config.wandb, config.resolved(), metrics, prediction_rows(result), media)


def prediction_rows(result: Result) -> Iterator[dict[str, Any]]:
    arms = {"": result.answers} | {f"{name}_": arm for name, arm in result.other_arms.items()}
    for answers in zip(*arms.values(), strict=True):
        sample = answers[0].sample
        files = [str(medium) for medium in sample.media]
        row = {
            "id": sample.id,
            "media": files[0] if len(files) == 1 else files,
            "prompt": sample.prompt,
            "answer": sample.answer,
        }
        for prefix, answer in zip(arms, answers, strict=True):
            row[f"{prefix}response"] = answer.text
            row[f"{prefix}cut_off"] = answer.cut_off
            row[f"{prefix}margin"] = answer.margin
        if answers[0].clip_cut is not None:
            row["clip_cut"] = answers[0].clip_cut
        yield row


def write_metrics(metrics: Mapping[str, Any], folder: Path) -> None:
    text = json.dumps({**metrics, "format_version": FORMAT_VERSION}, indent=2)
    write_text(folder / "metrics.json", text + "\n")


@cache  # looking them up takes as long as scoring a sweep's point
def _versions() -> dict[str, str]:
    packages = {package: metadata.version(package) for package in _PACKAGES}
    return {"python": platform.python_version(), **packages}


def write_config(
    config: Config,
    folder: Path,
    environment: Mapping[str, Any],
    provenance: Mapping[str, Any] | None = None,
) -> None:
    record = {
        "format_version": FORMAT_VERSION,
        "versions": _versions(),
        "environment": {**environment},
        "provenance": {**(provenance or {})},
    }
    values = config.resolved() | record
    text = yaml.dump(values, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True)
    write_text(folder / "config.yaml", text)
