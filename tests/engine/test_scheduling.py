"""Continuous batching, preemption and out-of-memory retries change no token."""

import gc
import weakref
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch

from scripts.random_models import Shape, save_random_model
from scripts.timing.scheduling import simulate_scheduler
from steerexp.core.errors import SteerexpError
from steerexp.engine import scheduler
from steerexp.engine.attention.cpu import TransposedKVCache
from steerexp.engine.engine import Engine
from steerexp.engine.jobs import Decoding, EngineConfig, Request
from steerexp.engine.kv_cache import KVCache
from steerexp.engine.model_runner import ModelRunner
from steerexp.steering.plans import Plan
from tests.conftest import open_model
from tests.engine.helpers import FAMILIES, create_mixed_requests, plan_of, respond, tokens_of


def test_500_captions_at_7b_take_few_steps_of_few_shapes():
    lengths = np.random.default_rng(0).gamma(12, 110 / 12, (500, 2)).astype(int).tolist()
    counts = simulate_scheduler(lengths)
    assert counts.num_tokens >= sum(plain + 2 * steered - 3 for plain, steered in lengths) - 2000
    assert counts.num_steps <= 2000
    assert counts.num_shapes <= 40


def test_a_long_answer_holds_up_no_short_one(tiny, media, monkeypatch):
    """With two media at a time, three short answers pass while a long one runs."""
    model, passes = tiny("llava"), []
    monkeypatch.setattr(model, "stop_ids", frozenset())
    requests = [
        Request((medium,), "Why?", Plan(), Decoding(max_new_tokens=length))
        for medium, length in zip(media["image"], (40, 10, 10, 10), strict=True)
    ]
    with model.blocks[0].register_forward_pre_hook(lambda *_: passes.append(1)):
        order = [
            request for request, _ in Engine(model, EngineConfig(batch_size=2)).generate(requests)
        ]
    assert order == [*requests[1:], requests[0]]
    assert len(passes) == 40 + 2  # the later two have a prompt pass each


@pytest.mark.parametrize(("family", "num_blocks"), [("llava", 14), ("gemma", 30), ("whisper", 54)])
def test_preemption_changes_no_output(tiny, media, monkeypatch, family, num_blocks):
    model, preemptions, preempt = tiny(family), [], scheduler.Scheduler._preempt_newest
    monkeypatch.setattr(model, "stop_ids", frozenset())
    decoding = Decoding(max_new_tokens=70, temperature=0.7)
    shown, plans = (
        (media[model.modality][0],),
        [plan_of(model, m) for m in ("none", "steer", "asd")],
    )
    requests = [
        Request(shown, "Why?", plan, decoding, seed, True) for plan in plans for seed in (0, 1)
    ]
    expected = respond(model, requests)
    monkeypatch.setattr(scheduler, "_INITIAL_OUTPUT_LENGTH", 1)
    monkeypatch.setattr(
        scheduler.Scheduler, "_preempt_newest", lambda self: preemptions.append(1) or preempt(self)
    )
    found = respond(
        model, requests, memory_gb=num_blocks * TransposedKVCache.get_block_bytes(model) / 2**30
    )
    assert preemptions
    for response, whole in zip(found, expected, strict=True):
        assert response.tokens == whole.tokens
        torch.testing.assert_close(
            response.hidden_states, whole.hidden_states, atol=1e-2, rtol=1e-2
        )


@pytest.mark.parametrize("family", ["llava", "whisper"])
def test_what_unwritten_slots_hold_changes_nothing(tiny, media, monkeypatch, family):
    model, write = tiny(family), KVCache.write
    requests = create_mixed_requests(model, media, 6, seed=3)
    expected = tokens_of(model, requests)

    def write_into_nan_blocks(cache, layer, slots, keys, values):
        if layer not in cache.layers:
            write(cache, layer, slots, keys, values)
            for blocks in cache.layers[layer]:
                blocks.fill_(torch.nan)
        write(cache, layer, slots, keys, values)

    monkeypatch.setattr(KVCache, "write", write_into_nan_blocks)
    assert tokens_of(model, requests) == expected


@pytest.mark.parametrize("family", FAMILIES)
def test_encoding_in_batches_changes_nothing(tiny, media, other_media, monkeypatch, family):
    model, sizes = tiny(family), []
    shown = [*media[model.modality][2:], *other_media[model.modality][2:]]  # two of each shape
    requests = [
        Request((m,), "Why?", Plan(), Decoding(max_new_tokens=1), output_hidden_states=True)
        for m in shown
    ]
    expected, engine, encode = respond(model, requests), Engine(model), model.encode_batch
    monkeypatch.setattr(model, "encode_batch", lambda b: sizes.append(len(b)) or encode(b))
    engine.budget.max_encoder_batch_size = 8
    found = dict(engine.generate(requests))
    assert min(sizes) > 1
    for request, alone in zip(requests, expected, strict=True):
        torch.testing.assert_close(
            found[request].hidden_states, alone.hidden_states, atol=2e-3, rtol=1e-3
        )


@pytest.mark.parametrize("family", ["llava", "qwen2_audio"])
def test_the_step_compiles_to_one_graph_and_not_again_once_warm(
    media, monkeypatch, tmp_path, family
):
    """Tracing is what could break, so the graphs are run as they are and not turned into C++."""
    model = open_model(family, path=str(save_random_model(family, tmp_path, Shape(depth=2))))
    model.stop_ids, graphs, compile_ = frozenset(), [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    def requests(plan, lengths):
        return [
            Request((medium,), f"Is it {n}?", plan, Decoding(max_new_tokens=n))
            for medium in media[model.modality]
            for n in lengths
        ]

    monkeypatch.setattr(torch, "compile", lambda f, **kw: compile_(f, backend=backend, **kw))
    torch.compiler.reset()
    asd, counts = plan_of(model, "asd"), []
    # Without hooks first: a graph that ignored later ones would leave those answers unsteered.
    for asked in (
        requests(Plan(), [2]),
        requests(asd, [2]),
        requests(asd, [4, 13, 22]),
        requests(asd, [7, 9, 40]),
    ):
        assert tokens_of(model, asked, compile=True) == tokens_of(model, asked)
        counts.append(len(graphs))
    assert 0 < counts[-2] == counts[-1]


def inject_out_of_memory(monkeypatch, should_fail):
    step = ModelRunner.run_decode

    def run_decode(runner, rows, *args):
        if should_fail(rows):
            raise torch.OutOfMemoryError
        step(runner, rows, *args)

    monkeypatch.setattr(ModelRunner, "run_decode", run_decode)


def test_running_out_of_memory_loses_nothing_and_the_budget_recovers(tiny, media, monkeypatch):
    model, steps = tiny("llava"), count()
    requests = create_mixed_requests(model, media, 16, seed=1)
    expected, engine = tokens_of(model, requests), Engine(model)
    full = engine.budget.num_blocks, engine.budget.num_prefill_tokens
    inject_out_of_memory(
        monkeypatch, lambda rows: next(steps) == 6
    )  # once the shorter answers are out
    answered = list(engine.generate(requests))
    assert len(answered) == len(requests)
    assert [dict(answered)[request].tokens for request in requests] == expected
    assert engine.budget.num_blocks < full[0] / 2
    list(
        engine.generate(
            replace(requests[0], decoding=Decoding(max_new_tokens=1)) for _ in range(700)
        )
    )
    assert (engine.budget.num_blocks, engine.budget.num_prefill_tokens) == full


def test_a_question_that_never_fits_is_named(tiny, media, monkeypatch):
    inject_out_of_memory(monkeypatch, lambda rows: True)
    with pytest.raises(SteerexpError, match=r"out of memory on one question about .*0\.png"):
        respond(tiny("llava"), [Request((media["image"][0],), "Why?", Plan(), Decoding())])


@pytest.mark.parametrize("family", ["llava", "gemma", "whisper"])
def test_the_kv_cache_is_freed_without_garbage_collection(tiny, media, monkeypatch, family):
    model, caches, resize = tiny(family), weakref.WeakSet(), KVCache.resize
    monkeypatch.setattr(KVCache, "resize", lambda cache, n: caches.add(cache) or resize(cache, n))
    gc.disable()
    try:
        for _ in Engine(model).generate(create_mixed_requests(model, media, 4, seed=0)):
            assert len(caches) == 1
        assert not caches
    finally:
        gc.enable()
