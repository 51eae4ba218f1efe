"""Sites, edits, combiners and views beyond the papers', against slow and obvious versions."""

import math
from contextlib import ExitStack
from dataclasses import dataclass

import pytest
import torch
from PIL import ImageOps

from steerexp import SteerexpError
from steerexp.engine.jobs import Decoding, Request
from steerexp.steering.combiners import Combiner
from steerexp.steering.edits import Add, Amplify, Edit
from steerexp.steering.gated_heads import GatedHeads
from steerexp.steering.m3id import M3ID
from steerexp.steering.plans import ABSENT, Branch, Contrast, Plan, Steering, View
from steerexp.steering.projection import Projection
from steerexp.steering.schedules import Schedule
from steerexp.steering.sites import AttentionHeads, AttentionScores, MlpOutput
from steerexp.steering.vectors import Vector
from tests.engine.helpers import FAMILIES, plan_of, respond, some_vector, tokens_of
from tests.engine.slow import answer_part, assert_equals_slow, with_raised_attention

UNLIKE = ["llava", "gemma", "whisper"]  # a plain decoder, shared keys, cross-attention


@pytest.mark.parametrize("positions", ["all", "generated"])
@pytest.mark.parametrize("family", UNLIKE)
def test_projecting_a_direction_out(tiny, reference, media, family, positions):
    model, slow = tiny(family), reference(family)
    vector = some_vector(model)
    plan = Projection().plan(Schedule(lambda_=1, positions=positions), model.depth, vector)

    def scores(medium, question, tokens):
        def hook(layer, states):
            v = vector.direction[layer]
            for state in answer_part(states, tokens, positions):
                state -= (state @ v) / (v @ v) * v

        return slow.logits(slow.inputs(medium, question), tokens, hook)

    assert_equals_slow(model, slow, media, plan, scores)


def with_heads(slow, inputs, tokens, hook):
    """`hook(layer, heads)` may change the heads [tokens, heads, size] in place."""
    with ExitStack() as hooks:
        for layer, block in enumerate(slow.blocks):
            attention = block.self_attn
            projection = attention.out_proj if slow.family == "whisper" else attention.o_proj

            def before(_, args, layer=layer, size=attention.head_dim):
                hook(layer, args[0][0].view(args[0].shape[1], -1, size))

            hooks.enter_context(projection.register_forward_pre_hook(before))
        return slow.logits(inputs, tokens)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_edit_of_heads_under_a_gate(tiny, reference, media, family):
    model, slow, strength, gates = tiny(family), reference(family), 2.0, set()
    plan = GatedHeads(threshold=0.1).plan(Schedule(lambda_=strength), model.depth, None)

    def scores(medium, question, tokens):
        real, last = slow.inputs(medium, question), []
        for inputs in real, slow.inputs(slow.blank(medium), question):
            with_heads(slow, inputs, [], lambda _, heads: last.append(heads[-1].clone()))

        def hook(layer, heads):
            for head, v in enumerate(last[layer] - last[model.depth + layer]):
                is_open = torch.cosine_similarity(heads[:, head], v[None], eps=1e-30) < 0.1
                heads[is_open, head] += strength * v
                gates.update(is_open.tolist())

        return with_heads(slow, real, tokens, hook)

    assert_equals_slow(model, slow, media, plan, scores)
    assert gates == {True, False}


@pytest.mark.parametrize("family", FAMILIES)
def test_m3id(tiny, reference, media, family):
    model, slow = tiny(family), reference(family)
    plan = M3ID(decay=0.3, confidence=0.9, offset=2).plan(Schedule(), model.depth, None)

    def scores(medium, question, tokens):
        p, q = (
            slow.logits(slow.inputs(shown, question), tokens).double().log_softmax(0)
            for shown in (medium, None)
        )
        weight = math.exp(0.3 * (len(tokens) + 2)) - 1 if p.exp().max() < 0.9 else 0
        return p + weight * (p - q)

    assert_equals_slow(model, slow, media, plan, scores)


@dataclass(frozen=True)
class Shrink(Edit):
    """It changes the state at any strength, and does not commute with an addition."""

    needs_direction = False

    def __call__(self, state, direction, strength):
        return state * (0.5 + strength)


@pytest.mark.parametrize("family", UNLIKE)
def test_several_edits_act_in_order_each_at_its_site_layers_and_positions(
    tiny, reference, media, family
):
    model, slow = tiny(family), reference(family)
    vector, some = some_vector(model), (0.0, 0.2) * (model.depth // 2)
    branch = Branch.steered(
        Steering(vector, (0.3,) * model.depth, "generated"),
        Steering(None, some, "all", Shrink()),
        Steering(vector, some[::-1], "all", Add(), MlpOutput()),
    )

    def scores(medium, question, tokens):
        def hook(layer, states):
            answer_part(states, tokens, "generated").add_(0.3 * vector.direction[layer])
            states *= 0.7 if layer % 2 else 1

        with ExitStack() as hooks:
            for layer, block in list(enumerate(slow.blocks))[::2]:
                shift = 0.2 * vector.direction[layer]
                mlp = block.fc2 if family == "whisper" else block.mlp
                mlp = block.post_feedforward_layernorm if "gemma" in family else mlp
                hooks.enter_context(mlp.register_forward_hook(lambda _, a, y, s=shift: y + s))
            return slow.logits(slow.inputs(medium, question), tokens, hook)

    assert_equals_slow(model, slow, media, Plan((branch,)), scores)


@pytest.mark.parametrize("positions", ["all", "generated"])
@pytest.mark.parametrize("family", ["smolvlm", *UNLIKE])
def test_raising_the_medias_attention_scores(tiny, reference, media, family, positions):
    model, slow = tiny(family), reference(family)
    steering = Steering(None, (0.8,) * model.depth, positions, Amplify(), AttentionScores())

    def scores(medium, question, tokens):
        inputs = slow.inputs(medium, question)
        return with_raised_attention(model, slow, inputs, tokens, steering.strengths, positions)

    assert_equals_slow(model, slow, media, Plan((Branch.steered(steering),)), scores)


@dataclass(frozen=True)
class EarlyExit(Combiner):
    def layers(self, depth):
        return [depth - 3]

    def __call__(self, step):
        (state,) = step.states.values()
        return step.logits[0] - 2 * step.head(step.final_norm(state))


@pytest.mark.parametrize("family", ["llava", "whisper"])
def test_a_combiner_that_exits_early(tiny, reference, media, family):
    model, slow = tiny(family), reference(family)
    decoder = slow.net.get_decoder()
    norm = decoder.layer_norm if family == "whisper" else decoder.norm

    @torch.no_grad()
    def scores(medium, question, tokens):
        inputs = slow.inputs(medium, question)
        early = slow.net.get_output_embeddings()(norm(slow.states(inputs, tokens)[-1, -3]))
        return slow.logits(inputs, tokens) - 2 * early

    assert_equals_slow(model, slow, media, Plan(combiner=EarlyExit()), scores)


def silence_the_start(samples):
    samples[:4000] = 0
    return samples


@pytest.mark.parametrize("family", ["llava", "qwen2_audio", "whisper"])
def test_a_users_view(tiny, reference, media, family):
    model, slow = tiny(family), reference(family)
    view = ImageOps.mirror if family == "llava" else silence_the_start
    plan = Plan.contrastive(Branch(), Branch(View(view)), alpha=3, plausibility=0)

    def scores(medium, question, tokens):
        real, weak = (slow.inputs(shown, question) for shown in (medium, view(medium.copy())))
        return 4 * slow.logits(real, tokens) - 3 * slow.logits(weak, tokens)

    assert_equals_slow(model, slow, media, plan, scores)


def test_a_direction_against_absent_media(tiny, reference, media):
    model, slow = tiny("llava"), reference("llava")
    plan = Plan((Branch.steered(Steering(Contrast(weak=ABSENT), (0.4,) * model.depth)),))

    def scores(medium, question, tokens):
        real = slow.inputs(medium, question)
        vector = slow.states(real)[0] - slow.states(slow.inputs(None, question))[0]
        return slow.steered_logits(real, tokens, vector, [0.4] * model.depth, "all", False)

    assert_equals_slow(model, slow, media, plan, scores)


def test_forced_tokens_count_as_generated(tiny, media):
    model, photo = tiny("llava"), (media["image"][0],)
    plan = plan_of(model, "steer", lambda_=0.3, positions="generated")
    (whole,) = respond(
        model, [Request(photo, "Why?", plan, Decoding(max_new_tokens=6), output_hidden_states=True)]
    )
    forced = Request(
        photo, "Why?", plan, Decoding(max_new_tokens=3), 0, True, forced_tokens=whole.tokens[:3]
    )
    (rest,) = respond(model, [forced])
    assert rest.tokens == whole.tokens[3:]
    torch.testing.assert_close(rest.hidden_states, whole.hidden_states[3:], atol=2e-3, rtol=1e-3)


def test_equal_pieces_of_a_users_share_their_tokens(tiny, media):
    model, sizes = tiny("llava"), []
    plans = [Plan((Branch.steered(Steering(None, (0.1,) * 6, "all", Shrink())),)) for _ in "ab"]
    requests = [
        Request((media["image"][0],), "Why?", plan, Decoding(max_new_tokens=3)) for plan in plans
    ]
    with model.blocks[0].register_forward_pre_hook(lambda _, a: sizes.append(a[0].shape[1])):
        tokens_of(model, requests[:1])
        alone = sum(sizes)
        tokens_of(model, requests)
    assert sum(sizes) == 2 * alone


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: View("blurred"), "no view 'blurred'"),
        (lambda: Branch("blank"), "takes a View"),
        (lambda: Plan((Branch(), Branch(ABSENT))), "as many weights"),
        (lambda: Plan(weights=(2.0,), combiner=EarlyExit()), "not both"),
        (lambda: Steering(None, (1.0,)), "needs a direction"),
        (lambda: Steering(Contrast(), (1.0,), "prompt"), "neither all nor generated"),
        (lambda: Steering(Contrast(), (1.0,), site=AttentionHeads()), "read at block_output"),
        (
            lambda: Steering(Vector(torch.ones(1, 2), {"site": "attention_heads"}), (1.0,)),
            "read at attention_heads means nothing at block_output",
        ),
    ],
)
def test_a_plan_that_would_mislead_cannot_be_made(make, message):
    with pytest.raises(SteerexpError, match=message):
        make()
