"""A plain folder of images or clips, with one prompt and no labels."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from steerexp.benchmarks.accuracy import ACCURACY_METRICS
from steerexp.benchmarks.base import Answer, Benchmark, Counts, Mark, Sample, fill
from steerexp.core.errors import SteerexpError
from steerexp.data.scanning import media_files
from steerexp.media import Medium, Modality
from steerexp.scoring.metrics import Metric


class Folder(Benchmark):
    """Nothing is scored but the signs of degenerate output. Its page shows what changed."""

    prompt: str
    media: Modality | None = None

    @cached_property
    def modality(self) -> Modality:
        if self.media:
            return self.media
        images, clips = media_files(self._root, "image"), media_files(self._root, "audio")
        if images and clips:
            raise SteerexpError(
                f"{self.root} holds both images and clips: set benchmark.media to image or audio"
            )
        if not (images or clips):
            raise SteerexpError(f"{self.root} holds no images and no clips")
        return "audio" if clips else "image"

    @property
    def _root(self) -> Path:
        if not self.root:
            raise SteerexpError("set benchmark.root to a folder of images or clips")
        return self.root

    @property
    def declared_metrics(self) -> Sequence[Metric]:
        return ACCURACY_METRICS

    def read(self) -> list[Sample]:
        return unlabelled(self._root, self.modality, fill(self.prompt, modality=self.modality))

    def count(self, answers: Sequence[Answer]) -> Counts:
        return {}

    def rates(self, totals: Counts) -> dict[str, float]:
        return {}

    def grade(self, answer: Answer) -> Mark:
        return Mark(None)


def unlabelled(root: Path, modality: Modality, prompt: str) -> list[Sample]:
    if not (files := media_files(root, modality)):
        raise SteerexpError(f"{root} holds no {'clips' if modality == 'audio' else 'images'}")
    return [
        Sample(file.relative_to(root).as_posix(), (Medium(modality, file),), prompt)
        for file in files
    ]
