"""Allocation of KV cache slots, with prefix sharing between sequences. No tensors are involved.

Each slot of a block holds the successor of the token in the slot before it. A sequence therefore
uses a leading part of each of its blocks, and a fork starts a new block without copying any.
"""

from bisect import bisect, insort
from collections import defaultdict
from collections.abc import Container, Hashable
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from steerexp.engine.sequence import BLOCK_SIZE, Sequence, SequenceTable, Span

_SORT_KEY = attrgetter("sort_key")


class BlockManager:
    """Reference-counted blocks. The lowest free ids are reused first, to touch little memory."""

    def __init__(self) -> None:
        # Block 0 is reserved for padding.
        self._fill_counts = np.array([BLOCK_SIZE])
        self._reference_counts = np.array([0])
        self.num_used_blocks = 0

    def can_append(self, slots: np.ndarray) -> np.ndarray:
        """Return whether the slot after each of `slots` is free and in the same block."""
        block_ids, offsets = np.divmod(slots, BLOCK_SIZE)
        return (self._fill_counts[block_ids] == offsets + 1) & (offsets + 1 < BLOCK_SIZE)

    def allocate(self, num_tokens: int, parent_slot: int | None = None) -> np.ndarray:
        """Return slots for `num_tokens` consecutive tokens after the one in `parent_slot`.

        The caller must `retain` them.
        """
        slots = np.empty(0, np.int64)
        if parent_slot is not None and self.can_append(np.array(parent_slot)):
            slots = parent_slot + np.arange(1, BLOCK_SIZE - parent_slot % BLOCK_SIZE)[:num_tokens]
        first_slots = self._allocate_blocks(-(-(num_tokens - len(slots)) // BLOCK_SIZE))
        slots = np.append(slots, first_slots[:, None] + np.arange(BLOCK_SIZE))[:num_tokens]
        np.maximum.at(self._fill_counts, slots // BLOCK_SIZE, slots % BLOCK_SIZE + 1)
        return slots

    def allocate_children(self, parent_slots: np.ndarray, is_appended: np.ndarray) -> np.ndarray:
        """Return one slot for each parent: the next one where `is_appended`, else a new block's."""
        slots = parent_slots + 1
        slots[~is_appended] = self._allocate_blocks(int(np.count_nonzero(~is_appended)))
        self._fill_counts[slots // BLOCK_SIZE] += 1
        return slots

    def retain(self, slots: np.ndarray) -> None:
        """Add a reference to each block whose first slot is in `slots`, for each occurrence."""
        np.add.at(self._reference_counts, _get_block_ids(slots), 1)

    def free(self, slots: np.ndarray) -> None:
        """Drop the references of one sequence, and free the blocks that have none left."""
        block_ids = _get_block_ids(slots)
        self._reference_counts[block_ids] -= 1
        unused = block_ids[self._reference_counts[block_ids] == 0]
        self._fill_counts[unused] = 0
        self.num_used_blocks -= len(unused)

    def _allocate_blocks(self, count: int) -> np.ndarray:
        """Return the first slot of each of `count` free blocks. The caller sets the fill counts."""
        self.num_used_blocks += count
        if self.num_used_blocks >= len(self._fill_counts):
            self._fill_counts = np.pad(self._fill_counts, (0, self.num_used_blocks))
            self._reference_counts = np.pad(self._reference_counts, (0, self.num_used_blocks))
        return np.flatnonzero(self._fill_counts == 0)[:count] * BLOCK_SIZE


class DecodeAllocation(NamedTuple):
    """The distinct tokens among the last tokens of `rows`, before slots are assigned."""

    rows: np.ndarray  # [num_sequences]
    token_indices: np.ndarray  # [num_sequences] the distinct token of each sequence
    first_indices: np.ndarray  # [num_tokens] the first index in `rows` with each token
    parent_slots: np.ndarray  # [num_tokens]
    is_appended: np.ndarray  # [num_tokens] whether it goes into its parent's block

    @property
    def num_new_blocks(self) -> int:
        return int(np.count_nonzero(~self.is_appended))


class PrefixCache:
    """Assigns slots so that sequences with a common prefix share it, in prefill and in decode."""

    def __init__(self, num_encoder_frames: int) -> None:
        self.blocks, self.table = BlockManager(), SequenceTable(num_encoder_frames)
        # By media key and sorted, so the longest common prefix is with an adjacent sequence.
        self._sequences: dict[Hashable, list[Sequence]] = defaultdict(list)

    def contains_media(self, media_key: Hashable) -> bool:
        return media_key in self._sequences

    def add(self, sequence: Sequence, output_slots: Container[int]) -> list[Span]:
        """Allocate slots for `sequence`, and return the spans to prefill, in order.

        The last token's hidden state is required, so that token is recomputed even if it is
        cached, unless its slot is in `output_slots`: the last slots of spans already scheduled.
        """
        table, length = self.table, len(sequence.token_ids)
        table.add(sequence)
        slots, num_cached = table.slots[sequence.row], 0
        related = self._sequences[sequence.media.key]
        index = bisect(related, sequence.sort_key, key=_SORT_KEY)
        for other in related[max(index - 1, 0) : index + 1]:
            if (num_common := _count_common_tokens(other, sequence)) >= num_cached:
                slots[:num_common], num_cached = table.slots[other.row, :num_common], num_common
        if num_cached == length and slots[length - 1] not in output_slots:
            num_cached -= 1
        parent_slot = int(slots[num_cached - 1]) if num_cached else None
        slots[num_cached:length] = self.blocks.allocate(length - num_cached, parent_slot)
        if related:
            table.encoder_slots[sequence.row] = table.encoder_slots[related[0].row]
        else:
            table.encoder_slots[sequence.row] = self.blocks.allocate(table.encoder_slots.shape[1])
        self._register(sequence)
        bounds = num_cached, max(num_cached, sequence.boundary), length
        return [Span(sequence, start, stop) for start, stop in pairwise(bounds) if start < stop]

    def retain_prefix(self, sequence: Sequence) -> Sequence:
        """Add and return a sequence that keeps the media prefix of `sequence` allocated."""
        table, length = self.table, sequence.media.prefix_length
        intervention = sequence.prompt_intervention
        prefix = Sequence(sequence.media, sequence.token_ids[:length], intervention, intervention)
        table.add(prefix)
        table.slots[prefix.row, :length] = table.slots[sequence.row, :length]
        table.encoder_slots[prefix.row] = table.encoder_slots[sequence.row]
        self._register(prefix)
        return prefix

    def remove(self, sequence: Sequence) -> None:
        self.blocks.free(self._get_slots(sequence))
        self.table.remove(sequence)
        self._sequences[sequence.media.key].remove(sequence)
        if not self._sequences[sequence.media.key]:
            del self._sequences[sequence.media.key]

    def plan_decode(self, rows: np.ndarray) -> DecodeAllocation:
        """Deduplicate the unallocated last tokens of `rows` by parent slot and token id."""
        table, positions = self.table, self.table.lengths[rows] - 1
        parent_slots = table.slots[rows, positions - 1].astype(np.int64)
        keys = parent_slots << 32 | table.token_ids[rows, positions]
        _, first_indices, token_indices = np.unique(keys, return_index=True, return_inverse=True)
        parent_slots = parent_slots[first_indices]
        is_appended = self.blocks.can_append(parent_slots)
        is_appended[1:] &= parent_slots[1:] != parent_slots[:-1]  # further children fork
        return DecodeAllocation(rows, token_indices, first_indices, parent_slots, is_appended)

    def allocate_decode(self, allocation: DecodeAllocation) -> np.ndarray:
        """Assign the planned slots, and return one table row for each distinct token."""
        rows, table = allocation.rows, self.table
        slots = self.blocks.allocate_children(allocation.parent_slots, allocation.is_appended)
        slots = slots[allocation.token_indices]
        table.slots[rows, table.lengths[rows] - 1] = slots
        self.blocks.retain(slots)
        return rows[np.sort(allocation.first_indices)]

    def _register(self, sequence: Sequence) -> None:
        self.blocks.retain(self._get_slots(sequence))
        insort(self._sequences[sequence.media.key], sequence, key=_SORT_KEY)

    def _get_slots(self, sequence: Sequence) -> np.ndarray:
        table, row = self.table, sequence.row
        return np.concatenate([table.slots[row, : table.lengths[row]], table.encoder_slots[row]])


def _get_block_ids(slots: np.ndarray) -> np.ndarray:
    return slots[slots % BLOCK_SIZE == 0] // BLOCK_SIZE


def _count_common_tokens(first: Sequence, second: Sequence) -> int:
    length = min(len(first.token_keys), len(second.token_keys))
    differs = first.token_keys[:length] != second.token_keys[:length]
    return int(differs.argmax()) if differs.any() else length
