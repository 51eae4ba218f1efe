"""The names of the files that steerexp writes.

They let a clash be found before the work, and tell our files from the user's in a folder that has
no manifest. What is not listed, such as a plug-in's export, is checked when it is written.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml


def _figures(stem: str) -> tuple[str, str]:
    return f"figures/{stem}.png", f"figures/{stem}.pdf"


_RECORD = "config.yaml", "metrics.json"
_FINDINGS = "curves.json", "declarations.json", "resamples.safetensors"
_RUN = *_RECORD, "predictions.jsonl", *_FINDINGS, "report.html"
_TABLES = "table.md", "table.tex", "table.csv"
_TUNED = "experiment", "benchmark", "decoding"
FILES = {
    "evaluate": _RUN,
    "score": _RUN,
    "tune": (*_RUN, "search.csv", *(f"{group}/tuned.yaml" for group in _TUNED)),
    "calibrate": ("config.yaml", "vector.safetensors"),
    "probe": (*_RECORD, "probe.csv", *_figures("probe_by_medium"), *_figures("probe_by_token")),
    "influence": (*_RECORD, "influence.csv", *_figures("influence")),
    "report": (*_TABLES, "runs.csv", "report.html"),
    "sweep": (*_TABLES, "results.csv", "report.html"),
}
EXPORTED = {  # by `export.format`. Of a checkpoint, those that a user may have too
    "file": ("setting.safetensors",),
    "gguf": ("control-vector.gguf",),
    "checkpoint": ("config.json", "README.md", "tokenizer.json"),
}
_EXPORTS = {  # by the module of the benchmark
    "amber": "amber_discriminative.json",
    "amber_generative": "amber_generative.json",
    "auhallqa": "auhallqa_*.csv",
    "chair": "chair_captions.jsonl",
    "llava_bench": "llava_bench_answers.jsonl",
    "mmau": "mmau_submission.json",
    "mmbench": "mmbench_submission.xlsx",
    "mme": "mme/*.txt",
    "mmhal": "mmhal_responses.json",
    "mmmu": "mmmu_submission.json",
    "mmvet": "mmvet_submission.json",
    "textvqa": "textvqa_submission.json",
}
_FIGURE = re.compile(r"(frontier|chair_by_length|curve|heat_map(_\d)?)(-\d+-\w*)?\.(png|pdf)")
_COLUMN = re.compile(r"id|media|prompt|answer|(baseline_|control_)?(response|cut_off|margin)")
_MISFITS = OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError


def is_result_file(file: Path) -> bool:
    """Whether `file` has the name of a run's result or report, which the next run replaces."""
    names = (name for task, names in FILES.items() if task != "calibrate" for name in names)
    return any(map(file.match, {*names, *_EXPORTS.values(), "figures/*"}))


def exports_in(folder: Path, config: Mapping[str, Any]) -> Iterator[Path]:
    """The files there that have the name of an export of this resolved config's benchmark."""
    module = config["benchmark"]["_target_"].removeprefix("steerexp.benchmarks.").split(".")[0]
    if module in _EXPORTS and "predictions.jsonl" in FILES.get(config["task"], ()):
        yield from folder.glob(_EXPORTS[module])


def unrecorded_files(folder: Path) -> set[Path]:
    """The files of a run, sweep or report of release 0.1.0, which kept no manifest."""
    files = _run_files(folder)
    for point in folder.glob("points/*-" + "[0-9a-f]" * 8):
        if point_files := _run_files(point):
            files |= point_files
            if _has_columns(folder / "results.csv", "rank", "data_digest", "error"):
                # Its sweeps wrote no tables.
                files |= _named(folder, "sweep") - {folder / name for name in _TABLES}
    for job in folder.glob("*-*-*-" + "[0-9a-f]" * 8):
        if Path(_saved_config(job).get("output_dir") or "").parts[-2:] == job.parts[-2:]:
            files |= _run_files(job)
    is_report = _has_columns(folder / "runs.csv", "model.name", "folder", "data_digest")
    if is_report and all((folder / name).is_file() for name in FILES["report"]):
        files |= _named(folder, "report")
    return {file for file in files if _looks_unedited(file)}


def _run_files(folder: Path) -> set[Path]:
    if not (config := _saved_config(folder)):
        return set()
    files = _named(folder, config["task"]) | {*exports_in(folder, config)}
    if config["task"] == "tune":
        with suppress(OSError):
            if b"/vector.safetensors" in (folder / "experiment/tuned.yaml").read_bytes():
                files.add(folder / "vector.safetensors")
    # A config.yaml on its own is a copy that the user keeps.
    return files if len(files) > 1 else set()


def _saved_config(folder: Path) -> dict[str, Any]:
    """Empty unless 0.1.0 wrote it: later releases add `provenance`."""
    with suppress(*_MISFITS):
        config = yaml.safe_load((folder / "config.yaml").read_bytes())
        is_ours = config["versions"]["steerexp"] == "0.1.0" and config["task"] in FILES
        if is_ours and "provenance" not in config and config["benchmark"]["_target_"]:
            return config
    return {}


def _named(folder: Path, task: str) -> set[Path]:
    figures = (file for file in folder.glob("figures/*") if _FIGURE.fullmatch(file.name))
    return {file for name in FILES[task] if (file := folder / name).is_file()} | {*figures}


def _has_columns(table: Path, *names: str) -> bool:
    with suppress(*_MISFITS), table.open(encoding="utf-8") as lines:
        return {*names} <= {*lines.readline().strip().split(",")}
    return False


def _looks_unedited(file: Path) -> bool:
    """Comments, added columns and another layout show; a changed value cannot."""
    with suppress(*_MISFITS):
        match file.name:
            case "config.yaml":
                text = file.read_text("utf-8")
                return text == yaml.safe_dump(
                    yaml.safe_load(text), sort_keys=False, allow_unicode=True
                )
            case "metrics.json":
                return list(json.loads(file.read_bytes()))[-1] == "format_version"
            case "predictions.jsonl":
                layouts = {tuple(json.loads(line)) for line in file.read_bytes().splitlines()}
                (columns,) = layouts
                return "cut_off" in columns and all(map(_COLUMN.fullmatch, columns))
        return not file.is_symlink()
    return False
