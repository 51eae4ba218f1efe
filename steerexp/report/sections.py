"""What a report says, in the one form that both the terminal and the page show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from steerexp.experiment.records import Run
from steerexp.experiment.results import Result
from steerexp.report.examples import Gallery, galleries
from steerexp.report.layouts import comparison, key_metrics
from steerexp.report.tables import Table


@dataclass
class Section:
    title: str
    tone: str = ""  # a verdict's word
    verdict: str = ""
    sentences: Sequence[str] = ()
    tables: Sequence[Table] = ()
    figures: Mapping[Path, str] = field(default_factory=dict)  # a PNG file's stem: its caption
    galleries: Sequence[Gallery] = ()
    details: Sequence[Table] = ()  # for the page alone, where they are folded away


def run_section(result: Result, run: Run) -> Section:
    findings, word = result.findings, result.findings.verdict.word
    source = run.describe(["method.name", "model.name"]).replace(" ", " with ", 1)
    if result.config.task == "score":
        source = run.describe(["model.name"])
    notes = [f"{name.replace('_', ' ')}: {text}" for name, text in result.caveats.items()]
    every_metric = [run.declarations[name] for name in findings.scores.metrics]
    return Section(
        title=f"{source} on {run.benchmark}, {len(result.answers):,} questions",
        tone=word,
        verdict=word,
        sentences=[*findings.sentences, *notes],
        tables=[comparison(run, key_metrics(run))],
        galleries=galleries_of(result, run),
        details=[comparison(run, every_metric, "Every metric")],
    )


def galleries_of(result: Result, run: Run) -> list[Gallery]:
    benchmark, most = result.findings.scores.benchmark, run.report.examples
    found = galleries(benchmark, run.method, result.answers, result.baseline, most)
    if result.explain:
        for gallery in found:
            partings = result.explain([example.sample for example in gallery.examples])
            pairs = zip(gallery.examples, partings, strict=True)
            gallery.examples[:] = [replace(example, parting=parting) for example, parting in pairs]
    return found
