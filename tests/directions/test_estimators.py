"""Contrastive pairs and users' estimators, against states from plain hooks."""

import csv
import json
from dataclasses import dataclass

import pytest
import torch
from PIL import Image

import steerexp
from steerexp.directions.estimators import Estimator, MeanDifference
from steerexp.engine.engine import Engine
from steerexp.models.base import Model
from steerexp.steering.sites import AttentionScores, MlpOutput
from tests.reference import Reference

CLOSE = {"atol": 2e-3, "rtol": 1e-3}


@dataclass(frozen=True)
class PrincipalComponent(Estimator):
    rank: int = 0

    def direction(self, examples):
        gaps = torch.stack([a.mean(0) - b.mean(0) for a, b in examples if len(a) and len(b)], 1)
        axes = torch.linalg.svd(gaps, full_matrices=False).Vh[:, self.rank]
        return axes * (axes * gaps.mean(1)).sum(1, keepdim=True).sign()


@pytest.fixture
def load(checkpoint):
    return lambda family: steerexp.load(
        family, path=str(checkpoint(family)), dtype="float32", batch_size=2
    )


@pytest.fixture
def pairs(other_media):
    files = [medium.source for medium in other_media["image"]]
    return {
        "positive": [(file, "Is there a dog?", "No dog") for file in files],
        "negative": [(file, "Is there a dog?", "Yes") for file in files],
    }


def last_state(slow, medium, prompt, tokens=()):
    return slow.states(slow.inputs(medium, prompt), tokens)[-1]


# Whether the family's prompt leaves the space before an answer to the model.
@pytest.mark.parametrize(("family", "space"), [("llava", " "), ("qwen2_audio", "")])
def test_pairs_give_the_difference_of_their_last_states(load, tiny, other_media, family, space):
    model = tiny(family)
    slow, (first, second, *_) = Reference(family, model), other_media[model.modality]
    positive = [(first, "A dog?", "No dog"), (second, "A cat?", ""), (None, "A train?", "Yes")]
    negative = [(first, "A dog?", "Yes"), (None, "Rain or wind?", "")]

    def mean(examples):
        states = []
        for medium, prompt, answer in examples:
            ids = model.tokenizer.encode(answer and space + answer, add_special_tokens=False)
            states.append(last_state(slow, medium and model.read(medium), prompt, ids))
        return torch.stack(states).mean(0)

    vector = load(family).calibrate(
        positive=[(first.source, "A dog?", "No dog"), (str(second), "A cat?"), positive[2]],
        negative=[{"media": first.source, "prompt": "A dog?", "answer": "Yes"}, "Rain or wind?"],
    )
    torch.testing.assert_close(vector.direction, mean(positive) - mean(negative), **CLOSE)
    assert vector.metadata["basis"] == "3 positive and 2 negative examples"


def test_clips_alone_are_examples_for_whisper(load, tiny, other_media):
    model, clips = tiny("whisper"), other_media["audio"][:2]
    slow = Reference("whisper", model)
    first, second = (last_state(slow, model.read(clip), "") for clip in clips)
    in_memory = model.read(clips[1]), 16000
    vector = load("whisper").calibrate(positive=[str(clips[0])], negative=[in_memory])
    torch.testing.assert_close(vector.direction, first - second, **CLOSE)


def test_pairs_are_read_at_the_site_that_is_asked_for(load, tiny, other_media):
    slow, photo, seen = Reference("llava", tiny("llava")), other_media["image"][0], []
    for block in slow.blocks:
        block.mlp.register_forward_hook(lambda _, args, output: seen.append(output[0, -1]))
    for prompt in ("A dog?", "A cat?"):
        slow.logits(slow.inputs(photo.image(), prompt))
    dog, cat = torch.stack(seen).chunk(2)
    image = Image.open(photo.source)
    vector = load("llava").calibrate(
        positive=[(image, "A dog?")], negative=[(image, "A cat?")], site=MlpOutput()
    )
    torch.testing.assert_close(vector.direction, dog - cat, **CLOSE)
    assert vector.site == "mlp_output"


def test_principal_components_are_a_few_lines_of_a_users(load, tiny, other_media):
    slow, photos = Reference("llava", tiny("llava")), other_media["image"]
    gaps = torch.stack(
        [
            last_state(slow, photo.image(), "A dog?") - last_state(slow, photo.image(), "Why?")
            for photo in photos
        ]
    )
    largest = torch.linalg.eigh(torch.einsum("nlv,nlw->lvw", gaps, gaps)).eigenvectors[..., -1]
    vector = load("llava").calibrate(
        positive=[(photo.source, "A dog?") for photo in photos],
        negative=[(photo.source, "Why?") for photo in photos],
        estimator=PrincipalComponent(),
    )
    cosines = torch.cosine_similarity(vector.direction, largest)
    torch.testing.assert_close(cosines.abs(), torch.ones(6), **CLOSE)


def test_a_stored_direction_serves_only_the_same_code_and_settings(load, pairs, monkeypatch):
    def written(body):
        source = f"class Mine(MeanDifference):\n def direction(self, x): return {body}"
        exec(source, names := {"MeanDifference": MeanDifference, "__name__": "notebook"})
        return names["Mine"]

    model, plain = load("llava"), "super().direction(x)"
    first = model.calibrate(**pairs, estimator=written(plain))
    doubled = model.calibrate(**pairs, estimator=written(f"2 * {plain}"))
    torch.testing.assert_close(doubled.direction, 2 * first.direction)
    ranks = {model.calibrate(**pairs, estimator=PrincipalComponent(rank)) for rank in (0, 1)}
    assert len(ranks) == 2
    monkeypatch.delattr(Engine, "generate")
    assert model.calibrate(**pairs, estimator=written(plain)) == first


@pytest.mark.parametrize("labelling", ["sentence", "mention"])
def test_a_users_estimator_gets_the_states_behind_the_sums(load, wordy, labelling):
    class Mine(MeanDifference):
        pass

    model, data = load("llava"), {"path": wordy["image"], "max_new_tokens": 24}
    ours, users = (model.calibrate(**data, estimator=e) for e in (labelling, Mine(labelling)))
    torch.testing.assert_close(users.direction, ours.direction, **CLOSE)
    assert users.metadata["basis"] == ours.metadata["basis"]


class Flat(Estimator):
    def direction(self, examples):
        return next(examples).positive[0, :1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"negative": []}, "need both positive and negative"),
        ({"positive": ["Hi there"], "negative": ["Hi there"]}, "are the same"),
        ({"positive": ["dgo.jpg"]}, "missing"),
        ({"positive": [(None, "Why?", "<image>")]}, "control token"),
        ({"embedded": True}, "or on labelled media"),
        ({"estimator": "mentoin"}, "choose sentence, mention"),
        ({"site": AttentionScores()}, "cannot be read"),
        ({"estimator": Flat}, r"Flat must .* gave the shape \[1, 32\]"),
    ],
)
def test_bad_calibrations_are_named(load, pairs, changes, message):
    with pytest.raises(steerexp.SteerexpError, match=message):
        load("llava").calibrate(**pairs | changes)


@pytest.fixture
def command(tiny_run, pairs, media, tmp_path):
    """A run with the pairs as tables, and one more pair about a tested image."""
    for side, examples in pairs.items():
        with (tmp_path / f"{side}.csv").open("w", newline="") as file:
            rows = [("Image", "Prompt", "Answer"), *examples, (media["image"][0], "Why?", side)]
            csv.writer(file).writerows(rows)
    tables = [f"calibration.{side}={side}.csv" for side in pairs]
    return [*tiny_run, *tables, "method=steer", "output_dir=out"]


def test_a_sweep_over_tables_and_estimators_answers_as_python_does(
    cli, command, load, pairs, questions, tmp_path
):
    target = f"{__name__}.PrincipalComponent"
    swept = f"calibration.estimator=sentence,{target},{{_target_:{target},rank:1}}"
    cli("-m", *command, swept, "schedule.lambda=3", "hydra.sweeper.ray=false")
    found = {
        tuple(json.loads(line)["response"] for line in file.read_text().splitlines())
        for file in tmp_path.glob("out/points/*/predictions.jsonl")
    }
    model, expected = load("llava"), set()
    for estimator in ("sentence", PrincipalComponent, PrincipalComponent(rank=1)):
        model.calibrate(**pairs, estimator=estimator, cache_dir=tmp_path / "apart")
        test = {"path": questions["image"], "max_new_tokens": 4, "lambda_": 3}
        expected.add(tuple(a.text for a in model.evaluate("custom", "steer", **test).answers))
    assert found == expected
    assert len(found) == 3


def test_tune_takes_a_users_estimator_among_others(cli, command, tmp_path):
    rivals = f"tune.estimators=[mention,{{_target_:{__name__}.PrincipalComponent,rank:1}}]"
    cli(*command, "task=tune", rivals, "tune.pushes=[1]", "tune.layers=[all]")
    with (tmp_path / "out/search.csv").open() as file:
        assert len({row["schedule.lambda"] for row in csv.DictReader(file)}) == 2


def test_tune_searches_with_the_users_estimator(cli, command, tmp_path):
    target = f"{__name__}.PrincipalComponent"
    cli(*command, "task=tune", f"calibration.estimator={target}", "tune.pushes=[1]")
    with (tmp_path / "out/search.csv").open() as file:
        assert {row["calibration.estimator"] for row in csv.DictReader(file)} == {target}


@pytest.mark.parametrize("method", ["none", "vcd", "aad"])
def test_a_control_needs_a_direction(cli, command, monkeypatch, method):
    monkeypatch.delattr(Model, "load_net")
    with pytest.raises(SystemExit, match=f"method={method} has no direction"):
        cli(*command, f"method={method}", "control=true")


def test_a_method_at_strength_zero_still_has_a_control(load, questions):
    test = {"path": questions["image"], "max_new_tokens": 2, "control": True}
    found = load("llava").evaluate("custom", "avs", lambda_=0, **test)
    assert found.control.answers == found.baseline.answers
