"""Sharing work, batching and ordering change no answer, and nothing outlives a call."""

import random
from collections import Counter
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from steerexp.core.errors import SteerexpError
from steerexp.engine import sampler
from steerexp.engine.engine import Engine
from steerexp.engine.jobs import Decoding, EngineConfig, Request
from steerexp.media import Medium
from steerexp.steering.plans import Plan
from steerexp.steering.vectors import Vector
from tests.engine.helpers import (
    GREEDY,
    QUESTIONS,
    create_mixed_requests,
    plan_of,
    respond,
    tokens_of,
)

UNLIKE = ["llava", "gemma", "whisper"]  # a plain decoder, a sliding window, cross-attention


@pytest.mark.parametrize("family", UNLIKE)
def test_many_plans_in_one_pass_give_what_each_gives_alone(tiny, media, family):
    model = tiny(family)
    requests = create_mixed_requests(model, media, 24, seed=0)
    assert tokens_of(model, requests, batch_size=100) == [
        tokens_of(model, [request])[0] for request in requests
    ]


@settings(max_examples=15)
@given(
    st.integers(0, 10**6), st.integers(1, 8), st.sampled_from([1e-4, 1e-3, 1]), st.integers(1, 99)
)
def test_batch_size_memory_and_order_change_nothing(
    tiny, media, seed, size, memory, prefill_tokens
):
    model = tiny("llava")
    requests = create_mixed_requests(model, media, 16, seed)
    engine = Engine(model, EngineConfig(batch_size=size, memory_gb=memory))
    engine.budget.max_prefill_tokens = prefill_tokens
    found = dict(engine.generate(random.Random(seed).sample(requests, len(requests))))
    assert [found[request].tokens for request in requests] == tokens_of(
        model, requests, batch_size=100
    )


def test_choosing_for_a_few_groups_at_a_time_changes_nothing(tiny, media, monkeypatch):
    model = tiny("llava")
    requests = create_mixed_requests(model, media, 80, seed=1)
    at_once = tokens_of(model, requests, batch_size=1000)
    monkeypatch.setattr(sampler, "_MAX_CPU_LOGITS", 0)
    assert tokens_of(model, requests, batch_size=1000) == at_once


@pytest.mark.parametrize("method", ["vs", "avs", "steer", "asd", "vcd", "vdd", "aad"])
@pytest.mark.parametrize("decoding", [GREEDY, Decoding(max_new_tokens=6, temperature=1.0)])
def test_a_method_acts_under_both_decodings_unless_its_strength_is_zero(
    tiny, media, method, decoding
):
    model = tiny("llava")
    zero = plan_of(model, method, alpha=0, lambda_=0, lambda_pos=0, lambda_neg=0)
    plans = Plan(), replace(zero, plausibility=0), plan_of(model, method, lambda_=0.7)
    plain, at_zero, steered = (
        tokens_of(model, [Request((medium,), "Why?", plan, decoding) for medium in media["image"]])
        for plan in plans
    )
    assert plain == at_zero != steered


def test_seeds_and_questions_draw_independently(tiny, media):
    decoding = Decoding(max_new_tokens=5, temperature=50.0)  # the model has next to no say
    requests = [
        Request((media["image"][0],), text, Plan(), decoding, seed)
        for text in QUESTIONS
        for seed in (0, 1)
    ]
    assert len(set(tokens_of(tiny("llava"), requests))) == len(requests)


def count_work(model, requests, monkeypatch, **budget):
    work = Counter()
    encode = model.encode
    monkeypatch.setattr(
        model, "encode", lambda features: work.update(encoded=1) or encode(features)
    )

    def count(block, args):
        work.update(tokens=args[0].shape[-2])

    with model.blocks[0].register_forward_pre_hook(count):
        respond(model, requests, batch_size=100, **budget)
    return work


def test_each_view_and_each_distinct_token_is_computed_once(tiny, media, monkeypatch):
    """ASD's 6 x 6 grid has 11 distinct branches, and at `generated` they share the prompt."""
    model, photo = tiny("llava"), media["image"][0]
    length = len(model.process([photo.image()], "Why?")["input_ids"][0])
    steps = [0, 0.1, 0.2, 0.3, 0.4, 0.5]
    for positions, tokens in [("all", 11 * length), ("generated", length + 10)]:
        plans = [
            plan_of(model, "asd", lambda_pos=pos, lambda_neg=neg, positions=positions)
            for pos in steps
            for neg in steps
        ]
        requests = [Request((photo,), "Why?", plan, Decoding(max_new_tokens=1)) for plan in plans]
        with monkeypatch.context() as patch:
            assert count_work(model, requests, patch) == {"encoded": 1, "tokens": tokens}


def test_a_grid_too_large_for_memory_is_cut_where_it_shares_least(tiny, media, monkeypatch):
    """With 188 audio tokens, cutting between questions would repeat all 11 stems for each."""
    model, steps = tiny("gemma"), [0, 0.1, 0.2, 0.3, 0.4, 0.5]
    plans = [plan_of(model, "asd", lambda_pos=a, lambda_neg=b) for a in steps for b in steps]
    decoding, clip = Decoding(max_new_tokens=1), (media["audio"][0],)
    requests = [Request(clip, f"Is it {n}?", plan, decoding) for n in range(8) for plan in plans]
    whole = count_work(model, requests, monkeypatch)["tokens"]
    assert whole < count_work(model, requests, monkeypatch, memory_gb=0.002)["tokens"] < 3 * whole


def test_blank_images_of_any_size_are_encoded_once(tiny, media, monkeypatch):
    model = tiny("smolvlm")
    requests = [
        Request((medium,), text, plan_of(model, "vs"), GREEDY)
        for medium in media["image"]
        for text in QUESTIONS
    ]
    assert count_work(model, requests, monkeypatch)["encoded"] == len(media["image"]) + 1


def num_hooks(model):
    return sum(len(m._forward_hooks) + len(m._forward_pre_hooks) for m in model.net.modules())


@pytest.mark.parametrize("fault", ["forward", "register_forward_hook", "abandoned"])
def test_no_hook_outlives_a_call(tiny, media, monkeypatch, fault):
    model = tiny("llava")
    plain = [Request((medium,), "Why?", Plan(), GREEDY) for medium in media["image"]]
    steered = [replace(request, plan=plan_of(model, "steer")) for request in plain]
    before, hooks = tokens_of(model, plain), num_hooks(model)
    if fault == "abandoned":
        unfinished = Engine(model).generate(steered)
        next(unfinished)
    else:
        with monkeypatch.context() as patch:
            patch.setattr(model.blocks[3], fault, lambda *args, **kwargs: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                respond(model, steered)
    assert num_hooks(model) == hooks
    assert tokens_of(model, plain) == before


def test_logits_that_are_not_finite_stop_the_run(tiny, media):
    model = tiny("llava")
    plan = plan_of(model, "steer", Vector(torch.full((model.depth, model.width), 3e38)), lambda_=9)
    with pytest.raises(SteerexpError, match=r"logits are not finite for .*0\.png"):
        respond(model, [Request((media["image"][0],), "Why?", plan, GREEDY)])


def test_a_model_that_ignores_its_media_is_an_error(tiny, media, monkeypatch):
    model = tiny("llava")
    deaf = model.encode(model.preprocess([media["image"][1].image()]))
    monkeypatch.setattr(model, "encode", lambda features: deaf)
    with pytest.raises(SteerexpError, match="just as blank"):
        respond(model, [Request((media["image"][0],), "Why?", plan_of(model, "vs"), GREEDY)])


def test_an_unreadable_file_is_named_after_its_neighbours_are_answered(tiny, media, tmp_path):
    (tmp_path / "bad.png").write_text("not a picture")
    files = [media["image"][0], Medium("image", tmp_path / "bad.png"), media["image"][1]]
    answers = Engine(tiny("llava")).generate(
        [Request((medium,), "Why?", Plan(), GREEDY) for medium in files]
    )
    assert {next(answers)[0].media[0] for _ in range(2)} == {files[0], files[2]}
    with pytest.raises(SteerexpError, match=r"bad\.png"):
        next(answers)
