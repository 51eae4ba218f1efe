"""The table of many methods: joint intervals, equal caution, LaTeX and the frontier."""

import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from steerexp.experiment.pooling import pooled
from steerexp.experiment.records import Run
from steerexp.experiment.resamples import RESAMPLES_FILE
from steerexp.report.frontier import frontier
from steerexp.report.latex import as_latex
from steerexp.report.results_table import paper_table
from steerexp.stats.bootstrap import resampled_sums, with_interval
from steerexp.stats.equal_caution import read_off
from steerexp.stats.findings import Findings
from steerexp.stats.simultaneous import widened, widening
from tests.report.helpers import (
    as_method,
    captions,
    chair_config,
    field,
    guesses,
    sweep_row,
    yes_no_config,
)

DOCUMENT = r"""\documentclass{article}\usepackage{booktabs,graphicx}
\begin{document}\input{table}\end{document}"""


@pytest.fixture(scope="module", params=["chair", "yes_no"])
def runs(request, tmp_path_factory):
    rows = field(tmp_path_factory.mktemp(request.param), request.param)
    return [Run.read(row.result.folder) for row in rows]


def cut(answers, words):
    return [replace(a, text=" ".join(a.text.split()[:words])) for a in answers]


def test_joint_intervals_all_cover_in_95_percent_of_trials():
    """Fifteen methods that do nothing share a noisy baseline on 30 media."""
    random, joint, separate = np.random.default_rng(0), 0, 0
    for _ in range(trials := 300):
        gains = random.normal(size=(30, 15)) - random.normal(size=(30, 1))
        resamples = list(resampled_sums(gains).T / 30)
        found = [with_interval(*pair, 30) for pair in zip(gains.mean(0), resamples, strict=True)]
        factor = widening(resamples, 30)
        separate += all(low <= 0 <= high for _, low, high in found)
        joint += all(low <= 0 <= high for _, low, high in (widened(d, factor) for d in found))
    assert joint / trials == pytest.approx(0.95, abs=0.035)
    assert separate / trials < 0.75


def test_methods_that_answer_alike_count_as_one():
    resampled = np.random.default_rng(0).normal(size=1000)
    assert widening([resampled], 1000) == 1
    assert widening([resampled] * 15, 1000) == pytest.approx(1, abs=0.04)
    assert widening([None] * 15, 1000) == pytest.approx(2.935 / 1.96, abs=0.01)


def test_a_table_withdraws_the_verdicts_that_many_tries_explain(runs):
    for alone, joint in zip(runs, pooled(runs), strict=True):
        before, after = (run.finding(run.headline[0]).difference for run in (alone, joint))
        assert after.low < before.low <= before.high < after.high
    pairs = zip(runs, pooled(runs), strict=True)
    assert ("helped", "unclear") in {(alone.word, joint.word) for alone, joint in pairs}


def test_runs_without_resamples_still_get_joint_intervals(runs, tmp_path):
    bare = shutil.ignore_patterns(RESAMPLES_FILE)
    copies = [shutil.copytree(r.folder, tmp_path / str(n), ignore=bare) for n, r in enumerate(runs)]
    for cautious, exact in zip(pooled([*map(Run.read, copies)]), pooled(runs), strict=True):
        wide, narrow = (run.finding(run.headline[0]).difference for run in (cautious, exact))
        assert wide.low <= narrow.low <= narrow.high <= wide.high


def test_a_line_is_read_where_it_first_gets_there_and_never_extended():
    along, heights = np.tile([0.0, 0.2, 0.2, 0.4], (4, 1)), np.tile([0.0, 1, 3, 5], (4, 1))
    assert read_off(along, heights, np.array([0.1, 0.2, 0.3, 0.9])) == pytest.approx([0.5, 1, 4, 5])


def test_shorter_captions_help_but_gain_nothing_at_equal_recall(tmp_path):
    benchmark = chair_config(tmp_path).benchmark
    baseline = captions(benchmark.samples(), 0.8, 0.4)  # the invented objects come last
    found = Findings(benchmark, cut(baseline, 15), {"baseline": baseline}).metrics()
    name = "at_equal_recall/chair_i"
    assert (found["verdict/chair_i"], found[f"verdict/{name}"]) == ("helped", "unclear")
    assert found[f"difference/{name}"] == pytest.approx(0)


@pytest.mark.parametrize(("skill", "word"), [(1, "unclear"), (2, "helped")])
def test_a_moved_threshold_gains_nothing_at_an_equal_yes_rate(tmp_path, skill, word):
    benchmark = yes_no_config(tmp_path, 100).benchmark
    samples = benchmark.samples()
    others = {"baseline": guesses(samples, 1, bias=1.5)}
    found = Findings(benchmark, guesses(samples, skill), others).metrics()
    name = "at_equal_yes_rate/accuracy"
    assert (found["verdict"], found[f"verdict/{name}"]) == ("helped", word)
    assert found[f"baseline/{name}"] == found["shifted_baseline/accuracy"]


def test_a_recall_beyond_the_line_is_held_against_the_uncut_captions(tmp_path):
    config = chair_config(tmp_path)
    samples = config.benchmark.samples()
    row = sweep_row(tmp_path, config, {}, captions(samples, 0.9, 0.1), captions(samples, 0.6, 0.3))
    table = paper_table([Run.read(row.result.folder)])
    matched = table.rows[1][-2]
    assert matched.text == f"{100 * row.metrics['difference/chair_i']:+.2f}"
    assert matched.change.endswith("†")
    assert "† No cut reaches this recall" in table.note


def test_the_best_is_bold_unless_it_is_degenerate(runs):
    table = paper_table(pooled(runs))
    *sound, degenerate = table.rows
    assert degenerate[-1].text == "degenerate"
    assert not any(cell.is_best for cell in degenerate)
    for column, metric in enumerate(runs[0].headline, 2):
        merits = [metric.merit(float(row[column].text)) for row in sound]
        assert [row[column].is_best for row in sound] == [m == max(merits) for m in merits]


def test_the_table_compiles_and_fits_the_page(runs, tmp_path):
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("pdflatex or pdftotext is not on the PATH; .ci/install-latex installs them")
    titled = [run.with_report({"title": r"\input{x} 5% <b> $_"}) for run in runs]
    (tmp_path / "table.tex").write_text(as_latex(paper_table(pooled(titled))), "ascii")
    (tmp_path / "paper.tex").write_text(DOCUMENT)
    command = "pdflatex -interaction=nonstopmode -halt-on-error paper.tex"
    log = subprocess.run(command.split(), cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert log.returncode == 0, log.stdout
    assert "Overfull" not in log.stdout
    text = subprocess.check_output(["pdftotext", "-layout", tmp_path / "paper.pdf", "-"], text=True)
    for shown in "SmolVLM-256M", "(40 images)", "R&D #2 50% {", "U+732B", "input{x} 5% <b>":
        assert shown in text
    for name in "Unsteered", "AVS", "M3ID", "DoLa", "DeCo", "VISTA", "Nullu", "Fitted":
        assert re.search(rf"^ *{name} +\d", text, re.M)


def test_fifteen_methods_all_look_different(runs):
    ((_, _, figure),) = frontier(pooled(runs))
    points = figure.axes[0].lines[:14]
    assert len({(point.get_color(), point.get_marker()) for point in points}) == 14
    assert points[6].get_label() == "DoLa"


@pytest.mark.parametrize("recall", [0.5, 0.8, 1.0])
def test_the_frontier_shows_its_line_beside_every_point(tmp_path, recall):
    """The baseline invents late, so that its line falls far below the points."""
    config = as_method(chair_config(tmp_path), "vs")
    samples = config.benchmark.samples()
    row = sweep_row(
        tmp_path, config, {}, captions(samples, recall, 0.4), captions(samples, 0.8, 0.9)
    )
    ((_, _, figure),) = frontier([Run.read(row.result.folder)])
    (axis,) = figure.axes
    x, y = {line.get_label(): line.get_xydata() for line in axis.lines}["baseline cut shorter"].T
    (left, right), (bottom, top) = axis.get_xlim(), axis.get_ylim()
    assert x[-1] - left > (right - left) / 5
    heights = np.interp(np.linspace(left, right), x, y)
    assert bottom < heights.min() <= heights.max() < top
