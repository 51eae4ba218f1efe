"""A long recording in windows that end where it is quietest, so that no word is cut."""

from collections.abc import Iterable, Iterator

import numpy as np

_PAUSE_SECONDS = 0.4  # longer than the closure within a word


def cut_at_pauses(blocks: Iterable[np.ndarray], rate: int, seconds: float) -> Iterator[np.ndarray]:
    """Together the windows are the recording. None is longer than `seconds`.

    Unless it is the only one, none is shorter than a third of that: on a scrap, Whisper invents
    words and mistakes the language.
    """
    longest = int(seconds * rate)
    third, held = longest // 3, np.empty(0, np.float32)

    def cut(held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        latest = min(longest, len(held) - third)
        place = latest - third + _quietest(held[latest - third : latest], rate)
        return held[:place], held[place:]

    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) >= longest + third:
            window, held = cut(held)
            yield window
    yield from cut(held) if len(held) > longest else [held]


def _quietest(samples: np.ndarray, rate: int) -> int:
    size = min(round(_PAUSE_SECONDS * rate), len(samples) // 2)
    energy = np.square(samples, dtype=float).cumsum()
    return int((energy[size:] - energy[:-size]).argmin()) + size // 2
