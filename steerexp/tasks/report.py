"""`task=report`: stored runs as the papers' tables and figures, with no model and no media."""

from collections.abc import Sequence
from pathlib import Path

from steerexp.core.errors import SteerexpError
from steerexp.experiment.config import Config
from steerexp.experiment.contents import FILES
from steerexp.experiment.folders import STATE, OutputFolder
from steerexp.experiment.outputs import staging
from steerexp.experiment.pooling import pooled, unify_identities
from steerexp.experiment.records import Run, benchmark_keys, model_keys, steering_keys
from steerexp.report.figures import save_figures
from steerexp.report.page import write_page
from steerexp.report.results_table import paper_table, write_tables
from steerexp.report.sections import Section
from steerexp.report.tables import write_rows
from steerexp.report.terminal import show


def report(config: Config) -> None:
    runs = find_runs(config.report.runs)
    folder = config.output_folder([run.metrics for run in runs])
    if OutputFolder(folder).holds(run.folder / name for run in runs for name in FILES["evaluate"]):
        raise SteerexpError(
            f"the report would replace runs in {folder} that it reads as report.runs: "
            f"choose another output_dir, such as {folder / 'tables'}"
        )
    # What is set now wins over what the runs were made with, such as their preset's layout.
    chosen = config.report.model_dump(exclude_defaults=True)
    runs = [run.with_report(chosen) for run in runs]
    with staging(folder, config) as stage:
        overview = _write_report(runs, stage)
    show([overview], folder)


def _write_report(runs: Sequence[Run], folder: Path) -> Section:
    settings = pooled(unify_identities(runs))
    table = paper_table(settings)
    write_tables(table, folder)
    keys = [*model_keys(runs), *benchmark_keys(runs), *steering_keys(runs), "seed"]
    rows = [
        {key: run.settings.get(key) for key in keys}
        | {"scoring": run.scoring_version, "data": run.data, "weights": run.weights}
        | {"folder": run.folder, **run.metrics}
        for run in runs
    ]
    write_rows(folder / "runs.csv", rows)

    overview = Section(table.title, tables=[table])
    figures = save_figures(settings, folder, ("png", "pdf"))
    sections = [Section(title, figures=drawn) for title, drawn in figures.items() if drawn]
    write_page(folder, table.title, [overview, *sections])
    return overview


def find_runs(folders: Sequence[Path]) -> list[Run]:
    """Each folder's runs at any depth, in the order in which they were written."""
    if not folders:
        raise SteerexpError("task=report needs report.runs=[DIR,...]: folders of runs or sweeps")
    runs: dict[Path, Run] = {}
    for folder in folders:
        if not folder.is_dir():
            raise SteerexpError(f"report.runs: there is no folder {folder}")
        files = sorted(folder.resolve().rglob("metrics.json"), key=lambda f: (f.stat().st_mtime, f))
        folders_of_runs = (file.parent for file in files if STATE not in file.parts)
        found = {path: run for path in folders_of_runs if (run := Run.read(path))}
        if not found:
            raise SteerexpError(f"report.runs: {folder} holds no run of task=evaluate or score")
        runs |= found
    return list(runs.values())
