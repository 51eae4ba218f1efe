"""DoLa, DeCo, PAI, VISTA, VTI and Nullu, against slow versions of their specifications."""

import json
import math
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from torch.nn import functional
from transformers import RepetitionPenaltyLogitsProcessor

import steerexp
from steerexp.data.labelled import assemble
from steerexp.data.vocabularies import Vocabulary
from steerexp.directions.calibration import open_caption_calibrator
from steerexp.directions.captions import caption_pairs
from steerexp.directions.corpus import Calibration, Example
from steerexp.engine.engine import Engine
from steerexp.steering.deco import DeCo
from steerexp.steering.dola import DoLa
from steerexp.steering.nullu import Nullu
from steerexp.steering.pai import PAI
from steerexp.steering.schedules import Schedule
from steerexp.steering.vectors import Vector
from steerexp.steering.vista import Vista
from steerexp.steering.vti import VTI
from tests.engine.helpers import some_vector
from tests.engine.slow import assert_equals_slow, with_raised_attention

pytestmark = pytest.mark.usefixtures("_without_gradients")
each_family = pytest.mark.parametrize("family", ["llava", "qwen2_audio", "whisper"])
with_gemma = pytest.mark.parametrize(
    "family", ["llava", "qwen2_audio", "whisper", "gemma3", "gemma"]
)
CAPTIONS = [
    ("The dog sleeps.", "A cat sits in the car."),
    ("A bird.", "A train or a bell."),
    ("The music.", "The rain."),
    ("A person, a chair.", "A person."),
]


@pytest.fixture
def _without_gradients():
    with torch.no_grad():
        yield


def head(slow, state):
    if "gemma" not in slow.family:
        return slow.net.get_output_embeddings()(state)
    logits = slow.net.get_output_embeddings()(final_norm(slow, state))
    cap = slow.net.config.text_config.final_logit_softcapping
    return cap * (logits / cap).tanh() if cap else logits


def final_norm(slow, state):
    decoder = slow.net.get_decoder()
    return (decoder.layer_norm if slow.family == "whisper" else decoder.norm)(state)


def u(x):
    return x / x.norm(dim=-1, keepdim=True)


def cut(slow, logits, tokens):
    """The tokens that are under a tenth as likely as the likeliest that the model may write."""
    allowed = slow.suppress(logits.clone(), tokens)
    return allowed < allowed.max() + math.log(0.1)


def with_mlps(slow, change):
    hooks = ExitStack()
    for layer, block in enumerate(slow.blocks):
        mlp = block.fc2 if slow.family == "whisper" else block.mlp
        if "gemma" in slow.family:
            mlp = block.post_feedforward_layernorm
        hooks.enter_context(mlp.register_forward_hook(lambda _, a, m, n=layer: change(n, m)))
    return hooks


@with_gemma
@pytest.mark.parametrize(("exits", "layers"), [("early", [-1]), ("0..4", range(5))])
def test_dola(tiny, reference, media, family, exits, layers):
    model, slow = tiny(family), reference(family)

    def scores(medium, question, tokens):
        inputs = slow.inputs(medium, question)
        ids = slow.continued(inputs, tokens)[slow.ids_name]
        embedding = slow.net.get_decoder().get_input_embeddings()(ids[0, -1])
        states = [*slow.states(inputs, tokens)[-1], embedding]
        p = slow.logits(inputs, tokens).double().softmax(0)

        def divergence(q):
            m = (p + q) / 2
            return sum(functional.kl_div(x.log(), m, reduction="sum") for x in (p, q))

        q = max((head(slow, states[n]).double().softmax(0) for n in layers), key=divergence)
        return RepetitionPenaltyLogitsProcessor(1.2)(ids, (p.log() - q.log())[None])[0]

    plan = DoLa(exits=exits).plan(Schedule(), model.depth, None)
    assert_equals_slow(
        model, slow, media, plan, scores,
        lambda medium, question, t: cut(slow, slow.logits(slow.inputs(medium, question), t), t),
    )  # fmt: skip


def test_default_layers_are_the_authors_at_32_blocks():
    def read(method):
        return list(method.plan(Schedule(), 32, None).combiner.layers(32))

    assert read(DoLa()) == list(range(-1, 14, 2))
    assert read(DoLa(exits="late")) == list(range(15, 30, 2))
    assert read(DeCo()) == list(range(19, 28))
    assert read(Vista()) == list(range(25, 31))
    for method, first in (PAI(), 2), (Nullu(rank=1), 16):
        (steering,) = method.plan(Schedule(), 32, Vector(torch.ones(32, 2))).steering
        assert np.flatnonzero(steering.strengths).tolist() == list(range(first, 32))


@each_family
def test_deco(tiny, reference, media, family):
    model, slow = tiny(family), reference(family)

    def scores(medium, question, tokens):
        inputs = slow.inputs(medium, question)
        z, candidates = slow.logits(inputs, tokens), []
        for token in z.argsort(descending=True)[:20].tolist():
            if z.softmax(0)[candidates].sum() < 0.2:
                candidates.append(token)
        exits = [head(slow, final_norm(slow, h)) for h in slow.states(inputs, tokens)[-1, 1:4]]
        best = max(exits, key=lambda early: early.softmax(0)[candidates].max())
        result = z - 1e4
        result[candidates] = (z + 60 * best.softmax(0)[candidates].max() * best)[candidates]
        return result

    plan = DeCo(alpha=60, mass=0.2, exits="1..3").plan(Schedule(), model.depth, None)
    assert_equals_slow(model, slow, media, plan, scores)


@each_family
def test_pai(tiny, reference, media, family):
    model, slow = tiny(family), reference(family)

    def raised(medium, question, tokens):
        inputs, strengths = slow.inputs(medium, question), [0, 0, *[0.5] * (model.depth - 2)]
        return with_raised_attention(model, slow, inputs, tokens, strengths, "generated")

    def scores(medium, question, tokens):
        log_q = slow.logits(slow.inputs(None, question), tokens).log_softmax(0)
        return 2 * raised(medium, question, tokens).log_softmax(0) - log_q

    plan = PAI(gamma=2).plan(Schedule(lambda_=0.5), model.depth, None)
    assert_equals_slow(model, slow, media, plan, scores, lambda *a: cut(slow, raised(*a), a[-1]))


@with_gemma
def test_vista(tiny, reference, media, family):
    model, slow = tiny(family), reference(family)

    def scores(medium, question, tokens):
        real = slow.inputs(medium, question)
        v = slow.states(real)[0] - slow.states(slow.inputs(None, question))[0]

        def change(layer, m):
            opposed = (-torch.cosine_similarity(m, v[layer], dim=-1)).clamp_min(0)[..., None]
            return m.norm(dim=-1, keepdim=True) * u(u(m) + 0.3 * (1 + opposed) * u(v[layer]))

        with with_mlps(slow, change):
            early = head(slow, slow.states(real, tokens)[-1, -4:-1]).mean(0)
            return 0.7 * slow.logits(real, tokens) + 0.3 * early

    plan = Vista(window=3).plan(Schedule(lambda_=0.3), model.depth, None)
    assert_equals_slow(model, slow, media, plan, scores)


def learnt(method, model, slow, media, folder):
    """The method's vector, and each caption's slow states: [tokens, layers, width]."""
    sides = [
        [
            Example(media=(medium.source,), prompt="Why?", answer=pair[side])
            for medium, pair in zip(media[model.modality], CAPTIONS, strict=True)
        ]
        for side in (0, 1)
    ]
    settings = Calibration(positive=tuple(sides[0]), negative=tuple(sides[1]))
    calibrator = open_caption_calibrator(Engine(model), settings, folder, frozenset(), method)

    def states(request):
        found, inputs = [], slow.inputs(model.read(request.media[0]), request.prompt)
        slow.logits(inputs, request.forced_tokens, lambda layer, states: found.append(states))
        return torch.stack([*found[:-1], final_norm(slow, found[-1])], dim=1)

    return calibrator.vector(), [list(map(states, pair)) for pair in calibrator.corpus._pairs]


@each_family
def test_vti(tiny, reference, media, other_media, family, tmp_path):
    from sklearn.decomposition import PCA

    model, slow = tiny(family), reference(family)
    vector, pairs = learnt(VTI(), model, slow, other_media, tmp_path)
    rows = np.stack([(good[-1] - bad[-1]).flatten().numpy() for good, bad in pairs])
    analysis = PCA(1).fit(rows)
    sign = np.sign(max(analysis.transform(rows)[:, 0], key=abs))
    d = torch.tensor(analysis.mean_ + sign * analysis.components_[0]).view(model.depth, -1)
    torch.testing.assert_close(vector.direction, d, atol=2e-3, rtol=1e-3)

    def scores(medium, question, tokens):
        def change(layer, m):
            return m.norm(dim=-1, keepdim=True) * u(u(m) + 0.1 * 6 * u(d[layer]))

        with with_mlps(slow, change):
            return slow.logits(slow.inputs(medium, question), tokens)

    plan = VTI().plan(Schedule(lambda_=6), model.depth, vector)
    assert_equals_slow(model, slow, media, plan, scores)


@each_family
def test_nullu(tiny, reference, media, other_media, family, tmp_path):
    model, slow, method = tiny(family), reference(family), Nullu(rank=3)
    vector, pairs = learnt(method, model, slow, other_media, tmp_path)
    rows = torch.stack([good.mean(0) - bad.mean(0) for good, bad in pairs], dim=1).double()
    axes = torch.linalg.eigh(rows.mT @ rows).eigenvectors[..., -3:].float()  # [layers, width, 3]

    def scores(medium, question, tokens):
        def change(layer, m):
            return m - m @ axes[layer] @ axes[layer].T if layer >= model.depth // 2 else m

        with with_mlps(slow, change):
            return slow.logits(slow.inputs(medium, question), tokens)

    plan = method.plan(Schedule(lambda_=1), model.depth, vector)
    assert_equals_slow(model, slow, media, plan, scores)


def test_a_hallucinated_caption_names_what_often_goes_with_the_truth(media):
    labels = ["fork", "table"], ["fork", "knife", "table"], ["knife", "table"], ["elephant"]
    entries = [(str(m), m, names) for m, names in zip(media["image"], labels, strict=True)]
    (_, faithful, hallucinated), *_ = caption_pairs(assemble(entries, Vocabulary({})))
    assert faithful in {
        "The image shows a fork and a table.",
        "The image shows a table and a fork.",
    }
    assert hallucinated == faithful.rpartition(" and ")[0] + " and a knife."


@pytest.mark.parametrize("method", ["vti", "nullu"])
def test_from_labels_through_the_command_line_and_python(
    cli, tiny, tiny_run, wordy, media, tmp_path, method
):
    data = f"method={method}", f"calibration.path={wordy['image']}"
    assert "4 pairs of captions" in cli(*tiny_run, *data, "task=calibrate", "output_dir=v").out
    cli(*tiny_run, data[0], "method.vector=v/vector.safetensors", "control=true", "output_dir=run")
    row = json.loads((tmp_path / "run/predictions.jsonl").read_text().splitlines()[0])
    model = steerexp.load("llava", path=tiny("llava").spec.path, dtype="float32")
    options = {"max_new_tokens": 4, "method": method}
    vector = tmp_path / "v/vector.safetensors"
    assert model.ask(row["media"], row["prompt"], vector=vector, **options) == row["response"]
    with pytest.raises(steerexp.SteerexpError, match=r"needs \[6, 128\]"):
        model.ask(row["media"], "Why?", "nullu", vector=some_vector(tiny("llava")))
