"""The engine's step loop: decode the running groups, prefill new ones, and sample for all."""

from collections.abc import Hashable, Iterator, MutableMapping

import numpy as np
import torch
from more_itertools import constrained_batches
from torch import Tensor

from steerexp.core.errors import listing
from steerexp.core.groups import grouped
from steerexp.engine.attention.backend import AttentionBackend
from steerexp.engine.contrasts import (
    ContrastInput,
    ContrastPrompt,
    collect_unresolved_contrasts,
    resolve_contrasts,
)
from steerexp.engine.encoder_cache import MediaInput, MediaViews, Prefetcher, encode_media
from steerexp.engine.interventions import Direction, InterventionRegistry
from steerexp.engine.jobs import EngineConfig, Request, RequestOutput
from steerexp.engine.model_inputs import get_position_offset
from steerexp.engine.model_runner import ModelRunner, StepOutput
from steerexp.engine.sampler import sample_tokens
from steerexp.engine.scheduler import Scheduler, SchedulerOutput, SchedulingBudget
from steerexp.engine.sequence import BranchInput, RunningBatch, SequenceGroup, Span
from steerexp.models.base import Model
from steerexp.models.checks import check_length
from steerexp.steering.plans import REAL, Branch, Contrast, Steering, View
from steerexp.steering.sites import BLOCK_OUTPUT, Site


class EngineCore:
    """Serves the requests of `prefetcher` with one scheduler and one KV cache."""

    def __init__(
        self,
        model: Model,
        config: EngineConfig,
        backend: AttentionBackend,
        budget: SchedulingBudget,
        prefetcher: Prefetcher,
        weak_state_cache: MutableMapping[Hashable, Tensor],
    ) -> None:
        self._model, self._budget, self._weak_state_cache = model, budget, weak_state_cache
        self._num_unfinished = prefetcher.num_requests
        registry = InterventionRegistry()
        self._arrivals = _iterate_arrivals(model, registry, prefetcher, budget)
        self._stop_ids = np.array(list(model.stop_ids), np.int64)
        self.scheduler = Scheduler(budget, model.encoder_frames, weak_state_cache)
        self.runner = ModelRunner(model, backend, self.scheduler.table, registry, config)

    @torch.inference_mode()
    def generate(self) -> Iterator[tuple[Request, RequestOutput]]:
        """Yield each request with its output as soon as it finishes."""
        try:
            while (finished := self.run_step()) is not None:
                if finished:
                    self.runner.release_model(is_final=False)
                for group in finished:
                    self._budget.recover()
                    yield group.request, _build_output(self._model, group)
        finally:
            self.runner.release_model(is_final=True)

    def run_step(self) -> list[SequenceGroup] | None:
        """Generate one token for each running group.

        Returns:
            The groups that finished, or None if no request is left.
        """
        scheduler, output = self.scheduler, StepOutput()
        rows, max_rows = scheduler.schedule_decode(), 2 * self._budget.num_sequences
        for start in range(0, len(rows), max_rows):
            read_sites = scheduler.running.derive(_collect_read_sites)
            self.runner.run_decode(rows[start : start + max_rows], read_sites, output)
        scheduled = SchedulerOutput()
        while scheduler.schedule_prefill(scheduled) and (groups := next(self._arrivals, None)):
            scheduler.add_groups(groups)
        if not scheduler.running:
            return None
        if scheduled.groups:
            self._reserve_cache()
            self._prefill(scheduled, output)
        token_ids = sample_tokens(self._model, scheduler.running, output)
        self._record_hidden_states(output)
        return self._append_tokens(token_ids, scheduled.groups)

    def _reserve_cache(self) -> None:
        """Size the KV cache as if all unfinished requests resembled the running ones."""
        num_blocks, limit = self.runner.kv_cache.num_blocks, self._budget.num_blocks
        required = self.scheduler.count_max_blocks()
        if num_blocks <= min(required, limit // 2):
            expected = required * self._num_unfinished // len(self.scheduler.running)
            self.runner.resize_cache(1 + min(max(expected, 2 * num_blocks), limit))

    def _prefill(self, scheduled: SchedulerOutput, output: StepOutput) -> None:
        table, spans = self.scheduler.table, scheduled.spans
        encode_media([span.sequence.media for span in spans], self._budget.encoder_batch_size)
        self.runner.write_cross_attention(scheduled.new_media_sequences)
        for group in scheduled.groups:
            for sequence in group.sequences:
                table.position_offsets[sequence.row] = get_position_offset(sequence.media)
        read_sites = self.scheduler.running.derive(_collect_read_sites)
        unsteered = [span for span in spans if not span.intervention_id]
        steered = [span for span in spans if span.intervention_id]
        if contrasts := collect_unresolved_contrasts(scheduled):
            sites = {prompt.site.key: prompt.site for c in contrasts for prompt in c.prompts}
            self._prefill_spans(unsteered, read_sites | sites, output)
            resolve_contrasts(scheduled, table, output, self._weak_state_cache)
            unsteered = []
        self._prefill_spans(unsteered + steered, read_sites, output)

    def _prefill_spans(
        self, spans: list[Span], read_sites: dict[str, Site], output: StepOutput
    ) -> None:
        max_tokens = self._budget.num_prefill_tokens
        batches = constrained_batches(spans, max_tokens, get_len=_count_tokens, strict=False)
        for batch in filter(None, batches):
            self.runner.run_prefill(list(batch), read_sites, output)

    def _record_hidden_states(self, output: StepOutput) -> None:
        batch = self.scheduler.running
        for site_key, indices in batch.derive(_group_by_hidden_state_site).items():
            slots = batch.table.get_last_slots(batch.first_rows[indices])
            for index, state in zip(indices, output.gather_states(slots, site_key), strict=True):
                batch.groups[index].hidden_states.append(state.clone())  # a view would keep all

    def _append_tokens(
        self, token_ids: np.ndarray, admitted: list[SequenceGroup]
    ) -> list[SequenceGroup]:
        """Append each group's sampled token unless it stops there, and return the finished ones.

        `admitted` are the groups at the end of the batch that joined it in this step.
        """
        batch = self.scheduler.running
        num_remaining = batch.max_new_tokens - batch.output_lengths
        is_accepted = (num_remaining > 0) & (token_ids[:, None] != self._stop_ids).all(1)
        if admitted:
            is_accepted[-len(admitted) :] &= [not _is_silent(group) for group in admitted]
        batch.append_tokens(token_ids, is_accepted)
        # The hidden states of the last output token take one more decode step.
        is_finished = ~is_accepted | ((num_remaining == 1) & ~batch.fields["output_hidden_states"])
        finished = self.scheduler.finish_groups(is_finished) if is_finished.any() else []
        self._num_unfinished -= len(finished)
        return finished


def _group_by_hidden_state_site(batch: RunningBatch) -> dict[str, list[int]]:
    indices = batch.find_groups("output_hidden_states")
    return grouped(indices, lambda index: batch.groups[index].request.hidden_state_site.key)


def _collect_read_sites(batch: RunningBatch) -> dict[str, Site]:
    groups = (batch.groups[index] for index in batch.find_groups("reads_sites"))
    return {site.key: site for group in groups for site in group.read_sites}


def _is_silent(group: SequenceGroup) -> bool:
    return group.branches[0].media.encoded.no_speech > group.request.plan.no_speech_threshold


def _count_tokens(span: Span) -> int:
    return span.num_tokens


def _iterate_arrivals(
    model: Model, registry: InterventionRegistry, prefetcher: Prefetcher, budget: SchedulingBudget
) -> Iterator[list[SequenceGroup]]:
    """Yield the groups of one media input at a time, encoding the real views in batches."""
    while arrivals := prefetcher.take_next(budget.encoder_batch_size):
        real_views = [views[REAL] for arrival in arrivals for views in arrival.values()]
        encode_media(real_views, budget.encoder_batch_size)
        while arrivals:
            yield [_create_group(model, registry, *item) for item in arrivals.pop(0).items()]


def _create_group(
    model: Model, registry: InterventionRegistry, request: Request, views: MediaViews
) -> SequenceGroup:
    group, combiner = SequenceGroup(request, branches=[]), request.plan.combiner
    if request.output_hidden_states:
        group.read_sites.append(request.hidden_state_site)
    if combiner and combiner.layers(model.depth):
        group.read_sites.append(BLOCK_OUTPUT)

    def tokenize_prompt(view: View) -> tuple[MediaInput, np.ndarray]:
        return views[view], views[view].tokenize_prompt(request.prompt, views[REAL])

    def get_direction(steering: Steering) -> Direction:
        if isinstance(source := steering.direction, Contrast):
            real = ContrastPrompt(*tokenize_prompt(REAL), source.site)
            weak = ContrastPrompt(*tokenize_prompt(source.weak), source.site)
            direction = registry.intern_direction((real.key, weak.key, source.random_seed))
            group.contrasts.append(ContrastInput(direction, (real, weak), source.random_seed))
            return direction
        direction = registry.intern_direction(source)
        if direction.values is None:  # an edit that takes no direction receives zeros
            values = torch.zeros(model.depth, 1) if source is None else source.direction
            direction.values = values.to(model.device)
        return direction

    def create_branch(branch: Branch) -> BranchInput:
        media, prompt_ids = tokenize_prompt(branch.view)
        length, limit = (
            len(prompt_ids) + len(request.forced_tokens),
            request.decoding.max_new_tokens,
        )
        if length + limit > model.context_length:
            check_length(model, length, limit, f"a question about {listing(request.media)}")
        output_edits = [(steering, get_direction(steering)) for steering in branch.steering]
        prompt_edits = [edit for edit in output_edits if edit[0].positions == "all"]
        interventions = map(registry.intern_intervention, (prompt_edits, output_edits))
        return BranchInput(media, prompt_ids, *interventions)

    group.branches += map(create_branch, request.plan.branches)
    return group


def _build_output(model: Model, group: SequenceGroup) -> RequestOutput:
    request, tokens = group.request, group.output_tokens
    return RequestOutput(
        text=model.text(tokens).strip(),
        tokens=tuple(tokens),
        cut_off=len(tokens) == request.decoding.max_new_tokens,
        margin=group.margin,
        hidden_states=torch.stack(group.hidden_states).cpu() if group.hidden_states else None,
        top_tokens=group.top_tokens,
    )
