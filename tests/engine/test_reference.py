"""The engine against the slow, obvious reference, token for token."""

import json
from dataclasses import replace

import pytest
import torch
from transformers import (
    LogitsProcessorList,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from steerexp.engine.jobs import Decoding, Request
from steerexp.media import Medium
from steerexp.steering.plans import Plan
from tests.conftest import open_model
from tests.engine.helpers import (
    FAMILIES,
    IMAGE_FAMILIES,
    METHODS,
    QUESTIONS,
    plan_of,
    respond,
    some_vector,
    tokens_of,
)
from tests.reference import Reference

STEERING = ["vs", "avs", "steer", "asd"]
CASES = [
    (family, method, positions)
    for family in FAMILIES
    for method in METHODS
    for positions in (["all", "generated"] if method in STEERING else ["all"])
    if method != "vcd" or family in IMAGE_FAMILIES
]


def questions_on(model, media):
    """Four media, the first with three questions, all of unequal length."""
    first, *others = media[model.modality]
    return [*((first, text) for text in QUESTIONS), *zip(others, QUESTIONS, strict=True)]


@pytest.mark.parametrize(("family", "method", "positions"), CASES)
def test_tokens_equal_the_reference(tiny, reference, media, family, method, positions):
    model, decoding = tiny(family), Decoding(max_new_tokens=5)
    lam = 0.3
    if method in ("vs", "avs"):
        lam = 5.0 if family == "gemma" else 0.7  # whose random tower moves its states very little
    plan = plan_of(model, method, lambda_=lam, positions=positions)
    requests = [
        Request((medium,), text, plan, decoding) for medium, text in questions_on(model, media)
    ]
    plain = [Request(request.media, request.prompt, Plan(), decoding) for request in requests]
    found = tokens_of(model, requests + plain)

    vector = some_vector(model).direction
    expected = [
        reference(family).answer(
            model.read(request.media[0]), request.prompt, method, 5,
            lam=lam, positions=positions, vector=vector, noise_seed=request.question_seed,
        )
        for request in requests
    ]  # fmt: skip
    assert found[: len(requests)] == expected
    assert method == "none" or expected != found[len(requests) :], "the case exercises nothing"


@pytest.mark.parametrize(
    ("family", "method"),
    [("llava", "asd"), ("llava", "vcd"), ("gemma", "vdd"), ("whisper", "aad"), ("whisper", "vdd")],
)
def test_sampled_contrastive_decoding_equals_the_reference(tiny, reference, media, family, method):
    """transformers' warpers shape the reference's contrast, and the same noise draws from it."""
    model, vector = tiny(family), some_vector(tiny(family))
    decoding = Decoding(max_new_tokens=5, temperature=1.5, top_k=30, top_p=0.9)
    warpers = [TemperatureLogitsWarper(1.5), TopKLogitsWarper(30), TopPLogitsWarper(0.9)]
    plan = plan_of(model, method)
    requests = [
        Request((m,), text, plan, decoding, seed=3) for m, text in questions_on(model, media)[2:]
    ]

    def expected(request):
        generator = torch.Generator().manual_seed(request.question_seed)

        def draw(scores):
            chances = LogitsProcessorList(warpers)(None, scores[None])[0].softmax(0)
            waits = -torch.rand(len(chances), generator=generator).log()  # an exponential race
            return (waits / chances).argmin()

        return reference(family).answer(
            model.read(request.media[0]), request.prompt, method, 5,
            vector=vector.direction, noise_seed=request.question_seed, choose=draw,
        )  # fmt: skip

    found = tokens_of(model, requests)
    assert found == list(map(expected, requests))
    greedy = [replace(request, decoding=Decoding(max_new_tokens=5)) for request in requests]
    assert found != tokens_of(model, greedy), "the case exercises nothing"


@pytest.mark.parametrize("family", FAMILIES)
def test_none_equals_generate(tiny, reference, media, family):
    """Thirty tokens also take Gemma's answer itself past the sliding window."""
    model, asked = tiny(family), questions_on(tiny(family), media)
    requests = [
        Request((medium,), text, Plan(), Decoding(max_new_tokens=30)) for medium, text in asked
    ]
    expected = [reference(family).generate(model.read(medium), text, 30) for medium, text in asked]
    assert tokens_of(model, requests) == expected
    assert len(set(expected)) > 1


@pytest.mark.parametrize("family", FAMILIES)
def test_traced_states_are_the_outputs_of_the_blocks(tiny, reference, media, family):
    model, asked = tiny(family), questions_on(tiny(family), media)
    requests = [
        Request((m,), text, Plan(), Decoding(max_new_tokens=4), output_hidden_states=True)
        for m, text in asked
    ]
    for request, response in zip(requests, respond(model, requests), strict=True):
        inputs = reference(family).inputs(model.read(request.media[0]), request.prompt)
        expected = reference(family).states(inputs, response.tokens)
        torch.testing.assert_close(response.hidden_states, expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_margin_is_the_log_odds_of_yes_against_no(tiny, reference, media, family):
    model = tiny(family)
    requests = [
        Request((m,), "Why?", Plan(), Decoding(max_new_tokens=1)) for m in media[model.modality]
    ]
    margins = [response.margin for response in respond(model, requests)]
    words = [model.text([token]).strip() for token in range(len(model.tokenizer))]
    for request, margin in zip(requests, margins, strict=True):
        inputs = reference(family).inputs(model.read(request.media[0]), request.prompt)
        chances = reference(family).logits(inputs).softmax(0)
        yes, no = (
            sum(chances[n] for n, word in enumerate(words) if word in (answer, answer.title()))
            for answer in ("yes", "no")
        )
        assert margin == pytest.approx(float((yes / no).log()), abs=2e-3)
    assert len({round(margin, 3) for margin in margins}) == 4, "media must change the logits"


@pytest.mark.real_model
def test_real_smolvlm_equals_the_reference(data):
    model = open_model("smolvlm")
    slow = Reference("smolvlm", model)
    photo = Medium("image", data / "coco/val2017/000000000139.jpg")
    vector, ask = some_vector(model, scale=2.0), "Please describe the image in detail."
    decoding = Decoding(max_new_tokens=6)
    generated = slow.generate(photo.image(), ask, 6)
    encode, seen = slow.net.model.get_image_features, {}

    def encode_once(pixels, *args, **kwargs):  # spares the test a minute; the tower is stateless
        key = pixels.numpy().tobytes()
        return seen.get(key) or seen.setdefault(key, encode(pixels, *args, **kwargs))

    slow.net.model.get_image_features = encode_once
    cases = [(method, positions) for family, method, positions in CASES if family == "smolvlm"]
    requests = [
        Request((photo,), ask, plan_of(model, method, vector, lambda_=0.25, positions=at), decoding)
        for method, at in cases
    ]
    expected = [
        slow.answer(
            photo.image(), ask, method, 6,
            lam=0.25, positions=at, vector=vector.direction, noise_seed=requests[0].question_seed,
        )
        for method, at in cases
    ]  # fmt: skip
    assert tokens_of(model, requests) == expected
    assert expected[0] == generated
    assert len(set(expected)) > 3


@pytest.mark.real_model
def test_real_whisper_equals_the_reference(data):
    model = open_model("whisper")
    slow = Reference("whisper", model)
    clips = [Medium("audio", file) for file in sorted(data.glob("audio/speech/*.flac"))[:3]]
    vector, decoding = some_vector(model), Decoding(max_new_tokens=6)
    cases = [(method, positions) for family, method, positions in CASES if family == "whisper"]
    requests = [
        Request(
            (clips[n % 3],), "", plan_of(model, method, vector, lambda_=0.4, positions=at), decoding
        )
        for n, (method, at) in enumerate(cases)
    ]
    expected = [
        slow.answer(
            model.read(request.media[0]),
            "",
            method,
            6,
            lam=0.4,
            positions=at,
            vector=vector.direction,
        )
        for request, (method, at) in zip(requests, cases, strict=True)
    ]
    assert tokens_of(model, requests) == expected
    whole = [Request((clip,), "", Plan(), Decoding(max_new_tokens=60)) for clip in clips]
    assert tokens_of(model, whole) == [slow.generate(model.read(clip), "", 60) for clip in clips]


@pytest.mark.real_model
def test_real_whisper_detects_each_clips_language_as_transformers_does(data):
    model = open_model("whisper")
    net = Reference("whisper", model).net
    rows = map(json.loads, (data / "other_languages/metadata.jsonl").read_text().splitlines())
    files = {row["language"]: data / "other_languages" / row["file_name"] for row in rows}
    clips, decoding = [Medium("audio", file) for file in files.values()], Decoding(max_new_tokens=8)
    plans = Plan(), plan_of(model, "vs", lambda_=1e-6), plan_of(model, "aad", alpha=1e-6)
    found = tokens_of(
        model, [Request((clip,), "", plan, decoding) for plan in plans for clip in clips]
    )
    expected = [
        net.generate(**model.preprocess([model.read(clip)]).tensors, max_new_tokens=8)[0].tolist()
        for clip in clips
    ]
    assert list(map(list, found)) == 3 * expected
    english = open_model("whisper", language="english")
    assert tokens_of(english, [Request((clips[0],), "", Plan(), decoding)])[0] != found[0]
    assert english.digest != model.digest
