"""ASD section 4.1: the model describes labelled media, and its states are labelled by the truth."""

from collections.abc import Generator, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from steerexp.core.digests import digest
from steerexp.core.errors import SteerexpError
from steerexp.core.progress import progress
from steerexp.directions import provenance
from steerexp.directions.corpus import Calibration
from steerexp.directions.estimators import LabelledStates, Labelling
from steerexp.directions.labels import SIDES, Labels, label_states
from steerexp.engine.engine import Engine
from steerexp.engine.jobs import Decoding, Request
from steerexp.media import Medium, check_media
from steerexp.models.checks import check_clips, check_prompt
from steerexp.steering.plans import Plan
from steerexp.steering.sites import BLOCK_OUTPUT, Site

FORMAT_VERSION = 1  # of the labelling, and of the sums that are stored of it


class Descriptions:
    """A `Corpus`. It leaves out the media whose digests are in `tested`."""

    def __init__(
        self,
        engine: Engine,
        settings: Calibration,
        cache_dir: Path,
        tested: frozenset[str] = frozenset(),
    ) -> None:
        self.engine, self.model, self.settings = engine, engine.model, settings
        self.labelled = settings.labelled(self.model.modality, cache_dir, without=tested)
        self.media = list(self.labelled.objects)
        if not self.media:
            raise provenance.none_left()
        self.prompt = settings.prompt_for(self.model.modality)
        greedy = Decoding(max_new_tokens=settings.token_limit)
        sampled = Decoding(max_new_tokens=settings.token_limit, temperature=0.8, top_p=0.9)
        self.decodings = [greedy, *[sampled] * settings.samples]
        check_media(self.media)
        check_prompt(self.model, self.prompt, settings.token_limit, "calibration.prompt")
        check_clips(self.model, self.media, may_cut=False)

    def __len__(self) -> int:
        return len(self.media) * len(self.decodings)

    @cached_property
    def key(self) -> str:
        asked = self.prompt, [decoding.model_dump() for decoding in self.decodings]
        vocabulary = self.labelled.vocabulary.digest
        return digest(FORMAT_VERSION, self.model.digest, asked, self.labelled.truths, vocabulary)

    def describe(
        self, media: Sequence[Medium], site: Site = BLOCK_OUTPUT
    ) -> Iterator[tuple[Medium, Tensor, Labels]]:
        """For each description: its medium, its states and their labels."""
        requests = [
            Request(
                (medium,),
                self.prompt,
                Plan(),
                decoding,
                seed,
                output_hidden_states=True,
                hidden_state_site=site,
            )
            for medium in media
            for seed, decoding in enumerate(self.decodings)
        ]
        for request, response in self.engine.generate(requests):
            assert response.hidden_states is not None
            pieces, truth = (
                self.model.pieces(response.tokens),
                self.labelled.objects[request.media[0]],
            )
            labels = label_states(pieces, self.labelled.vocabulary, truth)
            yield request.media[0], response.hidden_states, labels

    def states(self, labelling: Labelling, site: Site) -> Generator[LabelledStates]:
        with progress("Calibrating", len(self)) as advance:
            for _, states, labels in self.describe(self.media, site):
                marks = (torch.from_numpy(getattr(labels, side)) for side in SIDES[labelling])
                yield LabelledStates(*(states[marked].float() for marked in marks))
                advance(1)

    def metadata(self, num_positive: int, num_negative: int) -> dict[str, str]:
        if not (num_positive and num_negative):
            kind = "factual" if num_negative else "hallucinated"
            raise SteerexpError(
                f"the descriptions of {len(self.media)} calibration media hold nothing {kind}, so "
                "they give no direction: raise calibration.limit or calibration.max_new_tokens, "
                "or list more object names in calibration.synonyms"
            )
        return {
            "basis": f"{num_positive} factual and {num_negative} hallucinated tokens",
            "factual_tokens": str(num_positive),
            "hallucinated_tokens": str(num_negative),
            "descriptions": str(len(self)),
            "prompt": self.prompt,
            "max_new_tokens": str(self.settings.token_limit),
            **provenance.record(self.media, is_demo=self.settings.embedded),
        }
