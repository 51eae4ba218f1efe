"""A long recording is transcribed completely, with a bounded amount in memory."""

import gc
from types import SimpleNamespace

import numpy as np

from steerexp.engine.engine import Engine
from steerexp.engine.jobs import Decoding, EngineConfig, Request, RequestOutput
from steerexp.engine.long_audio import transcribe_recording
from steerexp.engine.model_runner import ModelRunner
from steerexp.media import Medium
from steerexp.steering.plans import Plan


def create_request(samples, rate):
    media = (Medium.from_samples(samples, rate),)
    return Request(media, "", Plan(), Decoding(max_new_tokens=1), in_windows=True)


def test_equal_windows_are_all_transcribed_in_bounded_batches():
    model = SimpleNamespace(sampling_rate=100, max_clip_seconds=30, device_type="cpu")
    request, batch_sizes = create_request(np.zeros(100 * 60 * 20), 100), []

    def generate(requests):
        requests = list(requests)
        batch_sizes.append(len(requests))
        return ((r, RequestOutput("word", (1,), False, None)) for r in requests)

    ((_, output),) = transcribe_recording(model, [request], generate, batch_size=64)
    window_count = len(list(request.media[0].windows(100, 30)))
    assert output.text.split() == ["word"] * window_count
    assert max(batch_sizes) == 16 < window_count


def test_kv_caches_of_earlier_batches_are_freed(tiny):
    engine = Engine(tiny("whisper"), EngineConfig(batch_size=1))
    request = create_request(np.random.default_rng(0).normal(0, 0.1, 70 * 16000), 16000)

    def count_runners():
        return sum(type(item) is ModelRunner for item in gc.get_objects())

    gc.collect()
    initial_count = count_runners()
    assert len(list(engine.generate([request]))) == 1
    assert count_runners() <= initial_count + 1
