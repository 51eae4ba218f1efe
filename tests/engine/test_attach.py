"""Hooks on a plain transformers model give what the engine gives, and gradients too."""

import pytest
import torch

from steerexp import SteerexpError
from steerexp.engine.jobs import Decoding, Request
from steerexp.models.attach import attach, contrast_direction
from steerexp.steering.edits import Amplify
from steerexp.steering.plans import Branch, Contrast, Plan, Steering
from steerexp.steering.sites import AttentionScores
from tests.engine.helpers import FAMILIES, QUESTIONS, plan_of, some_vector, tokens_of

ONE_BRANCH = ["vs", "avs", "steer", "project", "gated_heads", "amplify"]


def one_branch(model, method, positions):
    if method == "amplify":
        steering = Steering(None, (2.0,) * model.depth, positions, Amplify(), AttentionScores())
        return Plan((Branch.steered(steering),))
    strength = {"steer": 0.3, "project": 3.0}.get(method, 5.0)
    return plan_of(model, method, lambda_=strength, positions=positions)


def generate(slow, inputs, length):
    options = {"max_new_tokens": length, "do_sample": False}
    if slow.family == "whisper":
        tokens = slow.net.generate(inputs["input_features"], language="en", **options)[0]
    else:
        output = slow.net.generate(**inputs, eos_token_id=slow.stop_ids, **options)
        tokens = output[0, inputs["input_ids"].shape[1] :]
    return tuple(token for token in tokens.tolist() if token not in slow.stop_ids)


@pytest.mark.parametrize("positions", ["all", "generated"])
@pytest.mark.parametrize("family", FAMILIES)
def test_generate_gives_the_engines_tokens(tiny, reference, media, family, positions):
    model, slow = tiny(family), reference(family)
    medium, question = media[model.modality][1], QUESTIONS[1]
    plans = [Plan(), *(one_branch(model, method, positions) for method in ONE_BRANCH)]
    expected = tokens_of(
        model, [Request((medium,), question, p, Decoding(max_new_tokens=6)) for p in plans]
    )
    decoded = model.read(medium)
    real, blank = (slow.inputs(shown, question) for shown in (decoded, slow.blank(decoded)))
    found = []
    for plan in plans:
        direction = None
        if plan.steering and isinstance(contrast := plan.steering[0].direction, Contrast):
            direction = contrast_direction(slow.net, real, blank, contrast.site)
        with attach(slow.net, plan, direction):
            found.append(generate(slow, real, 6))
    assert found == expected
    assert len(set(expected)) >= 3, "the case exercises nothing"
    assert generate(slow, real, 6) == expected[0]


@pytest.mark.parametrize("method", ["steer", "vs", "project", "gated_heads"])
@pytest.mark.parametrize("family", ["llava", "gemma", "whisper"])
def test_the_gradient_equals_finite_differences(tiny, reference, media, family, method):
    model, slow = tiny(family), reference(family)
    inputs = slow.inputs(model.read(media[model.modality][0]), "Why?")
    plan = plan_of(model, method, lambda_=0.2)
    width = contrast_direction(slow.net, inputs, inputs, plan.steering[0].site).shape[2]
    direction = torch.randn(model.depth, width, generator=torch.Generator().manual_seed(0))

    def loss(direction):
        with attach(slow.net, plan, direction):
            return slow.net(**inputs).logits[0, -1].log_softmax(0)[5]

    (gradient,) = torch.autograd.grad(loss(direction.requires_grad_()), direction)
    step = 1e-3 * gradient / gradient.norm()
    with torch.no_grad():
        slope = (loss(direction + step) - loss(direction - step)) / 2e-3
    assert float(slope) == pytest.approx(float(gradient.norm()), rel=0.05, abs=2e-3)
    assert gradient[0].any(), "it must reach the first block"


def test_rows_of_a_padded_batch_keep_their_own_direction_and_prompt_length(tiny, reference):
    model, net = tiny("llava"), reference("llava").net
    plan = plan_of(model, "steer", lambda_=0.3, positions="generated")
    ids = torch.randint(10, 60, (2, 9), generator=torch.Generator().manual_seed(0))
    directions = torch.stack([some_vector(model, seed=seed).direction for seed in (0, 1)])
    with torch.no_grad(), attach(net, plan, directions, prompt_length=torch.tensor([4, 7])):
        together = net(ids, use_cache=False).logits
    for row, length in enumerate([4, 7]):
        with torch.no_grad(), attach(net, plan, directions[row]):
            output = net(ids[row, None, :length])
            following = net(ids[row, None, length : length + 1], cache=output.cache)
        alone = torch.cat([output.logits, following.logits], dim=1)[0]
        torch.testing.assert_close(together[row, : length + 1], alone, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("method", "direction", "message"),
    [
        ("asd", None, "needs steerexp's engine"),
        ("m3id", None, "needs steerexp's engine"),
        ("vs", None, "contrast_direction"),
        ("steer", torch.ones(2, 2), "has 6 layers"),
    ],
)
def test_what_hooks_cannot_carry_is_refused_and_leaves_none(
    tiny, reference, method, direction, message
):
    net = reference("llava").net
    before = [len(m._forward_hooks) + len(m._forward_pre_hooks) for m in net.modules()]
    with pytest.raises(SteerexpError, match=message):
        attach(net, plan_of(tiny("llava"), method), direction)
    assert [len(m._forward_hooks) + len(m._forward_pre_hooks) for m in net.modules()] == before
