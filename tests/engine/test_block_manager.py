"""Slot allocation and prefix sharing, against a dictionary of prefixes."""

from types import SimpleNamespace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from steerexp.engine.block_manager import PrefixCache
from steerexp.engine.sequence import BLOCK_SIZE, Sequence

TOKENS = st.integers(0, 2)  # few, so that sequences often agree
CASES = st.lists(
    st.fixed_dictionaries(
        {
            "media": st.sampled_from("ab"),
            "prompt": st.lists(TOKENS, min_size=1, max_size=6),
            "interventions": st.sampled_from([(0, 0), (0, 1), (1, 1), (1, 2), (0, 2)]),
            "output": st.lists(TOKENS, max_size=5),
            "arrival": st.integers(0, 4),
        }
    ),
    min_size=1,
    max_size=12,
)
PREFIX = [7] * (BLOCK_SIZE - 4)  # so that prompts and outputs cross into another block


def get_prefix(case, length):
    """The media, and the first `length` tokens with their interventions."""
    tokens, boundary = PREFIX + case["prompt"] + case["output"], len(PREFIX + case["prompt"]) - 1
    interventions = [case["interventions"][position >= boundary] for position in range(length)]
    return case["media"], *zip(tokens, interventions, strict=False)


class Simulation:
    """Drives a prefix cache as the engine does, storing each token's whole prefix in its slot."""

    def __init__(self, cases, num_frames):
        self.cache, self.contents, self.computed = PrefixCache(num_frames), {}, []
        self.table, self.running = self.cache.table, {}
        for step in range(11):
            output_slots = self.decode(step)
            output_slots |= self.prefill([case for case in cases if case["arrival"] == step])
            for sequence, case in self.running.items():
                slots = self.get_slots(sequence)
                assert slots[-1] in output_slots
                self.assert_context_is_cached(sequence, len(slots))
                tokens = (PREFIX + case["prompt"] + case["output"])[: len(slots)]
                assert self.table.token_ids[sequence.row, : len(slots)].tolist() == tokens
                frames = set(self.table.encoder_slots[sequence.row])
                assert len(frames) == num_frames
                assert not any(frames & set(self.get_slots(other)) for other in self.running)

    def get_slots(self, sequence):
        return self.table.slots[sequence.row, : self.table.lengths[sequence.row]]

    def decode(self, step):
        for sequence, case in list(self.running.items()):
            if step - case["arrival"] > len(case["output"]):
                self.cache.remove(sequence)
                del self.running[sequence]
        by_row = {sequence.row: sequence for sequence in self.running}
        rows = np.array(list(by_row), int)
        tokens = [case["output"][step - case["arrival"] - 1] for case in self.running.values()]
        self.table.append_tokens(rows, np.array(tokens, int))
        allocation = self.cache.plan_decode(rows)
        expected_blocks = self.cache.blocks.num_used_blocks + allocation.num_new_blocks
        distinct_rows = self.cache.allocate_decode(allocation)
        assert self.cache.blocks.num_used_blocks == expected_blocks
        lengths = self.table.lengths
        return {self.compute(by_row[row], lengths[row] - 1, lengths[row]) for row in distinct_rows}

    def prefill(self, cases):
        spans, output_slots = [], set()
        for case in cases:
            ids = np.array(PREFIX + case["prompt"])
            media = SimpleNamespace(key=case["media"], prefix_length=len(PREFIX))
            sequence = Sequence(media, ids, *case["interventions"], len(ids) - 1)
            self.running[sequence] = case
            spans += self.cache.add(sequence, output_slots)
            output_slots = {self.get_slots(span.sequence)[span.stop - 1] for span in spans}
        for span in sorted(spans, key=lambda span: span.intervention_id > 0):
            tokens = get_prefix(self.running[span.sequence], span.stop)[1 + span.start :]
            assert {intervention for _, intervention in tokens} == {span.intervention_id}
            self.compute(*span)
        return output_slots

    def compute(self, sequence, start, stop):
        slots = self.get_slots(sequence)
        for position in range(start, stop):
            self.contents[slots[position]] = get_prefix(self.running[sequence], position + 1)
            self.computed.append(self.contents[slots[position]])
        self.assert_context_is_cached(sequence, stop)
        return slots[stop - 1]

    def assert_context_is_cached(self, sequence, stop):
        slots, case = self.get_slots(sequence)[:stop], self.running[sequence]
        expected = [get_prefix(case, length + 1) for length in range(stop)]
        assert [self.contents[slot] for slot in slots] == expected
        assert ((slots % BLOCK_SIZE == 0) | (np.diff(slots, prepend=0) == 1)).all()
        assert slots.min() >= BLOCK_SIZE


@settings(max_examples=100)
@given(CASES, st.sampled_from([0, 40]))
def test_every_token_sees_exactly_its_context_and_all_blocks_are_freed(cases, num_frames):
    assert Simulation(cases, num_frames).cache.blocks.num_used_blocks == 0


@given(CASES)
def test_sequences_that_start_together_compute_no_prefix_twice(cases):
    """Prompts have equal lengths, since an output is not matched against a longer prompt."""
    cases = [case | {"prompt": (case["prompt"] * 4)[:4], "arrival": 0} for case in cases]
    lengths = (len(PREFIX) + 4 + len(case["output"]) for case in cases)
    prefixes = {
        get_prefix(case, index + 1)
        for case, length in zip(cases, lengths, strict=True)
        for index in range(length)
    }
    assert sorted(Simulation(cases, 0).computed) == sorted(prefixes)
