"""A finished run as plain data: all that tables and figures are made from."""

import json
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import yaml

from steerexp.core.digests import digest
from steerexp.core.errors import SteerexpError
from steerexp.core.groups import grouped
from steerexp.core.settings import flattened
from steerexp.experiment.resamples import read_resamples
from steerexp.experiment.settings import ReportSettings
from steerexp.scoring.metrics import Curve, Declarations, Metric
from steerexp.scoring.standard_metrics import FALSE_YES_RATE, RECALL, YES_RATE, completed
from steerexp.stats.bootstrap import Resamples
from steerexp.stats.equal_caution import Match
from steerexp.stats.findings import Finding
from steerexp.stats.verdict import Word

FORMAT_VERSION = 1  # of a run's folder
DECLARATIONS = "declarations.json"

# Runs that agree on these have the same baseline, and only such runs are ranked together.
CONTEXT = ("model.", "benchmark.", "decoding.")
STEERING = ("method.", "schedule.", "calibration.", "fit.", "predictions")
# Where the data lies and how it was drawn are no part of the context: a digest says what it is.
LOCATIONS = tuple(
    f"benchmark.{key}" for key in ("root", "path", "images", "ids", "synonyms", "annotations")
)
# Paths that affect the steering only through content that has a digest of its own.
STEERING_PATHS = (
    "method.vector",
    "method.file",
    "predictions",
    *(
        f"calibration.{key}"
        for key in ("root", "path", "speech", "sounds", "positive", "negative", "synonyms")
    ),
)
MODEL_FILES_KEY, PLAN_KEY = "environment.model_files", "environment.plan"
DRAW = "benchmark.seed"
FOLLOWS_BENCHMARK = "calibration.synonyms"


@dataclass(frozen=True, eq=False)
class Run:
    config: Mapping[str, Any]  # resolved
    metrics: Mapping[str, Any]  # flat, as they are written
    declarations: Declarations
    curves: Mapping[str, Curve]
    folder: Path
    resamples: Resamples = field(default_factory=lambda: Resamples({}, {}))
    repeats: Sequence["Run"] = ()  # of a run that stands for others: those, one for each seed

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The config by dotted keys. Saved responses come from no model or method of ours."""
        settings = dict(flattened(self.config))
        del settings["benchmark.cache_dir"]
        settings.setdefault(DRAW, settings["seed"])  # 0.1.0 had one seed for both
        if self.config["task"] == "score":
            settings |= {"model.name": Path(settings["predictions"]).name, "method.name": "saved"}
        return settings

    @cached_property
    def report(self) -> ReportSettings:
        return ReportSettings.parse(self.config["report"], "report")

    @cached_property
    def test(self) -> str:
        """Equal for runs of one model on the same questions, whatever their seeds."""
        digests = self.data, self.weights, self.model_files
        return repr((self._chosen(CONTEXT), self.scoring_version, digests))

    @property
    def context(self) -> tuple[str, object]:
        """Equal for runs with the same baseline."""
        return self.test, self.settings["seed"] if self.is_sampled else None

    @cached_property
    def setting(self) -> str:
        """Equal for runs that differ in nothing but `seed` and the paths of their files."""
        content = self.steering_digest
        if self.reads_steering_file and not content:
            # The file's content is unknown. Only the points of one sweep surely read the same.
            content = str(
                self.folder.parent if self.folder.parent.name == "points" else self.folder
            )
        return repr((self.configured_setting, content))

    @cached_property
    def configured_setting(self) -> str:
        """`setting` without `steering_digest`, which releases up to 0.2.0 did not record."""
        has_digest = self.steering_digest or not self.reads_steering_file
        steering = [
            (key, value)
            for key, value in self._chosen(STEERING)
            if not (has_digest and key in STEERING_PATHS)
        ]
        return repr((self.test, steering, self.vector_digest, self.has_baseline))

    @property
    def reads_steering_file(self) -> bool:
        """Whether a setting file or saved responses define the run, so that its config does not."""
        return self.config["task"] == "score" or bool(self.settings.get("method.file"))

    @property
    def steering_digest(self) -> str:
        """A digest of the plan, or of the saved responses; "" if none was recorded."""
        return self.settings.get(PLAN_KEY) or self.settings.get("provenance.responses", "")

    @property
    def vector_digest(self) -> str:
        return self.settings.get("environment.vector.digest", "")

    @property
    def model_path(self) -> str:
        return self.settings["model.path"]

    @property
    def model_files(self) -> str:
        """A digest of the model's config, tokenizer and processor; "" if none was recorded."""
        return self.settings.get(MODEL_FILES_KEY, "")

    @property
    def is_sampled(self) -> bool:
        return bool(self.settings["decoding.temperature"])

    @property
    def num_seeds(self) -> int:
        return len(self.repeats) or 1

    @property
    def media(self) -> str:
        """Such as "96 images"; empty where that is unknown."""
        count, name = self.metrics.get("media"), self.metrics.get("media_name", "media")
        if count == 1:
            return f"1 {'medium' if name == 'media' else name.removesuffix('s')}"
        return f"{count:,} {name}" if count else ""

    @cached_property
    def match(self) -> Match | None:
        return Match.find(self.declarations, self.metrics, self.curves)

    @property
    def scoring_version(self) -> int:
        return self.settings.get("provenance.scoring", 1)

    @cached_property
    def data(self) -> str:
        """A digest of what it was scored on. That of version 1 leaves the media to their path."""
        return self.settings.get("provenance.data") or digest(
            self.metrics.get("data_digest"), [self.settings.get(key) for key in LOCATIONS]
        )

    @property
    def weights(self) -> str:
        """A digest of the weights; for saved responses, one of the baseline's responses."""
        settings = self.settings
        return settings.get("environment.weights") or settings.get("provenance.baseline", "")

    @cached_property
    def test_set(self) -> str:
        """Equal for runs of one benchmark on the same data, wherever that lies."""
        return repr((self._chosen("benchmark."), self.data))

    def _chosen(self, prefixes: str | tuple[str, ...]) -> list[tuple[str, Any]]:
        keys = sorted(self.settings.keys() - {*LOCATIONS, DRAW})
        return [(key, self.settings[key]) for key in keys if key.startswith(prefixes)]

    @cached_property
    def paper_figures(self) -> dict[str, float]:
        entries = (entry for entry in self.report.published if entry.matches(self.settings))
        return {name: value for entry in entries for name, value in entry.metrics.items()}

    @property
    def method(self) -> str:
        return self.settings["method.name"]

    @property
    def benchmark(self) -> str:
        return self.settings["benchmark.name"]

    @property
    def headline(self) -> list[Metric]:
        """Those that it has values of, if any."""
        return [self.declarations[name] for name in _headline_names(self.metrics)]

    @property
    def coverage(self) -> Metric | None:
        found = (m for m in self.declarations if m.guard == "coverage" and m.name in self.metrics)
        return next(found, None)

    @property
    def word(self) -> Word:
        return self.metrics["verdict"]

    @property
    def is_degenerate(self) -> bool:
        return self.word == "degenerate"

    @cached_property
    def baseline(self) -> dict[str, float]:
        """The unsteered model's metrics."""
        keys = (key for key in self.metrics if key.startswith("baseline/"))
        return {key.removeprefix("baseline/"): self.metrics[key] for key in keys}

    @property
    def has_baseline(self) -> bool:
        return _has_baseline(self.metrics)

    @property
    def has_paper_baseline(self) -> bool:
        return _has_baseline(self.paper_figures)

    def finding(self, metric: Metric) -> Finding:
        return Finding.read(metric, self.metrics)

    def paper_finding(self, metric: Metric) -> Finding:
        return Finding.read(metric, self.paper_figures)

    def describe(self, keys: Iterable[str]) -> str:
        """Names as they are, and other settings as `key=value` without their group."""
        values = {key: self.settings[key] for key in keys if key in self.settings}
        return " ".join(
            value if key.endswith(".name") else assignment(key, value)
            for key, value in values.items()
        )

    def with_report(self, settings: Mapping[str, Any]) -> Self:
        return replace(
            self, config={**self.config, "report": {**self.config["report"], **settings}}
        )

    def with_value(self, dotted_key: str, value: object) -> Self:
        group, key = dotted_key.split(".")
        return replace(self, config={**self.config, group: {**self.config[group], key: value}})

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """None for the metrics of another program, or of a task that scores no answers."""
        try:
            metrics = json.loads((folder / "metrics.json").read_bytes())
            if (version := metrics.get("format_version", 0)) > FORMAT_VERSION:
                raise SteerexpError(
                    f"{folder} has format version {version}, but this steerexp reads only up to "
                    f"{FORMAT_VERSION}: upgrade it"
                )
            if "headline" not in metrics:
                return None
            config = yaml.load((folder / "config.yaml").read_bytes(), yaml.CSafeLoader)
            curves = json.loads((folder / "curves.json").read_bytes())
            declarations = _read_declarations(folder, metrics)
            if "media" not in metrics:  # an earlier release wrote it
                metrics |= _count_media(folder)
                if match := Match.find(declarations, metrics, curves):
                    metrics |= match.values(metrics, curves)
            if YES_RATE.name in metrics and FALSE_YES_RATE.name not in metrics:
                metrics |= _derive_false_yes_rates(folder, metrics)
                declarations = Declarations([*declarations, FALSE_YES_RATE])
            run = cls(config, metrics, declarations, curves, folder, read_resamples(folder))
            _ = run.context, run.headline, run.report
        except (
            OSError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            yaml.YAMLError,
        ) as error:
            raise SteerexpError(f"{folder} does not hold a whole run: {error!r}") from error
        return run


def _headline_names(metrics: Mapping[str, Any]) -> list[str]:
    return metrics["headline"].split(", ")


def _has_baseline(flat: Mapping[str, Any]) -> bool:
    return any(key.startswith("baseline/") for key in flat)


def _count_media(folder: Path) -> dict[str, Any]:
    """Empty without the predictions, which a report does not otherwise need."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return {"media": len({str(value) for value in _read_column(folder, "media")})}
    return {}


def _derive_false_yes_rates(directory: Path, metrics: Mapping[str, Any]) -> dict[str, float]:
    """Derive each arm's rate for a run that stored none. Empty without predictions.jsonl."""
    with suppress(OSError, ValueError, LookupError, TypeError, ZeroDivisionError):
        labels = _read_column(directory, "answer")
        yes_count, no_count = labels.count("yes"), labels.count("no")
        return {
            arm + FALSE_YES_RATE.name: round(
                metrics[arm + YES_RATE.name] * (yes_count + no_count)
                - metrics[arm + RECALL.name] * yes_count
            )
            / no_count
            for arm in ("", "baseline/", "control/")
            if arm + YES_RATE.name in metrics
        }
    return {}


def _read_column(directory: Path, column: str) -> list[Any]:
    lines = (directory / "predictions.jsonl").read_bytes().splitlines()
    return [json.loads(line)[column] for line in lines]


def _read_declarations(folder: Path, metrics: Mapping[str, Any]) -> Declarations:
    """A folder without them holds standard metrics, and says which way the deciding one points."""
    if (file := folder / DECLARATIONS).exists():
        return Declarations(Metric(**entry) for entry in json.loads(file.read_bytes()))
    standard, (deciding, *others) = completed((), {}), _headline_names(metrics)
    directions = {name: standard[name].better or "higher" for name in others}
    return completed((), {deciding: metrics["better"], **directions})


def short(key: str) -> str:
    return key if key.startswith("calibration.") else key.split(".", 1)[-1]


def assignment(key: str, value: object) -> str:
    return f"{short(key)}={value:{'g' if isinstance(value, float) else ''}}"


def varying(
    runs: Iterable[Run], prefixes: str | tuple[str, ...], within: Callable[[Run], Hashable]
) -> list[str]:
    """The keys with these prefixes that differ between runs that agree on `within`."""
    return list(
        dict.fromkeys(
            key
            for group in grouped(runs, within).values()
            for key in dict.fromkeys(key for run in group for key in run.settings)
            if key.startswith(prefixes) and len({repr(run.settings.get(key)) for run in group}) > 1
        )
    )


def steering_keys(runs: Sequence[Run]) -> list[str]:
    """The method, and the settings that vary within one method on one model."""
    keys = varying(runs, STEERING, lambda run: (run.settings["model.name"], run.method))
    return ["method.name", *(key for key in keys if key != FOLLOWS_BENCHMARK)]


def method_labels(runs: Sequence[Run]) -> dict[Run, str]:
    """Each run's method, with the settings that tell it from that method's other runs."""
    groups = grouped(runs, lambda run: run.method)
    keys = {method: steering_keys(group) for method, group in groups.items()} | {
        "none": ["method.name"]
    }
    labels = {run: run.describe(keys[run.method]) for run in runs}

    def get_row_key(run: Run) -> Hashable:
        """A file's row spans benchmarks, while a calibrated vector differs between them."""
        names_file = run.settings.get("method.vector") or run.settings.get("method.file")
        return labels[run], run.weights if names_file else run.test

    steered = [run for run in runs if run.method != "none"]
    for run in _find_differing(steered, lambda run: run.vector_digest, get_row_key):
        labels[run] += f" vector={run.vector_digest[:8] or 'none'}"
    recorded = [run for run in steered if run.steering_digest]
    for run in _find_differing(recorded, lambda run: run.steering_digest, get_row_key):
        labels[run] += f" content={run.steering_digest[:8]}"
    return labels


def _find_differing(
    runs: Iterable[Run], get_value: Callable[[Run], Hashable], get_group: Callable[[Run], Hashable]
) -> list[Run]:
    """Return the runs of each group in which `get_value` is not constant."""
    groups = grouped(runs, get_group).values()
    return [run for group in groups if len({*map(get_value, group)}) > 1 for run in group]


def model_keys(runs: Sequence[Run]) -> list[str]:
    """What tells apart the baselines on one benchmark."""
    return [
        "model.name",
        *varying(runs, "model.", lambda run: run.settings["model.name"]),
        *varying(runs, "decoding.", lambda run: run.benchmark),
        *varying((run for run in runs if run.is_sampled), "seed", lambda run: run.benchmark),
    ]


def benchmark_keys(runs: Sequence[Run]) -> list[str]:
    return ["benchmark.name", *varying(runs, "benchmark.", lambda run: run.benchmark)]


def benchmark_labels(runs: Sequence[Run]) -> dict[Run, str]:
    """Copies of one data set share the label of the first."""
    copies = grouped(runs, lambda run: run.test_set)
    keys = benchmark_keys([first for first, *_ in copies.values()])
    return {run: copies[run.test_set][0].describe(keys) for run in runs}


def model_labels(runs: Sequence[Run]) -> dict[Run, str]:
    """Each run's model, with whatever else tells its baseline from others on that benchmark."""
    keys, benchmarks = model_keys(runs), benchmark_labels(runs)
    labels = {run: run.describe(keys) for run in runs}
    differing = partial(_find_differing, runs)

    def same_model(run: Run) -> Hashable:
        """A saved baseline tells the model only among the answers to one benchmark."""
        return labels[run], run.scoring_version, run.method == "saved" and benchmarks[run]

    for run in differing(lambda run: run.weights, same_model):
        name = "baseline" if run.method == "saved" else "weights"
        labels[run] += f" {name}={run.weights[:8] or 'unknown'}"
    for run in differing(lambda run: run.model_files, same_model):
        labels[run] += f" files={run.model_files[:8] or 'unknown'}"
    for run in differing(lambda run: run.data, lambda run: (benchmarks[run], run.scoring_version)):
        labels[run] += f" data={run.data[:8]} questions={run.metrics.get('questions')}"
    for run in differing(lambda run: run.scoring_version, lambda run: None):
        labels[run] += f" scoring=v{run.scoring_version}"
    return labels


def by_context(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """The runs that may be compared with each other, under a title for each such group."""
    models, benchmarks = model_labels(runs), benchmark_labels(runs)
    return {
        f"{models[first]} on {benchmarks[first]}": [first, *others]
        for first, *others in grouped(runs, lambda run: run.context).values()
    }
