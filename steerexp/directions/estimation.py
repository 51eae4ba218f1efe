"""An estimator's direction on some labelled states, computed once and then stored."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import torch
from torch import Tensor

from steerexp.core.digests import digest
from steerexp.core.errors import SteerexpError
from steerexp.directions import storage
from steerexp.directions.estimators import Estimator, LabelledStates, Labelling
from steerexp.media import Medium
from steerexp.models.base import Model
from steerexp.models.loading import loading
from steerexp.models.preprocessing import describe_preprocessing
from steerexp.models.revisions import get_site_revisions
from steerexp.steering.sites import Site
from steerexp.steering.vectors import Vector

FORMAT_VERSION = 1  # of the stored directions, and of our own estimators' arithmetic

_PARTS = {"direction", "counts"}  # of a stored estimate


class Corpus(Protocol):
    """A source of labelled states."""

    model: Model

    @property
    def media(self) -> Sequence[Medium]: ...

    @property
    def key(self) -> str:
        """Covers the model, the data and how it is put to the model."""

    def states(self, labelling: Labelling, site: Site) -> Generator[LabelledStates]: ...

    def metadata(self, num_positive: int, num_negative: int) -> dict[str, str]:
        """For a vector from that many states. It raises if they are too few."""


CorpusT = TypeVar("CorpusT", bound=Corpus)


class Estimation(Generic[CorpusT]):
    """A `Calibrator` for any estimator. The states pass through it, and none is kept."""

    def __init__(self, corpus: CorpusT, estimator: Estimator, site: Site, folder: Path) -> None:
        self.corpus, self.estimator, self.site, self.folder = corpus, estimator, site, folder
        self.model, self.media = corpus.model, corpus.media

    @cached_property
    def file(self) -> Path:
        revisions = get_site_revisions(self.model, [self.site])
        name = digest(
            FORMAT_VERSION, self.corpus.key, self.estimator.key, self.site.key, *revisions
        )
        return self.folder / f"{name}.safetensors"

    @property
    def name(self) -> str:
        return self.estimator.key

    def is_stored(self) -> bool:
        return storage.read(self.file).keys() == _PARTS

    def vector(self) -> Vector:
        direction, counts = self.estimate()
        metadata = {
            "model": self.model.spec.path,
            "weights": self.model.checkpoint.weights_digest,
            "preprocessing": describe_preprocessing(self.model),
            "site": self.site.name,
            "estimator": self.name,
            "media": str(len(self.media)),
            **self.corpus.metadata(*counts.tolist()),
        }
        return Vector(direction, metadata)

    def estimate(self) -> tuple[Tensor, Tensor]:
        """The direction, and the numbers of positive and of negative states behind it."""
        if (stored := storage.read(self.file)).keys() != _PARTS:
            stored = self._compute()
        return stored["direction"], stored["counts"]

    def _compute(self) -> dict[str, Tensor]:
        counts, shapes = [0, 0], set()

        def counted(examples: Iterator[LabelledStates]) -> Iterator[LabelledStates]:
            for example in examples:
                shapes.add(example.positive.shape[1:])
                for side, states in enumerate(example):
                    counts[side] += len(states)
                yield example
            self.corpus.metadata(*counts)  # refuses before the estimator meets an empty side

        loading(self.model)
        with closing(self.corpus.states(self.estimator.labelling, self.site)) as examples:
            direction = Vector(self.estimator.direction(counted(examples))).direction
        depth, width = direction.shape
        if shapes != {(depth, width / self.estimator.num_directions)}:
            raise SteerexpError(
                f"{type(self.estimator).__name__} must read the states and give one direction "
                f"for each layer, but gave the shape {list(direction.shape)}"
            )
        stored = {"direction": direction.contiguous(), "counts": torch.tensor(counts)}
        self.model.check_loaded_weights()
        storage.write(self.file, stored, FORMAT_VERSION)
        return stored
