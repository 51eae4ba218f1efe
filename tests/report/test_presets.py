from itertools import product
from pathlib import Path

import pytest

from steerexp.core.presets import CONF, preset
from steerexp.experiment.config import ignored_settings
from steerexp.experiment.records import Run
from steerexp.report.results_table import paper_table
from tests.report.helpers import configured

PRESETS = sorted(file.stem for file in (CONF / "experiment").glob("a[vs][sd]_*.yaml"))


def made_up_run(config):
    """Every metric that the benchmark has once it is labelled and judged."""
    benchmark = config.benchmark
    if hasattr(benchmark, "judge"):
        judge = benchmark.judge.model_copy(update={"model": "any"})
        benchmark = benchmark.model_copy(update={"judge": judge})
    scopes = "", *getattr(benchmark, "kinds", ())
    ours = benchmark.metrics(
        {f"{scope}|{name}": 1 for scope in scopes for name in ("scored", "judged")}
    )
    metrics = ours | {f"baseline/{name}": value for name, value in ours.items()}
    metrics |= {f"difference/{name}": 0 for name in benchmark.headline}
    metrics |= {"verdict": "unclear", "headline": ", ".join(benchmark.headline)}
    return Run(config.resolved(), metrics, benchmark.declarations, {}, Path())


def test_every_table_and_figure_has_a_preset():
    tables, figures = (f"asd_table{n}" for n in "1234"), (f"asd_figure{n}" for n in "345")
    assert [*figures, *tables, "avs_table1"] == PRESETS


@pytest.mark.parametrize("name", PRESETS)
def test_every_point_is_valid_and_every_published_figure_has_its_place(name):
    hydra = preset("experiment", name)["hydra"]
    assert hydra["mode"] == "MULTIRUN"
    axes = [
        [f"{key}={v}" for v in values.split(",")]
        for key, values in hydra["sweeper"]["params"].items()
    ]
    configs = [configured(f"experiment={name}", *point) for point in product(*axes)]
    for config in configs:
        config.checked_modality()
    assert not ignored_settings(configs)
    runs = list(map(made_up_run, configs))
    assert len({repr(run.settings) for run in runs}) == len(runs)

    figures = {}
    for entry in configs[0].report.published:
        (run,) = (run for run in runs if entry.matches(run.settings))
        assert entry.metrics.keys() <= run.metrics.keys()
        for metric, value in entry.metrics.items():
            place = run.context if metric.startswith("baseline/") else run
            figures[place, metric] = value * (1 if metric.endswith("score") else 100)
    shown = [cell.paper for row in paper_table(runs).rows for cell in row if cell.paper]
    numbers = sorted(float(text.split()[-1]) for text in shown)
    assert numbers == pytest.approx(sorted(figures.values()))
