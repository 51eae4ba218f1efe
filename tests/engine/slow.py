"""Compares a plan with a slow and obvious rule for the next token's scores."""

import math

import pytest
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

from steerexp.engine.jobs import Decoding, Request
from steerexp.steering.plans import Plan
from tests.engine.helpers import QUESTIONS, respond

LENGTH = 5


def assert_equals_slow(model, slow, media, plan, scores, ruled_out=None):
    """`scores(medium, question, tokens)` gives the next token's, and `ruled_out` a mask of them."""

    def allowed(*asked):
        return (
            scores(*asked).masked_fill(ruled_out(*asked), -math.inf)
            if ruled_out
            else scores(*asked)
        )

    asked = list(zip(media[model.modality], QUESTIONS, strict=False))
    requests = [
        Request((medium,), question, arm, Decoding(max_new_tokens=LENGTH))
        for arm in (plan, Plan())
        for medium, question in asked
    ]
    found = respond(model, requests)
    yes, no = model.yes_no_ids
    for (medium, question), response in zip(asked, found, strict=False):
        decoded = model.read(medium)
        assert response.tokens == slow.decode(
            lambda tokens, d=decoded, q=question: allowed(d, q, tokens), LENGTH
        )
        first = scores(decoded, question, [])
        margin = float(first[yes].logsumexp(0) - first[no].logsumexp(0))
        assert response.margin == pytest.approx(margin, abs=2e-3, rel=1e-3)
    assert found[: len(asked)] != found[len(asked) :], "the case exercises nothing"


def answer_part(states, tokens, positions):
    return states if positions == "all" else states[-1 - len(tokens) :]


def with_raised_attention(model, slow, inputs, tokens, strengths, positions):
    decoder = slow.net.get_decoder()
    if slow.family != "whisper":
        slot = model.tokenizer.convert_tokens_to_ids(model.media_token)
        media_keys = (inputs["input_ids"][0] == slot).nonzero()[:, 0]

    def attention(module, query, key, value, mask, scaling, **_):
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
        s = query @ key.mT * scaling
        for block, strength in zip(slow.blocks, strengths, strict=True):
            if module not in block.children():
                continue
            edited = answer_part(s[0].transpose(0, 1), tokens, positions)
            if slow.family != "whisper":
                edited[:, :, media_keys] += strength * edited[:, :, media_keys].abs()
            elif not module.is_causal:
                edited += strength * edited.abs()
        return ((s if mask is None else s + mask).softmax(-1) @ value).transpose(1, 2), None

    AttentionInterface.register("slow", attention)
    AttentionMaskInterface.register("slow", eager_mask)
    decoder.set_attn_implementation("slow")
    try:
        return slow.logits(inputs, tokens)
    finally:
        decoder.set_attn_implementation("sdpa")
