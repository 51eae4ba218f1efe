"""Token sequences, the groups that they form for a request, and the batch of running groups."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Generator, Tensor

    from steerexp.engine.contrasts import ContrastInput
    from steerexp.engine.encoder_cache import MediaInput
    from steerexp.engine.interventions import Intervention
    from steerexp.engine.jobs import Request, TopTokens
    from steerexp.steering.sites import Site

T = TypeVar("T")

BLOCK_SIZE = 32  # KV cache slots in a block; a slot holds one token
PADDING_ROW = 0  # of the SequenceTable: a one-token sequence in block 0, which is never allocated
UNALLOCATED = -1  # the slot of a token that was sampled and is not scheduled yet


class Sequence:
    """The tokens that one branch of a request is admitted with.

    Args:
        media: The media input whose tokens start `token_ids`.
        token_ids: The prompt, followed by forced tokens and by any output from before preemption.
        prompt_intervention: The intervention id of positions before `boundary`; 0 is unsteered.
        output_intervention: The intervention id of all later positions.
        boundary: The first position that gets `output_intervention`.
    """

    row: int  # in the SequenceTable, while the sequence is allocated

    def __init__(
        self,
        media: MediaInput,
        token_ids: np.ndarray,
        prompt_intervention: int = 0,
        output_intervention: int = 0,
        boundary: int = 0,
    ) -> None:
        self.media, self.token_ids = media, token_ids
        self.prompt_intervention = prompt_intervention
        self.output_intervention = output_intervention
        self.boundary = 0 if prompt_intervention == output_intervention else boundary
        self.intervention_ids = np.full(len(token_ids), output_intervention)
        self.intervention_ids[:boundary] = prompt_intervention
        # Two sequences share a slot only if both the token and its intervention are equal.
        self.token_keys = self.intervention_ids << 32 | token_ids
        self.sort_key = self.token_keys.astype(">i8").tobytes()

    @property
    def prefix_key(self) -> Hashable:
        """Identifies the media prefix: the tokens up to the last media token."""
        return self.media.key, self.prompt_intervention


class Span(NamedTuple):
    """Positions `start` to `stop` of a sequence, which share one intervention and need prefill."""

    sequence: Sequence
    start: int
    stop: int

    @property
    def num_tokens(self) -> int:
        return self.stop - self.start

    @property
    def intervention_id(self) -> int:
        return int(self.sequence.intervention_ids[self.start])


class SequenceTable:
    """The mutable state of all allocated sequences, as arrays with one row for each.

    Entries of `token_ids` and `slots` at or beyond a row's length are stale.
    """

    def __init__(self, num_encoder_frames: int) -> None:
        self.token_ids = np.zeros((1, BLOCK_SIZE), np.int32)
        self.slots = np.zeros((1, BLOCK_SIZE), np.int32)
        self.encoder_slots = np.arange(num_encoder_frames, dtype=np.int32)[None] % BLOCK_SIZE
        self.lengths = np.ones(1, np.int64)
        self.prefix_lengths = np.zeros(1, np.int64)
        self.intervention_ids = np.zeros(1, np.int64)  # of output tokens
        self.position_offsets = np.zeros(1, np.int64)  # M-RoPE position minus index, for text
        self._free_rows: list[int] = []

    def add(self, sequence: Sequence) -> None:
        """Assign `sequence.row`. The caller fills in the row's slots."""
        if not self._free_rows:
            self._double_rows()
        row = sequence.row = self._free_rows.pop()
        length = len(sequence.token_ids)
        self._reserve_columns(length)
        self.token_ids[row, :length] = sequence.token_ids
        self.lengths[row] = length
        self.prefix_lengths[row] = sequence.media.prefix_length
        self.intervention_ids[row] = sequence.output_intervention

    def remove(self, sequence: Sequence) -> None:
        self._free_rows.append(sequence.row)

    def append_tokens(self, rows: np.ndarray, token_ids: np.ndarray) -> None:
        """Append one token to each of `rows`, without a slot."""
        positions = self.lengths[rows]
        self._reserve_columns(positions.max(initial=0) + 1)
        self.token_ids[rows, positions] = token_ids
        self.slots[rows, positions] = UNALLOCATED
        self.lengths[rows] = positions + 1

    def get_last_slots(self, rows: np.ndarray) -> np.ndarray:
        return self.slots[rows, self.lengths[rows] - 1]

    def _double_rows(self) -> None:
        num_rows = len(self.lengths)
        for name, array in list(vars(self).items()):
            if isinstance(array, np.ndarray):
                setattr(self, name, np.concatenate([array, np.zeros_like(array)]))
        self._free_rows += reversed(range(num_rows, 2 * num_rows))

    def _reserve_columns(self, length: int) -> None:
        if length > self.slots.shape[1]:
            padding = (0, 0), (0, next_power_of_two(length) - self.slots.shape[1])
            self.token_ids = np.pad(self.token_ids, padding)
            self.slots = np.pad(self.slots, padding)


class BranchInput(NamedTuple):
    """The input of one branch of a request's plan."""

    media: MediaInput
    prompt_ids: np.ndarray
    prompt_intervention: Intervention
    output_intervention: Intervention


@dataclass(eq=False)
class SequenceGroup:
    """A request in flight. All its sequences, one for each branch, receive the same tokens."""

    request: Request
    branches: list[BranchInput]
    contrasts: list[ContrastInput] = field(default_factory=list)
    read_sites: list[Site] = field(default_factory=list)  # for its output and its combiner
    sequences: list[Sequence] = field(default_factory=list)
    # Current only while the group is not running; the SequenceTable has it in between.
    output_tokens: list[int] = field(default_factory=list)
    hidden_states: list[Tensor] = field(default_factory=list)
    margin: float | None = None
    generator: Generator | None = None
    top_tokens: tuple[TopTokens, ...] = ()

    @cached_property
    def input_length(self) -> int:
        """The number of prompt and forced tokens in the first branch."""
        return len(self.branches[0].prompt_ids) + len(self.request.forced_tokens)

    @cached_property
    def prefix_keys(self) -> set[Hashable]:
        """The `Sequence.prefix_key` of each branch and of each contrast's two prompts."""
        prompts = (prompt for contrast in self.contrasts for prompt in contrast.prompts)
        return {(branch.media.key, branch.prompt_intervention.id) for branch in self.branches} | {
            (prompt.media.key, 0) for prompt in prompts
        }

    def create_sequences(self) -> list[Sequence]:
        """Build one sequence for each branch. Output from before preemption is prefilled again."""
        output_ids = np.array([*self.request.forced_tokens, *self.output_tokens], np.int64)
        return [
            Sequence(
                branch.media,
                np.concatenate([branch.prompt_ids, output_ids]),
                branch.prompt_intervention.id,
                branch.output_intervention.id,
                boundary=len(branch.prompt_ids) - 1,
            )
            for branch in self.branches
        ]


class RunningBatch:
    """An immutable list of running groups, with their attributes as arrays.

    Args:
        table: Holds the groups' sequences.
        groups: In order of admission.
        fields: [num_groups] records of `_GROUP_FIELDS`.
        rows: [num_sequences] table rows, group by group.
        weights: [num_sequences] the weight of each sequence's logits.
    """

    def __init__(
        self,
        table: SequenceTable,
        groups: list[SequenceGroup],
        fields: np.ndarray,
        rows: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        self.table, self.groups, self.fields = table, groups, fields
        self.rows, self.weights = rows, weights
        self.branch_counts = fields["num_branches"]
        self.max_new_tokens = fields["max_new_tokens"]
        self.first_indices = self.branch_counts.cumsum() - self.branch_counts  # into `rows`
        self.first_rows = rows[self.first_indices]
        self._derived: dict[Callable[[RunningBatch], Any], Any] = {}

    @classmethod
    def from_groups(cls, table: SequenceTable, groups: list[SequenceGroup]) -> RunningBatch:
        records = [tuple(get(group) for _, get in _GROUP_FIELDS.values()) for group in groups]
        fields = np.array(records, [(name, dtype) for name, (dtype, _) in _GROUP_FIELDS.items()])
        rows = [sequence.row for group in groups for sequence in group.sequences]
        plans = (group.request.plan for group in groups)
        weights = [w for p in plans for w in ([1] * len(p.branches) if p.combiner else p.weights)]
        return cls(table, groups, fields, np.array(rows, np.int64), np.array(weights, np.float32))

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def output_lengths(self) -> np.ndarray:
        """[num_groups] the number of tokens generated so far."""
        return self.table.lengths[self.first_rows] - self.fields["input_length"]

    def extend(self, groups: list[SequenceGroup]) -> RunningBatch:
        """Return a batch with `groups` at the end."""
        batches = self, self.from_groups(self.table, groups)
        arrays = zip(*((b.fields, b.rows, b.weights) for b in batches), strict=True)
        return RunningBatch(self.table, self.groups + groups, *map(np.concatenate, arrays))

    def select(self, mask: np.ndarray) -> RunningBatch:
        """Return a batch of the groups where `mask` [num_groups] is set."""
        groups, kept = list(compress(self.groups, mask.tolist())), mask.repeat(self.branch_counts)
        return RunningBatch(
            self.table, groups, self.fields[mask], self.rows[kept], self.weights[kept]
        )

    def find_groups(self, field_name: str) -> list[int]:
        """Return the indices of the groups whose field is nonzero."""
        return self.fields[field_name].nonzero()[0].tolist()

    def derive(self, function: Callable[[RunningBatch], T]) -> T:
        """Return `function(self)`, computed at most once."""
        if function not in self._derived:
            self._derived[function] = function(self)
        return self._derived[function]

    def append_tokens(self, token_ids: np.ndarray, mask: np.ndarray) -> None:
        """Append `token_ids[i]` to every sequence of group i where `mask[i]` is set."""
        rows = self.rows[mask.repeat(self.branch_counts)]
        self.table.append_tokens(rows, token_ids[mask].repeat(self.branch_counts[mask]))


# The dtype and the getter of each field, which is read once, when a group is admitted
_GROUP_FIELDS: dict[str, tuple[type, Callable[[SequenceGroup], Any]]] = {
    "num_branches": (np.int64, lambda group: len(group.branches)),
    "input_length": (np.int64, lambda group: group.input_length),
    "max_new_tokens": (np.int64, lambda group: group.request.decoding.max_new_tokens),
    "plausibility": (np.float64, lambda group: group.request.plan.plausibility),
    "is_sampled": (np.bool_, lambda group: group.request.decoding.temperature > 0),
    "has_combiner": (np.bool_, lambda group: group.request.plan.combiner is not None),
    "reads_sites": (np.bool_, lambda group: bool(group.read_sites)),
    "output_hidden_states": (np.bool_, lambda group: group.request.output_hidden_states),
    "output_top_tokens": (np.bool_, lambda group: group.request.output_top_tokens),
}


def next_power_of_two(number: int) -> int:
    return 1 << (int(number) - 1).bit_length()
