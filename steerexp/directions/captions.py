"""Pairs of a faithful and a hallucinated caption: a user's, or made from labelled media."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from random import Random

import torch
from torch import Tensor

from steerexp.benchmarks.presence import co_occurrence, with_article
from steerexp.core.errors import SteerexpError
from steerexp.core.groups import grouped
from steerexp.data.labelled import Labelled
from steerexp.directions import provenance
from steerexp.directions.corpus import Calibration, Example
from steerexp.directions.pairs import Pairs
from steerexp.engine.engine import Engine
from steerexp.engine.jobs import Request
from steerexp.engine.packing import PackedSequences
from steerexp.media import Medium
from steerexp.steering.plans import REAL
from steerexp.steering.sites import BLOCK_OUTPUT, Site


class Captions(Pairs):
    """A `Corpus` for a `CaptionEstimator`."""

    def __init__(
        self,
        engine: Engine,
        settings: Calibration,
        cache_dir: Path,
        tested: frozenset[str],
        averages_tokens: bool,
    ) -> None:
        self._averages_tokens, self._is_demo = averages_tokens, settings.embedded
        super().__init__(engine, settings, cache_dir, tested)

    def metadata(self, num_positive: int, num_negative: int) -> dict[str, str]:
        basis = f"{num_positive} pairs of captions"
        return {"basis": basis, **provenance.record(self.media, self._is_demo)}

    def _read_sides(
        self, settings: Calibration, cache_dir: Path, tested: frozenset[str]
    ) -> Sequence[list[Request]]:
        if settings.positive:
            positive, negative = super()._read_sides(settings, cache_dir, tested)
            if len(positive) != len(negative):
                raise SteerexpError(
                    f"this method takes captions in pairs, but there are {len(positive)} "
                    f"positive and {len(negative)} negative examples"
                )
            return positive, negative
        if self.model.transcribes:
            raise SteerexpError(
                f"{self.model.spec.name} writes no captions: give right and wrong transcripts as "
                "calibration.positive and calibration.negative"
            )
        prompt, sides = settings.prompt_for(self.model.modality), (list[Request](), list[Request]())
        labelled = settings.labelled(self.model.modality, cache_dir, tested)
        for medium, *captions in caption_pairs(labelled):
            for side, caption in zip(sides, captions, strict=True):
                side.append(self._build_request(Example(prompt=prompt, answer=caption), (medium,)))
        if labelled.objects and not sides[0]:
            raise SteerexpError("a hallucinated caption needs a label that its medium lacks")
        return sides

    @torch.inference_mode()
    def _states(self, requests: list[Request], site: Site) -> dict[Request, Tensor]:
        model, encoder_cache, states = self.model, self.engine.encoder_cache, {}
        for group in grouped(requests, lambda request: (request.media, request.plan)).values():
            views = encoder_cache.prepare_views(group)[group[0]]
            source = views[group[0].plan.branches[0].view]
            ids = [
                [*source.tokenize_prompt(request.prompt, views[REAL]), *request.forced_tokens]
                for request in group
            ]
            packed, outputs = PackedSequences(source, ids), list[Tensor]()
            with ExitStack() as hooks:
                for layer in range(model.depth - 1):
                    hooks.enter_context(BLOCK_OUTPUT.hook(model, layer, partial(_keep, outputs)))
                outputs.append(packed.compute_hidden_states())
            by_token = torch.stack([output.cpu() for output in outputs], dim=1)
            for request, path in zip(group, packed.token_indices, strict=True):
                read = path if self._averages_tokens else path[-1:]
                states[request] = by_token[read].mean(0, keepdim=True, dtype=torch.float32)
        return states


def _keep(outputs: list[Tensor], state: Tensor) -> Tensor:
    outputs.append(state.clone())
    return state


def caption_pairs(labelled: Labelled) -> Iterator[tuple[Medium, str, str]]:
    """One lists what is there. In the other, half of that gives way to what often goes with it."""
    together = co_occurrence(labelled.objects.values())
    for medium, truth in labelled.objects.items():
        random, present = Random(medium.digest), sorted(truth)
        possible = {name for known in truth for name in labelled.vocabulary.overlapping(known)}
        absent = sorted(together.keys() - possible - truth)
        for names in present, absent:
            random.shuffle(names)
        absent.sort(key=lambda name: -sum(together[name][known] for known in truth))
        if invented := absent[: (len(present) + 1) // 2]:
            mixed = [*present[: -len(invented)], *invented]
            yield medium, _caption(present, medium), _caption(mixed, medium)


def _caption(names: list[str], medium: Medium) -> str:
    is_image = medium.modality == "image"
    *others, last = map(with_article, names) if is_image else names
    listed = f"{', '.join(others)} and {last}" if others else last
    return f"The image shows {listed}." if is_image else f"The audio has the sound of {listed}."
