"""The fitting loop, on tiny models and an objective whose answer is known."""

import json
import shutil
from dataclasses import dataclass

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image
from transformers import WhisperForConditionalGeneration

import steerexp
from steerexp.engine.encoder_cache import MediaInput
from steerexp.engine.jobs import Decoding
from steerexp.fitting import Exercise, Lesson, Objective, fit
from steerexp.fitting.encodings import Encodings
from steerexp.fitting.packing import PackedLessons
from steerexp.fitting.trainer import Trainer
from steerexp.models.attach import attach
from tests.engine.helpers import FAMILIES, QUESTIONS, plan_of, some_vector

TOKEN = 40


@dataclass(frozen=True)
class SayToken(Objective):
    """Its cost may be made one that no vector can lower."""

    rate = 0.1
    is_hopeless: bool = False

    def exercises(self, setup, medium, random):
        yield Exercise(medium, random.choice(QUESTIONS), Decoding(max_new_tokens=2, temperature=1))

    def lessons(self, setup, exercise, prompt_ids, response, random):
        yield Lesson([*prompt_ids, *response], 1 + len(response), lambda p, _: -p[:, TOKEN].sum())

    def cost(self, setup, exercise, response, unsteered):
        return float(self.is_hopeless or response.tokens[:1] != (TOKEN,))


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """By modality, a folder of 32 media with labels; the clips are in speech/ and sounds/."""
    folders, random = {}, np.random.default_rng(0)
    for modality in "image", "audio":
        folder = folders[modality] = tmp_path_factory.mktemp(modality)
        labels = {}
        for n in range(32):
            name = f"{n}.png" if modality == "image" else f"{['speech', 'sounds'][n % 2]}/{n}.wav"
            (folder / name).parent.mkdir(exist_ok=True)
            if modality == "image":
                Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8)).save(folder / name)
            else:
                soundfile.write(folder / name, random.normal(0, 0.1, 4000), 16000)
            labels[name] = [["dog"], ["cat", "train"]][n % 2]
        (folder / "labels.json").write_text(json.dumps(labels))
    return folders


def load(checkpoint, family, cache_dir=None):
    path = str(checkpoint(family))
    return steerexp.load(family, path=path, dtype="float32", device="cpu", cache_dir=cache_dir)


@pytest.mark.parametrize("family", FAMILIES)
def test_packed_lessons_and_their_gradient_equal_plain_passes(tiny, reference, media, family):
    model, slow = tiny(family), reference(family)
    decoded, plan = model.read(media[model.modality][0]), plan_of(model, "steer", lambda_=0.2)
    source = MediaInput(model, model.preprocess([decoded]))
    asked = [(QUESTIONS[0], [30, 31, 32]), (QUESTIONS[0], [30, 35]), (QUESTIONS[1], [])]
    lessons = [
        Lesson([*source.tokenize_prompt(question, source).tolist(), *tokens], 1 + len(tokens), None)
        for question, tokens in asked
    ]
    direction = some_vector(model).direction.requires_grad_()

    def plain(question, tokens):
        inputs = slow.continued(slow.inputs(decoded, question), tokens)
        return slow.net(**inputs).logits[0, -1 - len(tokens) :].log_softmax(1)

    with attach(model.net, plan, direction), attach(slow.net, plan, direction):
        found = torch.cat(PackedLessons(source, lessons).log_probabilities())
        expected = torch.cat([plain(*example) for example in asked])
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=1e-3)
    ours, theirs = (torch.autograd.grad(x[:, TOKEN].sum(), direction)[0] for x in (found, expected))
    assert (ours - theirs).norm() < 1e-2 * theirs.norm()


def test_it_learns_what_the_objective_asks_and_leaves_block_0_alone(checkpoint, labelled, media):
    model = load(checkpoint, "llava")
    vector = model.fit(root=labelled["image"], objectives=[SayToken()], epochs=3)
    assert not vector.direction[0].any()
    assert vector.direction[1:].any(1).all()
    said = [model.ask(m.source, "Why?", "fitted", max_new_tokens=1) for m in media["image"]]
    assert said == [model._model.text([TOKEN]).strip()] * 4
    plain = model.ask(media["image"][0].source, "Why?", max_new_tokens=1)
    at_zero = model.ask(media["image"][0].source, "Why?", "fitted", lambda_=0, max_new_tokens=1)
    assert at_zero == plain != said[0]


def test_it_says_not_to_steer_when_nothing_helps(checkpoint, labelled, capsys):
    objectives = [SayToken(is_hopeless=True)]
    vector = load(checkpoint, "llava").fit(root=labelled["image"], objectives=objectives, epochs=1)
    assert not vector.direction.any()
    assert "Do not steer" in capsys.readouterr().err


def test_it_says_so_when_the_objectives_have_nothing_to_teach(checkpoint, labelled, tmp_path):
    folder = shutil.copytree(labelled["image"], tmp_path / "dogs")
    (folder / "labels.json").write_text(json.dumps({f"{n}.png": ["dog"] for n in range(32)}))
    with pytest.raises(steerexp.SteerexpError, match="some of them have and others lack"):
        load(checkpoint, "llava").fit(root=folder, objectives=["presence"])


def test_an_unclear_gain_is_kept_on_request_without_fitting_again(
    checkpoint, labelled, monkeypatch
):
    monkeypatch.setattr(fit, "MIN_CHANGED", 99)
    model, settings = load(checkpoint, "llava"), {"objectives": [SayToken()], "epochs": 2}
    refused = model.fit(root=labelled["image"], **settings)
    assert not refused.direction.any()
    assert "fit.keep_unclear=true" in refused.metadata["advice"]
    monkeypatch.delattr(fit.Fit, "_train")
    kept = model.fit(root=labelled["image"], keep_unclear=True, **settings)
    assert kept.direction.any()
    assert "not clear" in kept.metadata["advice"]


def test_it_resumes_to_the_same_vector_and_encodes_nothing_twice(
    checkpoint, labelled, tmp_path, monkeypatch
):
    monkeypatch.setattr(fit, "ROUND", 8)
    settings = {"root": labelled["image"], "objectives": [SayToken()], "epochs": 2}
    whole = load(checkpoint, "llava", tmp_path / "a").fit(**settings)
    model, step, steps, encoded = load(checkpoint, "llava", tmp_path / "b"), Trainer.step, [], []

    def killed_at_the_eighth(*args):
        steps.append(None)
        if len(steps) == 8:
            raise KeyboardInterrupt
        return step(*args)

    encode = model._model.encode
    monkeypatch.setattr(Trainer, "step", killed_at_the_eighth)
    monkeypatch.setattr(model._model, "encode", lambda f: encoded.append(f.digest) or encode(f))
    with pytest.raises(KeyboardInterrupt):
        model.fit(**settings)
    assert model.fit(**settings) == whole
    assert len(steps) == 2 * 5 + 1, "only the step that was killed is taken again"
    assert len(encoded) == len(set(encoded)) == 32
    model.fit(**settings)
    assert len(steps) == 11


def test_cache_entries_deleted_during_a_fit_are_recomputed(
    checkpoint, labelled, tmp_path, monkeypatch
):
    settings = {"root": labelled["image"], "objectives": [SayToken()], "epochs": 1, "lambdas": [1]}
    expected = load(checkpoint, "llava", tmp_path / "kept").fit(**settings, keep_unclear=True)
    write = fit.storage.write

    def write_then_delete_cache(*arguments):
        write(*arguments)
        shutil.rmtree(tmp_path / "deleted")

    monkeypatch.setattr(fit.storage, "write", write_then_delete_cache)
    actual = load(checkpoint, "llava", tmp_path / "deleted").fit(**settings, keep_unclear=True)
    assert expected.direction.any()
    assert actual == expected


def test_a_deleted_whisper_encoding_is_recomputed_and_stored(tiny, media, tmp_path):
    encodings, medium = Encodings(tiny("whisper"), tmp_path), media["audio"][0]
    encodings.prepare(medium)
    expected = encodings.source(medium).encoded
    (path,) = tmp_path.glob("encodings/*/*")
    path.unlink()
    actual = encodings.source(medium).encoded
    torch.testing.assert_close(actual.cross_attention, expected.cross_attention)
    assert path.exists()


FITTING = "task=calibrate", "method=fitted", "fit.lambdas=[1]", "output_dir=out"


@pytest.mark.parametrize("family", ["smolvlm", "qwen2_audio"])
def test_our_objectives_lower_their_loss(cli, checkpoint, labelled, family):
    printed = cli(
        *(*FITTING, "fit.epochs=2", "fit.rate=0.01", "wandb.enabled=false"),
        *(f"model={family}", f"model.path={checkpoint(family)}", "model.dtype=float32"),
        f"calibration.root={labelled['image' if family == 'smolvlm' else 'audio']}",
        "calibration.max_new_tokens=4",
    ).err
    first, second = (float(line.split()[-1]) for line in printed.split("\n") if "Epoch" in line)
    assert second < first


def test_whisper_is_fitted_on_two_folders_and_logged(
    cli, checkpoint, labelled, tmp_path, monkeypatch
):
    path, logged = shutil.copytree(checkpoint("whisper"), tmp_path / "with_timestamps"), []
    net = WhisperForConditionalGeneration.from_pretrained(path)
    net.resize_token_embeddings(net.config.vocab_size + 50)
    net.save_pretrained(path)
    monkeypatch.setattr("steerexp.tasks.calibrate.log_runs", lambda runs, _: logged.extend(runs))
    monkeypatch.setattr("steerexp.fitting.transcription._TRANSCRIPT", Decoding(max_new_tokens=3))
    data = [f"calibration.{kind}={labelled['audio'] / kind}" for kind in ("speech", "sounds")]
    cli(*FITTING, "fit.epochs=1", "model=whisper", f"model.path={path}", *data)
    vector = steerexp.Vector.load(tmp_path / "out/vector.safetensors")
    assert vector.metadata["basis"] == "20 media, with 12 more held out"
    ((row,),) = [run.history for run in logged]
    assert row["fit/epoch"] == 1
    assert row["fit/loss"] > 0 < row["fit/held_out_loss"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("", "no fitted vector for the weights of"),
        ("task=calibrate", "fitting needs labelled media"),
        ("calibration.root={image} calibration.limit=20", "has 20 in all"),
        ("calibration.root={image} fit.objectives=[nothing]", "fit.objectives.0='nothing'"),
    ],
)
def test_what_cannot_be_fitted_is_refused_before_the_weights_load(
    cli, checkpoint, labelled, monkeypatch, overrides, message
):
    monkeypatch.delattr("steerexp.models.base.Model.load_net")
    with pytest.raises(SystemExit, match=message):
        cli(
            "method=fitted",
            f"model.path={checkpoint('smolvlm')}",
            *overrides.format(**labelled).split(),
        )
