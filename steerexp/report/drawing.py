"""What the figures share: their style, their legend, and how they are saved."""

import io
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.rcsetup import cycler
from matplotlib.text import Text

from steerexp.core.files import write_bytes
from steerexp.scoring.metrics import Metric

# Okabe and Ito's colours, which colour-blind readers can tell apart, and a brown for a seventh.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a4b00"]
GREY = "#555555"
MAX_LINES = 6
TITLE_CHARACTERS_PER_INCH = 11
styled = matplotlib.rc_context(
    {
        "axes.prop_cycle": cycler(color=COLOURS),
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.grid": True,
        "axes.axisbelow": True,
        "grid.color": "#e8e8e8",
        "figure.constrained_layout.use": True,
        "figure.constrained_layout.wspace": 0.06,
        "figure.titlesize": 11,
        "font.size": 9.5,
        "legend.frameon": False,
        "lines.markersize": 4,
        "pdf.fonttype": 42,  # journals refuse Type 3 fonts
        "savefig.dpi": 160,
        "text.parse_math": False,  # labels hold users' text
        "text.usetex": False,
    }
)

Drawn = Iterator[tuple[str, str, Figure]]  # name, caption, figure


def scaled(metric: Metric, values: float | Sequence[float | None] | None) -> np.ndarray:
    """The numbers to draw; NaN where there is none."""
    return np.array(values, float) * metric.scale


def new_panels(count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure((max(5.6, 3.5 * count), 3.9 if count == 1 else 3.4))
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def with_legend(figure: Figure) -> Figure:
    """One legend below all the panels, where it hides nothing."""
    # matplotlib leaves out a label that starts with "_", but not one with a space before that.
    handles = {
        _drawable(re.sub("^_", " _", name)): artist
        for axis in figure.axes
        for artist in (*axis.lines, *axis.patches)
        if not re.fullmatch(r"_child\d+", name := str(artist.get_label()))
    }
    for columns in range(min(len(handles), MAX_LINES), 0, -1):
        legend = figure.legend(handles.values(), handles, loc="outside lower center", ncols=columns)
        if columns == 1 or legend.get_window_extent().width <= figure.bbox.width:
            break
        legend.remove()
    return figure


def _drawable(text: str) -> str:
    """With an escape such as `\\u732b` for each character that the font would draw as a box."""
    font = get_font(findfont(FontProperties()))
    return "".join(
        mark if mark == "\n" or font.get_char_index(ord(mark)) else ascii(mark)[1:-1]
        for mark in text
    )


def save(figure: Figure, title: str, stem: Path, formats: Sequence[str]) -> list[Path]:
    if title:
        # matplotlib's wrapping reads "$" as mathematics, whatever text.parse_math says.
        width = int(figure.get_figwidth() * TITLE_CHARACTERS_PER_INCH)
        figure.suptitle(textwrap.fill(_drawable(title), width))
    for text in figure.findobj(Text):
        text.set_text(_drawable(text.get_text()))
    paths = [stem.with_name(f"{stem.name}.{suffix}") for suffix in formats]
    for path in paths:
        figure.savefig(content := io.BytesIO(), format=path.suffix[1:])
        write_bytes(path, content.getvalue())
    return paths
