"""The answers most worth reading: those that steering fixed, and those that it broke."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import chain, zip_longest
from typing import TYPE_CHECKING

from steerexp.benchmarks import Answer, Benchmark, Sample
from steerexp.core.groups import grouped

if TYPE_CHECKING:
    from steerexp.experiment.partings import Parting

_UNLABELLED = 100

Pieces = list[tuple[str, bool]]


@dataclass(frozen=True)
class MarkedAnswer:
    arm: str
    score: float | None
    pieces: Pieces  # the text, and whether each is hallucinated or, with no truth, changed


@dataclass(frozen=True)
class GalleryItem:
    sample: Sample
    answers: list[MarkedAnswer]
    parting: "Parting | None" = None

    @property
    def truth(self) -> str:
        answer = self.sample.answer
        if isinstance(answer, list):
            return ", ".join(map(str, dict.fromkeys(answer))) or "nothing"
        return "" if answer is None else str(answer)


@dataclass(frozen=True)
class Gallery:
    title: str
    count: int  # of such answers in all
    examples: list[GalleryItem]


def galleries(
    benchmark: Benchmark,
    method: str,
    answers: Sequence[Answer],
    baseline: Sequence[Answer] | None,
    most: int,
) -> list[Gallery]:
    """Fixed and broken answers; where there are none, reworded ones, or else any."""
    arms = ({"baseline": baseline} if baseline else {}) | {method: answers}
    gains = {}
    for index, (ours, theirs) in enumerate(zip(answers, baseline or answers, strict=True)):
        if ours.text != theirs.text:
            after, before = benchmark.mark(ours).score, benchmark.mark(theirs).score
            gains[index] = 0 if after is None or before is None else after - before
    by_size = sorted(gains, key=lambda index: -abs(gains[index]))
    kinds = {
        "Fixed": [index for index in by_size if gains[index] > 0],
        "Broken": [index for index in by_size if gains[index] < 0],
    }
    if not any(kinds.values()):
        kinds = {"Changed": by_size} if by_size else {"Answers": list(range(len(answers)))}
    if most and all(answer.sample.answer is None for answer in answers):
        most = max(most, _UNLABELLED)  # without labels, reading them is the only way to judge

    def example(index: int) -> GalleryItem:
        marked = [_marked(benchmark, name, arm[index]) for name, arm in arms.items()]
        if len(marked) == 2 and answers[index].sample.answer is None:
            texts = _differing_words(*(arm[index].text for arm in arms.values()))
            marked = [replace(m, pieces=pieces) for m, pieces in zip(marked, texts, strict=True)]
        return GalleryItem(answers[index].sample, marked)

    def varied(indices: list[int]) -> list[int]:
        """One for each medium before a second for any."""
        turns = zip_longest(*grouped(indices, lambda index: answers[index].sample.media).values())
        return [index for index in chain.from_iterable(turns) if index is not None]

    return [
        Gallery(title, len(indices), [*map(example, varied(indices[: 50 * most])[:most])])
        for title, indices in kinds.items()
        if indices and most
    ]


def _marked(benchmark: Benchmark, arm: str, answer: Answer) -> MarkedAnswer:
    mark = benchmark.mark(answer)
    cuts = [0, *chain.from_iterable(mark.hallucinated), len(answer.text)]
    pieces = [(answer.text[cuts[n] : cuts[n + 1]], n % 2 == 1) for n in range(len(cuts) - 1)]
    return MarkedAnswer(arm, mark.score, pieces)


def _differing_words(before: str, after: str) -> tuple[Pieces, Pieces]:
    old, new = (re.findall(r"\S+\s*", text) for text in (before, after))
    changes = SequenceMatcher(None, [*map(str.strip, old)], [*map(str.strip, new)]).get_opcodes()
    return (
        [
            ("".join(old[start:stop]), kind != "equal")
            for kind, start, stop, _, _ in changes
            if stop > start
        ],
        [
            ("".join(new[start:stop]), kind != "equal")
            for kind, _, _, start, stop in changes
            if stop > start
        ],
    )
