"""Which of a description's hidden states are hallucinated."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import simplemma

from steerexp.data.vocabularies import Vocabulary


class Labels(NamedTuple):
    """Each marks some of a response's states: the last prompt token's, then each token's."""

    factual: np.ndarray  # tokens of the other sentences
    hallucinated: np.ndarray  # tokens of sentences that name an absent object
    before_true: np.ndarray  # states from which a present object's name is predicted
    before_false: np.ndarray  # and an absent one's


# For each labelling, the label to steer towards and the label to steer away from.
SIDES = {"sentence": ("factual", "hallucinated"), "mention": ("before_true", "before_false")}


def label_states(pieces: Sequence[str], vocabulary: Vocabulary, truth: frozenset[str]) -> Labels:
    """`pieces` holds each token's text."""
    text = "".join(pieces)
    ends = np.cumsum([len(piece) for piece in pieces], dtype=int)
    starts = sentence_starts(text)
    # A token goes with its last character, since it may open with the space between sentences.
    sentence_of = np.searchsorted(starts, ends - 1, side="right")
    labels = Labels(*np.zeros((4, 1 + len(pieces)), bool))
    for first_token, name in named_objects(pieces, vocabulary, truth):
        if name in truth:
            labels.before_true[first_token] = True
        else:
            labels.before_false[first_token] = True
            labels.hallucinated[1:] |= sentence_of == sentence_of[first_token]
    labels.factual[1:] = ~labels.hallucinated[1:]
    return labels


def named_objects(
    pieces: Sequence[str], vocabulary: Vocabulary, truth: frozenset[str]
) -> list[tuple[int, str]]:
    """For each mention, the place of its first token and its class."""
    ends = np.cumsum([len(piece) for piece in pieces], dtype=int)
    return [
        (int(np.searchsorted(ends, mention.start, side="right")), mention.name)
        for mention in vocabulary.mentions("".join(pieces), truth)
    ]


def sentence_starts(text: str) -> list[int]:
    """The offsets at which the second and later sentences start."""
    starts, end = [], 0
    for sentence in simplemma.split_sentences(text, lang="en"):
        starts.append(text.index(sentence, end))
        end = starts[-1] + len(sentence)
    return starts[1:]
