"""Continuous batching: admits waiting requests as others finish, and preempts when blocks run out.

The scheduler works on token ids and slot numbers. It holds no tensors and never calls the model.
"""

from collections import Counter, deque
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from steerexp.core.groups import grouped
from steerexp.engine.block_manager import PrefixCache
from steerexp.engine.sequence import BLOCK_SIZE, RunningBatch, Sequence, SequenceGroup, Span

# Groups with one prompt. They are admitted together, and share tokens until their outputs diverge.
RequestGroup = list[SequenceGroup]

_INITIAL_OUTPUT_LENGTH = 256  # the estimate before any output has been observed
_RECOVERY_FACTOR = 1.02  # for each finished request; another process may have held the memory


class SchedulingBudget:
    """Limits on the work in flight, which halve on an out-of-memory error and then recover.

    Args:
        on_gpu: Selects defaults that saturate a GPU, or else a CPU.
        batch_size: The maximum number of media in flight, or None for the default.
        get_block_capacity: Returns the number of blocks that fit in memory. It is called on first
            use, after the weights are loaded.
    """

    def __init__(
        self, on_gpu: bool, batch_size: int | None, get_block_capacity: Callable[[], float]
    ) -> None:
        self.batch_size = batch_size or (256 if on_gpu else 64)
        self.max_prefill_tokens = 8192 if on_gpu else 1024
        self.max_sequences = 1024 if on_gpu else 128
        self.max_encoder_batch_size = min(8 if on_gpu else 1, self.batch_size)
        self._get_block_capacity = get_block_capacity
        self._block_fraction = self._batch_fraction = 1.0

    @property
    def num_blocks(self) -> int:
        return int(self._block_fraction * self._block_capacity)

    @property
    def num_prefill_tokens(self) -> int:
        return self._scale_limit(self.max_prefill_tokens)

    @property
    def num_sequences(self) -> int:
        return self._scale_limit(self.max_sequences)

    @property
    def encoder_batch_size(self) -> int:
        return self._scale_limit(self.max_encoder_batch_size)

    def shrink(self, num_blocks: int) -> None:
        """Halve all limits after running out of memory with a KV cache of `num_blocks`."""
        self._block_fraction = min(num_blocks / self._block_capacity, self._block_fraction) / 2
        self._batch_fraction /= 2

    def recover(self) -> None:
        self._block_fraction = min(self._block_fraction * _RECOVERY_FACTOR, 1.0)
        self._batch_fraction = min(self._batch_fraction * _RECOVERY_FACTOR, 1.0)

    def _scale_limit(self, limit: int) -> int:
        return max(round(self._batch_fraction * limit), 1)

    @cached_property
    def _block_capacity(self) -> float:
        return self._get_block_capacity()


@dataclass
class SchedulerOutput:
    """The prefill work of the groups that were admitted in one step."""

    groups: list[SequenceGroup] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)  # parents before children
    output_slots: set[int] = field(default_factory=set)  # the last slot of each span
    new_media_sequences: list[Sequence] = field(default_factory=list)  # one for each new media
    contrast_sequences: dict[Hashable, Sequence] = field(default_factory=dict)  # by prompt key


class Scheduler:
    """A first-come, first-served scheduler.

    Args:
        budget: The limits to schedule within.
        num_encoder_frames: The cross-attention slots that each media input needs.
        cached_contrast_prompts: Keys of the contrast prompts that need no prefill.
    """

    def __init__(
        self,
        budget: SchedulingBudget,
        num_encoder_frames: int,
        cached_contrast_prompts: Container[Hashable],
    ) -> None:
        self.prefix_cache = PrefixCache(num_encoder_frames)
        self.table = self.prefix_cache.table
        self.running = RunningBatch.from_groups(self.table, [])
        self.waiting: deque[RequestGroup] = deque()
        self.num_preemptions = 0
        self._budget, self._cached_contrast_prompts = budget, cached_contrast_prompts
        # A media prefix stays allocated while a waiting group needs it.
        self._retained_prefixes: dict[Hashable, Sequence] = {}
        self._prefix_demand = Counter[Hashable]()
        self._running_media = Counter[Hashable]()  # the number of running groups on each
        self._contrast_sequences: list[Sequence] = []  # freed in the step after their prefill
        self._mean_output_length = float(_INITIAL_OUTPUT_LENGTH)
        self._num_finished = self._num_finished_tokens = 0
        self._is_full = False  # from a failed admission or a preemption until a group finishes

    def add_groups(self, groups: list[SequenceGroup]) -> None:
        """Queue all the groups of one media input."""
        self._prefix_demand.update(key for group in groups for key in group.prefix_keys)
        self.waiting += _form_request_groups(groups, self._budget.num_blocks // 2)

    def schedule_decode(self) -> np.ndarray:
        """Allocate a slot for each running sequence's last token, preempting until they fit.

        Returns:
            One table row for each distinct token.
        """
        self._free_sequences(self._contrast_sequences)
        self._contrast_sequences = []
        self._update_mean_output_length()
        while True:
            allocation = self.prefix_cache.plan_decode(self.running.rows)
            if allocation.num_new_blocks <= self._count_free_blocks():
                break
            if self._retained_prefixes:
                self._evict_prefixes(list(self._retained_prefixes))
            elif len(self.running) > 1:
                self._preempt_newest()
            else:
                break
        return self.prefix_cache.allocate_decode(allocation)

    def schedule_prefill(self, output: SchedulerOutput) -> bool:
        """Admit the waiting groups that fit, in order, and add their work to `output`.

        Returns:
            Whether the queue is empty and another media input could be admitted. The caller may
            then call `add_groups`, and this method again with the same `output`.
        """
        budget = self._budget
        if self.waiting and not self._is_full:
            self._admit_waiting(output)
        self._evict_prefixes([k for k in self._retained_prefixes if k not in self._prefix_demand])
        return (
            not (self.waiting or self._is_full)
            and len(self.running.rows) < budget.num_sequences
            and len(self._running_media) < budget.batch_size
        )

    def finish_groups(self, mask: np.ndarray) -> list[SequenceGroup]:
        """Free and return the running groups that `mask` selects."""
        finished = self._remove_running(mask)
        for group in finished:
            self._free_sequences(group.sequences)
            self._num_finished += 1
            self._num_finished_tokens += len(group.output_tokens)
        self._is_full = False
        return finished

    def count_max_blocks(self) -> int:
        """Return an upper bound on the blocks that the running groups can come to use."""
        running = self.running
        growth = (running.max_new_tokens - running.output_lengths) // BLOCK_SIZE + 2
        return self.prefix_cache.blocks.num_used_blocks + int(growth @ running.branch_counts)

    def _admit_waiting(self, output: SchedulerOutput) -> None:
        budget, running = self._budget, self.running
        media, admitted, num_sequences = self._running_media, [], len(running.rows)
        remaining = self._estimate_remaining_tokens(running.output_lengths, running.max_new_tokens)
        reserved_blocks = remaining @ running.branch_counts / BLOCK_SIZE
        while self.waiting and not self._is_full and num_sequences < budget.num_sequences:
            candidates = self.waiting[0]
            if len(media) >= budget.batch_size and candidates[0].request.media not in media:
                break
            growth = sum(map(self._estimate_growth_blocks, candidates))
            # A single request that exceeds the budget on its own is still run.
            is_forced = not media and len(candidates) == 1 and not self._retained_prefixes
            if self._allocate(candidates, output, None if is_forced else reserved_blocks + growth):
                admitted += self.waiting.popleft()
                media[candidates[0].request.media] += len(candidates)
                reserved_blocks += growth
                num_sequences += sum(len(group.branches) for group in candidates)
            elif media:
                self._is_full = True
            elif len(candidates) > 1:
                self.waiting[0] = candidates[len(candidates) // 2 :]
                self.waiting.appendleft(candidates[: len(candidates) // 2])
            else:
                self._evict_prefixes(list(self._retained_prefixes))
        if admitted:
            self.running = running.extend(admitted)

    def _allocate(
        self, groups: RequestGroup, output: SchedulerOutput, reserved_blocks: float | None
    ) -> bool:
        """Allocate KV blocks for `groups`, and add their work to `output`.

        Roll back and return False if fewer than `reserved_blocks` blocks remain free.
        """
        contrast_sequences = {
            key: Sequence(prompt.media, prompt.token_ids)
            for key, prompt in {
                prompt.key: prompt
                for group in groups
                for contrast in group.contrasts
                if not contrast.is_resolved
                for prompt in contrast.prompts
            }.items()
            if key not in self._cached_contrast_prompts and key not in output.contrast_sequences
        }
        sequences = list(contrast_sequences.values())
        for group in groups:
            group.sequences = group.create_sequences()
            sequences += group.sequences
        spans, output_slots, new_media_sequences = [], [], []
        for sequence in sequences:
            if not self.prefix_cache.contains_media(sequence.media.key):
                new_media_sequences.append(sequence)
            for span in self.prefix_cache.add(sequence, output.output_slots):
                spans.append(span)
                output_slots.append(int(self.table.slots[sequence.row, span.stop - 1]))
                output.output_slots.add(output_slots[-1])
        if reserved_blocks is not None and reserved_blocks > self._count_free_blocks():
            output.output_slots.difference_update(output_slots)
            for sequence in sequences:
                self.prefix_cache.remove(sequence)
            return False
        output.groups += groups
        output.spans += spans
        output.new_media_sequences += new_media_sequences
        output.contrast_sequences |= contrast_sequences
        self._contrast_sequences += contrast_sequences.values()
        self._prefix_demand -= Counter(key for group in groups for key in group.prefix_keys)
        return True

    def _preempt_newest(self) -> None:
        (group,) = self._remove_running(np.arange(len(self.running)) == len(self.running) - 1)
        self.waiting.appendleft([group])
        self._prefix_demand.update(group.prefix_keys)
        self._free_sequences(group.sequences)
        self._is_full = True
        self.num_preemptions += 1

    def _remove_running(self, mask: np.ndarray) -> list[SequenceGroup]:
        """Take the selected groups out of the batch, and copy their output from the table."""
        table, groups = self.table, self.running.groups
        removed = [groups[index] for index in np.flatnonzero(mask)]
        for group in removed:
            self._running_media[group.request.media] -= 1
            if not self._running_media[group.request.media]:
                del self._running_media[group.request.media]
            row = group.sequences[0].row
            output_tokens = table.token_ids[row, group.input_length : table.lengths[row]]
            group.output_tokens = output_tokens.tolist()
        self.running = self.running.select(~mask)
        return removed

    def _free_sequences(self, sequences: Iterable[Sequence]) -> None:
        for sequence in sequences:
            key = sequence.prefix_key
            if key in self._prefix_demand and key not in self._retained_prefixes:
                self._retained_prefixes[key] = self.prefix_cache.retain_prefix(sequence)
            self.prefix_cache.remove(sequence)

    def _evict_prefixes(self, keys: list[Hashable]) -> None:
        for key in keys:
            self.prefix_cache.remove(self._retained_prefixes.pop(key))

    def _count_free_blocks(self) -> int:
        return self._budget.num_blocks - self.prefix_cache.blocks.num_used_blocks

    def _update_mean_output_length(self) -> None:
        """Short outputs finish first, so running ones are included, at their estimated length."""
        lengths, limits = self.running.output_lengths, self.running.max_new_tokens
        if count := self._num_finished + len(lengths):
            estimates = lengths + self._estimate_remaining_tokens(lengths, limits)
            self._mean_output_length = (self._num_finished_tokens + estimates.sum()) / count

    def _estimate_remaining_tokens(
        self, output_lengths: np.ndarray | int, max_new_tokens: np.ndarray | int
    ) -> np.ndarray:
        mean = self._mean_output_length
        remaining = np.maximum(mean - output_lengths, mean / 8)
        return np.minimum(remaining, max_new_tokens - output_lengths)

    def _estimate_growth_blocks(self, group: SequenceGroup) -> float:
        limit = group.request.decoding.max_new_tokens
        remaining = self._estimate_remaining_tokens(len(group.output_tokens), limit)
        return len(group.branches) * float(remaining) / BLOCK_SIZE


def _form_request_groups(
    groups: list[SequenceGroup], max_prefix_blocks: int
) -> Iterator[RequestGroup]:
    """Group by prompt, in rounds of plans whose shared prefixes fit in `max_prefix_blocks`."""
    prompt_counts = Counter(
        key
        for same_prompt in grouped(groups, lambda group: group.request.prompt).values()
        for key in set().union(*(group.prefix_keys for group in same_prompt))
    )
    blocks_per_prefix = groups[0].branches[0].media.prefix_length // BLOCK_SIZE + 1
    rounds: list[list[SequenceGroup]] = [[]]
    retained: set[Hashable] = set()
    for same_plan in grouped(groups, lambda group: group.request.plan).values():
        shared = {key for group in same_plan for key in group.prefix_keys if prompt_counts[key] > 1}
        num_blocks = len(retained | shared) * blocks_per_prefix
        if retained and shared - retained and num_blocks > max_prefix_blocks:
            rounds.append([])
            retained = set()
        rounds[-1] += same_plan
        retained |= shared
    for round_groups in rounds:
        by_prompt = grouped(round_groups, lambda group: group.request.prompt)
        yield from (by_prompt[prompt] for prompt in sorted(by_prompt))
