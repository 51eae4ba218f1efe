"""The engine on a CUDA device. These need no data, no download and no framework."""

import warnings
from dataclasses import replace

import pytest
import torch

from steerexp.engine.engine import Engine
from steerexp.engine.jobs import Decoding, EngineConfig, Request
from steerexp.engine.model_runner import ModelRunner
from steerexp.steering.deco import DeCo
from steerexp.steering.dola import DoLa
from steerexp.steering.edits import Add
from steerexp.steering.pai import PAI
from steerexp.steering.plans import Branch, Plan, Steering
from steerexp.steering.schedules import Schedule
from steerexp.steering.vista import Vista
from tests.conftest import open_model
from tests.engine.helpers import (
    FAMILIES,
    QUESTIONS,
    methods_for,
    plan_of,
    respond,
    some_vector,
    tokens_of,
)

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device"),
]


def every_method(model, media, **decoding):
    plans = [
        plan_of(model, method, lambda_=0.4, positions=at)
        for method in methods_for(model)
        for at in ("all", "generated")
    ]
    plans += [each().plan(Schedule(), model.depth, None) for each in (DoLa, DeCo, PAI, Vista)]
    return [
        Request((medium,), text, plan, Decoding(**decoding))
        for medium, text in zip(media[model.modality], QUESTIONS, strict=False)
        for plan in plans
    ]


@pytest.fixture
def replays(monkeypatch):
    replayed, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replayed.append(1) or replay(g))
    return replayed


@pytest.mark.parametrize("backend", ["cuda", "cpu"])
@pytest.mark.parametrize("family", FAMILIES)
def test_float32_gives_the_cpus_tokens(tiny, checkpoint, media, family, backend):
    model = open_model(family, path=str(checkpoint(family)), device="cuda")
    requests = every_method(model, media, max_new_tokens=5)
    actual = tokens_of(model, requests, attention_backend=backend)
    assert actual == tokens_of(tiny(family), requests)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("family", FAMILIES)
def test_half_precision_stays_close_with_fused_attention(tiny, checkpoint, media, family, dtype):
    model = open_model(family, path=str(checkpoint(family)), device="cuda", dtype=dtype)
    decoding = Decoding(max_new_tokens=2)
    requests = [
        Request((medium,), "Why?", Plan(), decoding, output_hidden_states=True)
        for medium in media[model.modality]
    ]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        halves = respond(model, requests)
    assert "aten::_scaled_dot_product_attention_math" not in {e.name for e in profile.events()}
    for half, full in zip(halves, respond(tiny(family), requests), strict=True):
        assert (
            torch.cosine_similarity(half.hidden_states[0].float(), full.hidden_states[0]).min()
            > 0.95
        )


@pytest.mark.parametrize("family", FAMILIES)
def test_graphs_change_no_token_and_no_state(checkpoint, media, replays, family):
    """In float32, because the padding of a graph's batch can change rounding."""
    model = open_model(family, path=str(checkpoint(family)), device="cuda")
    requests = every_method(model, media, max_new_tokens=12)
    requests = [
        replace(request, output_hidden_states=True)
        for request in requests[:: 1 if family == "llava" else 4]
    ]
    plain = respond(model, requests, cuda_graphs=False)
    assert not replays
    for found, expected in zip(respond(model, requests, cuda_graphs=True), plain, strict=True):
        assert found.tokens == expected.tokens
        torch.testing.assert_close(
            found.hidden_states, expected.hidden_states, atol=1e-2, rtol=1e-2
        )
    assert replays


def test_a_users_edit_is_called_at_every_step(checkpoint, media, replays):
    model, calls = open_model("llava", path=str(checkpoint("llava")), device="cuda"), []
    model.stop_ids = frozenset()

    class Counted(Add):
        key = "counted"

        def __call__(self, *tensors):
            calls.append(1)
            return super().__call__(*tensors)

    steering = Steering(some_vector(model), (0.1,) * model.depth, edit=Counted())
    plan = Plan((Branch.steered(steering),))
    request = Request((media["image"][0],), "Why?", plan, Decoding(max_new_tokens=20))
    respond(model, [request], cuda_graphs=True)
    assert len(calls) >= 20 * model.depth
    assert not replays


def test_a_users_hook_on_the_decoder_is_called_at_every_step(checkpoint, media):
    model, calls = open_model("llava", path=str(checkpoint("llava")), device="cuda"), []
    model.stop_ids = frozenset()
    request = Request((media["image"][0],), "Why?", Plan(), Decoding(max_new_tokens=20))
    with model.blocks[0].register_forward_hook(lambda *_: calls.append(1)):
        respond(model, [request], cuda_graphs=True)
    assert len(calls) == 20


def test_memory_that_pytorch_keeps_for_reuse_counts_as_free(checkpoint):
    model = open_model("llava", path=str(checkpoint("llava")), device="cuda")
    before = Engine(model).budget.num_blocks
    torch.empty(torch.cuda.mem_get_info()[0] // 2, dtype=torch.uint8, device="cuda")
    after = Engine(model).budget.num_blocks
    torch.cuda.empty_cache()
    assert after > 0.75 * before


def test_sampling_does_not_depend_on_the_batch(checkpoint, media):
    model = open_model("llava", path=str(checkpoint("llava")), device="cuda")
    requests = every_method(model, media, max_new_tokens=5, temperature=1.0, top_p=0.9)
    assert tokens_of(model, requests) == tokens_of(model, requests[::-1], batch_size=1)[::-1]


def test_a_decoding_step_waits_for_the_device_once(checkpoint, media):
    """However many layers, sequences and plans there are."""
    model = open_model("llava", path=str(checkpoint("llava")), device="cuda")
    model.__dict__["stop_ids"] = frozenset()

    def waits(steps):
        requests = every_method(model, media, max_new_tokens=steps)
        with warnings.catch_warnings(record=True, action="always") as seen:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                respond(model, requests)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("synchroniz" in str(warning.message) for warning in seen)

    waits(2)  # loads the weights
    assert waits(12) - waits(2) <= 10


def test_really_running_out_of_memory_loses_nothing(checkpoint, media, monkeypatch):
    model = open_model("llava", path=str(checkpoint("llava")), device="cuda")
    requests = every_method(model, media, max_new_tokens=5)
    expected, step = tokens_of(model, requests), ModelRunner.run_decode

    def exhaust_memory(runner, rows, *args):
        if len(rows) > 8:
            torch.empty(2**45, device="cuda")
        step(runner, rows, *args)

    monkeypatch.setattr(ModelRunner, "run_decode", exhaust_memory)
    found = dict(Engine(model, EngineConfig()).generate(requests))
    assert [found[request].tokens for request in requests] == expected


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="it needs two GPUs")
@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_split_over_two_cards(tiny, checkpoint, media, family):
    size = sum(weight.nbytes for weight in tiny(family).load_net().parameters())
    caps = dict.fromkeys((0, 1), f"{int(0.95 * size / 1000)}KB")
    model = open_model(family, path=str(checkpoint(family)), device="auto", max_memory=caps)
    assert len({weight.device for weight in model.net.parameters()}) == 2
    requests = every_method(model, media, max_new_tokens=5)
    assert tokens_of(model, requests) == tokens_of(tiny(family), requests)
