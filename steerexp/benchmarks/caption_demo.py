"""CHAIR on scikit-image's blurred and microscopic photos, in which small models invent things."""

from functools import cached_property

from steerexp.benchmarks.chair import Chair
from steerexp.data.demo import demo_labelled
from steerexp.data.labelled import Labelled


class CaptionDemo(Chair):
    root: None = None  # it reads none of the user's files
    path: None = None
    split: str = "val"
    hub: str = ""
    hub_split: str = ""

    @cached_property
    def labelled(self) -> Labelled:
        return demo_labelled()
