"""A user's contrastive pairs. Each example gives the state at its last token."""

import io
from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import zip_longest
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from steerexp.core.digests import digest
from steerexp.core.errors import SteerexpError
from steerexp.core.groups import choose
from steerexp.core.progress import progress
from steerexp.data.files import MediaFolder
from steerexp.data.hub import unpack_media
from steerexp.data.label_files import FILE
from steerexp.data.tables import Row, read_table
from steerexp.directions import provenance
from steerexp.directions.corpus import Calibration, Example
from steerexp.directions.estimators import LabelledStates, Labelling
from steerexp.engine.engine import Engine
from steerexp.engine.jobs import Decoding, Request
from steerexp.media import Media, Medium, Modality, check_media
from steerexp.models.base import Model
from steerexp.models.checks import check_clips, check_prompt
from steerexp.steering.plans import ABSENT, Branch, Plan
from steerexp.steering.sites import Site

_PROMPT, _ANSWER = "prompt|question|text", "answer|response"
_ONE_TOKEN = Decoding(max_new_tokens=1)
_TEXT_ALONE = Plan((Branch(ABSENT),))


class Pairs:
    """A `Corpus`. A pair with a medium whose digest is in `tested` is left out whole.

    The lists are paired in order. What the longer one has over counts on its own side alone.
    """

    def __init__(
        self, engine: Engine, settings: Calibration, cache_dir: Path, tested: frozenset[str]
    ) -> None:
        self.engine, self.model = engine, engine.model
        positive, negative = self._read_sides(settings, cache_dir, tested)
        check_media(_shown([*positive, *negative]))
        pairs = list(zip_longest(positive, negative))
        unseen = [pair for pair in pairs if tested.isdisjoint(m.digest for m in _shown(pair))]
        chosen = choose(unseen, settings.limit, settings.seed)
        self._pairs = [pair for pair in unseen if pair in chosen]
        self._sides = [list(filter(None, (pair[side] for pair in self._pairs))) for side in (0, 1)]
        if not all(self._sides):
            raise provenance.none_left()
        self.media = _shown([request for side in self._sides for request in side])
        check_clips(self.model, self.media, may_cut=False)
        if sorted(map(_get_request_key, self._sides[0])) == sorted(
            map(_get_request_key, self._sides[1])
        ):
            raise SteerexpError(
                "the positive and the negative examples are the same, so they give no direction: "
                f"an example has a file ({FILE}), a prompt ({_PROMPT}) and an answer ({_ANSWER})"
            )

    @cached_property
    def key(self) -> str:
        pairs = [
            [request and _get_request_key(request) for request in pair] for pair in self._pairs
        ]
        return digest(self.model.digest, pairs)

    def states(self, labelling: Labelling, site: Site) -> Generator[LabelledStates]:
        batch_size = self.engine.batch_size
        with progress("Calibrating", len(self._pairs)) as advance:
            for start in range(0, len(self._pairs), batch_size):
                batch = self._pairs[start : start + batch_size]
                states = self._states(
                    [request for pair in batch for request in pair if request], site
                )
                nothing = next(iter(states.values()))[:0]
                for pair in batch:
                    yield LabelledStates(
                        *(states[request] if request else nothing for request in pair)
                    )
                    advance(1)

    def metadata(self, num_positive: int, num_negative: int) -> dict[str, str]:
        basis = f"{num_positive} positive and {num_negative} negative examples"
        return {"basis": basis, **provenance.record(self.media)}

    def _states(self, requests: list[Request], site: Site) -> dict[Request, Tensor]:
        """[1, layers, width] for each request."""
        traced = {
            replace(request, output_hidden_states=True, hidden_state_site=site): request
            for request in requests
        }
        states = {}
        for request, response in self.engine.generate(traced):
            assert response.hidden_states is not None
            states[traced[request]] = response.hidden_states[:1].to(torch.float32, copy=True)
        return states

    def _read_sides(
        self, settings: Calibration, cache_dir: Path, tested: frozenset[str]
    ) -> Sequence[list[Request]]:
        files = MediaFolder(self.model.modality, Path())
        return [
            [
                self._build_request(example, tuple(files[str(file)][0] for file in example.media))
                for example in _read(side or (), self.model.modality, cache_dir)
            ]
            for side in (settings.positive, settings.negative)
        ]

    def _build_request(self, example: Example, media: Media) -> Request:
        model = self.model
        check_prompt(model, f"{example.prompt} {example.answer}", 1, "a calibration example")
        plan, shown = (Plan(), media) if media else (_TEXT_ALONE, _stand_in(model.modality))
        return Request(
            shown, example.prompt, plan, _ONE_TOKEN, forced_tokens=_answer_ids(model, example)
        )


def _read(side: Path | Sequence[Example], modality: Modality, cache_dir: Path) -> Sequence[Example]:
    if not isinstance(side, Path):
        return side
    files = MediaFolder(modality, side.parent)

    def example(row: Row) -> Example:
        media = files[name] if (name := row.optional(FILE)) else ()
        if not (media or row.optional(_PROMPT) or row.optional(_ANSWER)):
            raise row.fault("it has no file, no prompt and no answer")
        paths = tuple(Path(str(medium)) for medium in media)
        return Example(media=paths, prompt=row.optional(_PROMPT), answer=row.optional(_ANSWER))

    return list(map(example, unpack_media(read_table(side, f"{FILE}|{_PROMPT}"), cache_dir)))


def _answer_ids(model: Model, example: Example) -> tuple[int, ...]:
    """As the model would write it: with a space before it, unless the prompt ends in a blank."""
    if not (answer := example.answer.strip()):
        return ()
    prompt = model.text(model.prompt_ids(example.prompt).tolist())
    # Some tokenizers add a space at the start of a text, so the answer must not stand there.
    lead, space = ("\n", "") if prompt[-1:].isspace() else (":", " ")
    alone, joined = (
        model.tokenizer.encode(text, add_special_tokens=False)
        for text in (lead, lead + space + answer)
    )
    return tuple(joined[len(alone) :])


@cache
def _stand_in(modality: Modality) -> Media:
    """Every request has a medium. For text alone, the plan hides this one."""
    if modality == "audio":
        return (Medium.from_samples(np.zeros(16000, np.float32), 16000),)
    Image.new("RGB", (64, 64)).save(file := io.BytesIO(), "PNG")
    return (Medium("image", file.getvalue()),)


def _shown(requests: Sequence[Request | None]) -> list[Medium]:
    media = (request.media for request in requests if request and request.plan != _TEXT_ALONE)
    return list(dict.fromkeys(medium for shown in media for medium in shown))


def _get_request_key(request: Request) -> str:
    media = [] if request.plan == _TEXT_ALONE else [medium.key for medium in request.media]
    return digest(media, request.prompt, request.forced_tokens)
