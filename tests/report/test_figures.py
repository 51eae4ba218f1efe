"""Whatever a user calls something is drawn as text."""

import pytest
from matplotlib.text import Text

from steerexp.report import figures
from tests.report.helpers import captions, chair_config, sweep_row, with_schedule

pytestmark = pytest.mark.filterwarnings("error:Glyph")
NAME = "_a$\\frac^$ 猫\t\ud83d"
DRAWN = "_a$\\frac^$ \\u732b\\t\\ud83d"


@pytest.fixture
def drawn(monkeypatch):
    """The texts of each figure that is saved."""
    texts, save = {}, figures.save

    def spy(figure, title, stem, formats):
        paths = save(figure, title, stem, formats)
        texts[stem.name] = [text.get_text().strip() for text in figure.findobj(Text)]
        return paths

    monkeypatch.setattr(figures, "save", spy)
    return texts


def test_a_layer_figure(tmp_path, drawn):
    panels = {NAME: {NAME: [0, 1], "": [1, 0]}}
    figures.save_layer_figure(tmp_path / "$a^$", panels, shaded=[1], title=NAME)
    assert drawn["$a^$"].count(DRAWN) == 3  # the title, the axis and the legend
    assert "increase set" in drawn["$a^$"]


@pytest.mark.parametrize(("negatives", "grid"), [([0.0], "curve"), ([0.0, 0.1], "heat_map")])
def test_the_figures_of_a_sweep(tmp_path, drawn, negatives, grid):
    config, runs = chair_config(tmp_path, num_media=6), []
    answers = captions(config.benchmark.samples(), 0.8, 0.3)
    for pos in 0.0, 0.1:
        for neg in negatives:
            point = with_schedule(config, lambda_pos=pos, lambda_neg=neg)
            row = sweep_row(tmp_path, point, {"pos": pos, "neg": neg}, answers, answers)
            runs.append(row.result.as_run(row.metrics))
            for group in "model", "method", "benchmark":
                runs[-1].config[group]["name"] = NAME
    figures.save_figures(runs, tmp_path, ("png", "pdf"))
    assert drawn.keys() == {grid, "frontier", "chair_by_length"}
    for texts in drawn.values():
        assert sum(text.startswith(DRAWN) for text in texts) >= 2  # the title and a label
