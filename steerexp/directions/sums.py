"""The mean difference of descriptions, from sums that serve both labellings and can be resumed."""

from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from steerexp.core.progress import progress
from steerexp.directions import storage
from steerexp.directions.descriptions import FORMAT_VERSION, Descriptions
from steerexp.directions.estimation import Estimation
from steerexp.directions.labels import SIDES, Labels
from steerexp.models.loading import loading


class RunningSums(Estimation[Descriptions]):
    """For each label, the sum [layers, width] and the number of its states, saved by the batch."""

    @cached_property
    def file(self) -> Path:
        return self.folder / f"{self.corpus.key}.safetensors"

    @property
    def name(self) -> str:
        return self.estimator.labelling

    def is_stored(self) -> bool:
        return int(self._stored()["done"]) == len(self.media)

    def estimate(self) -> tuple[Tensor, Tensor]:
        totals = self._stored()
        if totals["done"] < len(self.media):
            self._complete(totals)
        sides = [Labels._fields.index(side) for side in SIDES[self.estimator.labelling]]
        counts = totals["counts"][sides]
        positive, negative = totals["sums"][sides] / counts[:, None, None]
        return positive - negative, counts

    def _complete(self, totals: dict[str, Tensor]) -> None:
        loading(self.model)
        done, batch_size = int(totals["done"]), self.corpus.engine.batch_size
        described = done * len(self.corpus.decodings)
        with progress("Calibrating", len(self.corpus), described) as advance:
            for start in range(done, len(self.media), batch_size):
                batch = self.media[start : start + batch_size]
                for _, states, labels in self.corpus.describe(batch):
                    marks = torch.stack([torch.from_numpy(label) for label in labels])
                    totals["sums"] += torch.einsum("kt,tlw->klw", marks.float(), states.float())
                    totals["counts"] += marks.sum(1)
                    advance(1)
                totals["done"] += len(batch)
                self.model.check_loaded_weights()
                storage.write(self.file, totals, FORMAT_VERSION)

    def _stored(self) -> dict[str, Tensor]:
        shape = len(Labels._fields), self.model.depth, self.model.width
        nothing = {
            "sums": torch.zeros(shape, dtype=torch.float64),
            "counts": torch.zeros(shape[0], dtype=torch.int64),
            "done": torch.tensor(0),  # the number of media
        }
        totals = storage.read(self.file)
        is_whole = (
            all(name in totals and totals[name].shape == nothing[name].shape for name in nothing)
            and totals["sums"].isfinite().all()
            and 0 <= totals["done"] <= len(self.media)
        )
        return totals if is_whole else nothing
