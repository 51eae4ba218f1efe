"""Per-question directions (AVS Eq. 1): the difference between the last states of two prompts."""

from collections.abc import Hashable, MutableMapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from steerexp.core.errors import SteerexpError
from steerexp.engine.encoder_cache import MediaInput
from steerexp.engine.interventions import Direction
from steerexp.engine.model_runner import StepOutput
from steerexp.engine.scheduler import SchedulerOutput
from steerexp.engine.sequence import SequenceTable
from steerexp.steering.noise import random_like
from steerexp.steering.sites import Site


class ContrastPrompt(NamedTuple):
    """One view of a question, whose last token's unsteered state is read at `site`."""

    media: MediaInput
    token_ids: np.ndarray
    site: Site

    @property
    def key(self) -> Hashable:
        return self.media.key, self.token_ids.tobytes(), self.site.key


class ContrastInput(NamedTuple):
    """A plan's `Contrast`, applied to one question."""

    direction: Direction
    prompts: tuple[ContrastPrompt, ContrastPrompt]  # the real view, then the weak one
    random_seed: int | None

    @property
    def is_resolved(self) -> bool:
        return self.direction.values is not None


def collect_unresolved_contrasts(scheduled: SchedulerOutput) -> list[ContrastInput]:
    """Return one contrast for each direction of the admitted groups that has no values yet."""
    contrasts = (contrast for group in scheduled.groups for contrast in group.contrasts)
    return list({c.direction: c for c in contrasts if not c.is_resolved}.values())


def resolve_contrasts(
    scheduled: SchedulerOutput,
    table: SequenceTable,
    output: StepOutput,
    weak_state_cache: MutableMapping[Hashable, Tensor],
) -> None:
    """Compute the directions of the admitted groups, after their contrast prompts' prefill.

    A prompt that was not scheduled is in `weak_state_cache`. New weak states are added to it,
    since blank media recur.
    """
    contrasts = collect_unresolved_contrasts(scheduled)
    prompts = {prompt.key: prompt for contrast in contrasts for prompt in contrast.prompts}
    states = {key: weak_state_cache[key] for key in prompts.keys() - scheduled.contrast_sequences}
    for site_key in {prompt.site.key for prompt in prompts.values()}:
        keys = [key for key in scheduled.contrast_sequences if prompts[key].site.key == site_key]
        if keys:
            rows = np.array([scheduled.contrast_sequences[key].row for key in keys])
            gathered = output.gather_states(table.get_last_slots(rows), site_key)
            states.update(zip(keys, gathered, strict=True))
    is_nonzero = []
    for direction, (real, weak), seed in contrasts:
        if weak.key not in weak_state_cache:
            weak_state_cache[weak.key] = states[weak.key].clone()
        values = states[real.key].float() - states[weak.key].float()
        direction.values = values if seed is None else random_like(values, seed)
        if real.key != weak.key:
            is_nonzero.append(values.any())
    # A zero direction from different views means that the decoder never received the media.
    if is_nonzero and not torch.stack(is_nonzero).all():
        raise SteerexpError("the model treats real media just as blank media")
