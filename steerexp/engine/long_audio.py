"""Transcribes a recording of any length, in batches of independent windows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from more_itertools import chunked

from steerexp.engine.jobs import Request, RequestOutput
from steerexp.media import Medium
from steerexp.models.base import Model

Generate = Callable[[Iterable[Request]], Iterator[tuple[Request, RequestOutput]]]

_MAX_CPU_BATCH_SIZE = 16  # each window holds its samples, features and cross-attention cache


def transcribe_recording(
    model: Model, requests: Sequence[Request], generate: Generate, batch_size: int
) -> Iterator[tuple[Request, RequestOutput]]:
    """Yield each request with the concatenated outputs of its windows.

    All `requests` are on one recording, of which up to `batch_size` windows are in memory at once.
    """
    (recording,), rate = requests[0].media, model.sampling_rate
    window_outputs: dict[Request, list[RequestOutput]] = {request: [] for request in requests}
    if model.device_type == "cpu":
        batch_size = min(batch_size, _MAX_CPU_BATCH_SIZE)
    windows = recording.windows(rate, model.max_clip_seconds)
    for clips in chunked((Medium.from_samples(window, rate) for window in windows), batch_size):
        # A list, because equal windows, as in a loop, have equal requests.
        pairs = [(r, replace(r, media=(c,), in_windows=False)) for c in clips for r in requests]
        outputs = dict(generate(window_request for _, window_request in pairs))
        for parent, window_request in pairs:
            window_outputs[parent].append(outputs[window_request])
        del clips, pairs, outputs  # free the samples before the next batch is read
    for request, parts in window_outputs.items():
        text = " ".join(part.text for part in parts if part.text)
        tokens = tuple(token for part in parts for token in part.tokens)
        yield request, RequestOutput(text, tokens, any(p.cut_off for p in parts), margin=None)
