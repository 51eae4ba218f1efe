import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from PIL import Image

import steerexp
from steerexp.benchmarks.base import Sample
from steerexp.benchmarks.yes_no import YesNo
from steerexp.data.demo import demo_photos
from steerexp.engine.engine import Engine
from steerexp.models.chat import Llava
from steerexp.steering.methods import CalibratedSteering, VectorSteering
from steerexp.steering.sites import Site
from tests.engine.helpers import some_vector
from tests.reference import Reference


@pytest.fixture(scope="module")
def llava(checkpoint):
    return steerexp.load("llava", path=str(checkpoint("llava")), dtype="float32", batch_size=2)


def test_it_answers_as_the_reference_does(llava, tiny, media):
    photo = media["image"][0]
    expected = Reference("llava", tiny("llava")).answer(photo.image(), "Why?", "avs", 5, lam=0.7)
    for given in (photo.source, str(photo.source), Image.open(photo.source)):
        found = llava.ask(given, "Why?", method="avs", lambda_=0.7, max_new_tokens=5)
        assert found == tiny("llava").text(expected).strip()


def test_a_loop_over_ask_encodes_a_photo_once_and_notices_a_changed_file(
    llava, other_media, monkeypatch, tmp_path
):
    calls, encode, file = [], Llava.encode, tmp_path / "photo.png"
    monkeypatch.setattr(Llava, "encode", lambda *given: calls.append(1) or encode(*given))
    answers = []
    for photo in other_media["image"][:2]:
        file.write_bytes(photo.source.read_bytes())
        answers.append([llava.ask(file, text, max_new_tokens=5) for text in ("Why?", "How?")])
    assert len(calls) == 2
    assert answers[0] != answers[1]


def test_each_question_can_have_its_own_vector(llava, tiny, media, tmp_path):
    vectors = [some_vector(tiny("llava"), seed=seed) for seed in range(3)]
    photo, options = media["image"][0].source, {"lambda_": 0.5, "max_new_tokens": 5}
    vectors[0].save(tmp_path / "v.safetensors")
    forms = [tmp_path / "v.safetensors", vectors[1], vectors[2].direction.numpy()]
    alone = [llava.ask(photo, "Why?", "steer", vector=form, **options) for form in forms]
    stacked = torch.stack([vector.direction for vector in vectors])
    for given in (forms, stacked):
        assert llava.ask_many([photo] * 3, "Why?", "steer", vector=given, **options) == alone
    assert len(set(alone)) == 3


def test_a_calibration_is_kept_for_later_questions(checkpoint, wordy, media):
    model = steerexp.load("llava", path=str(checkpoint("llava")), dtype="float32")
    vector = model.calibrate(path=wordy["image"], max_new_tokens=24)
    asked = media["image"][0].source, "Why?"
    kept = model.ask(*asked, "asd", max_new_tokens=5)
    assert kept == model.ask(*asked, "asd", vector=vector, max_new_tokens=5)
    assert kept != model.ask(*asked, max_new_tokens=5)


def test_a_clip_in_memory_is_its_file(checkpoint, media):
    model, file = (
        steerexp.load("whisper", path=str(checkpoint("whisper"))),
        media["audio"][1].source,
    )
    samples, rate = soundfile.read(file)
    forms = [
        file,
        (samples, rate),
        (np.stack([samples] * 2), rate),
        soundfile.read(file, dtype="int16"),
        {"array": samples, "sampling_rate": rate, "path": "elsewhere.wav"},
        {"bytes": file.read_bytes(), "path": "elsewhere.wav"},
    ]
    others = [medium.source for medium in media["audio"]]
    answers = model.ask_many([*forms, *others], method="vs", max_new_tokens=30)
    assert len(set(answers[:6])) == 1 < len(set(answers[6:]))
    with pytest.raises(steerexp.SteerexpError, match=r"one window.*cut_long_audio=True"):
        model.hidden_states((np.zeros(31 * 8000), 8000))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "best"}, "no method is called 'best'"),
        ({"method": "vs", "lamda": 1}, "unknown key lamda"),
        ({"method": "vs", "beta": 1}, "beta has no effect on method=vs"),
        ({"vector": torch.ones(6, 32)}, "vector has no effect on method=none"),
        ({"method": "steer", "vector": torch.ones(5, 32)}, r"needs \[6, 32\]"),
        ({"method": "steer", "vector": torch.ones(2, 6, 32)}, "1 questions but 2 vectors"),
        ({"method": "asd", "layers": 9}, "no layer 9"),
        ({"method": print}, "must be a name, or a Method"),
        ({"limit": 3}, "unknown key limit"),
    ],
)
def test_bad_options_are_named(llava, media, options, message):
    with pytest.raises(steerexp.SteerexpError, match=message):
        llava.ask(media["image"][0].source, "Why?", **options)


def test_any_sequence_of_media_gives_the_answers_of_a_list(llava, media):
    import datasets

    files, prompts = [str(medium) for medium in media["image"]], ["Why?", "A dog?", "Who?", "No?"]
    expected = llava.ask_many(files, prompts, max_new_tokens=5)
    assert len(set(expected)) == 4
    table = datasets.Dataset.from_dict({"image": files, "question": prompts})
    decoded, raw = (table.cast_column("image", datasets.Image(decode=d)) for d in (True, False))
    for images, questions in [
        (decoded["image"], decoded["question"]),
        (raw["image"], tuple(prompts)),
        (map(Image.open, files), iter(prompts)),
        (np.array(files), np.array(prompts)),
        (pd.Series(files, index=[3, 9, 1, 0]), pd.Series(prompts, index=[3, 9, 1, 0])),
        ([np.asarray(Image.open(file)) for file in files], prompts),
    ]:
        assert llava.ask_many(images, questions, max_new_tokens=5) == expected
    assert llava.ask_many([], "Why?") == []
    with pytest.raises(steerexp.SteerexpError, match="must be text, not nan"):
        llava.ask_many(files[:2], pd.Series(["Why?", np.nan]))


def test_nested_settings_merge_into_the_presets(checkpoint):
    given = {"processor": {"do_convert_rgb": True}, "strengths": {"alpha": 3}}
    spec = steerexp.load("smolvlm", path=str(checkpoint("smolvlm")), **given)._model.spec
    assert spec.processor == {"do_image_splitting": False, "do_convert_rgb": True}
    assert spec.strengths == {
        "alpha": 3,
        "lambda_pos": 0.02,
        "lambda_neg": 0.02,
        "deco": 0.2,
        "vista": 0.05,
        "vista_gamma": 0.03,
        "vti": 0.2,
    }


def test_it_evaluates_as_the_command_line_does_and_reuses_its_responses(
    cli, llava, tiny_run, questions, tmp_path, monkeypatch
):
    cli(*tiny_run, "method=vs", "schedule.lambda=0.7", "control=true", "output_dir=out")
    monkeypatch.delattr(Engine, "generate")
    found = llava.evaluate(
        "custom", "vs", path=questions["image"], lambda_=0.7, control=True, max_new_tokens=4
    )
    rows = pd.read_json(tmp_path / "out/predictions.jsonl", lines=True, dtype=False)
    for prefix, arm in {"": found, "baseline_": found.baseline, "control_": found.control}.items():
        assert [answer.text for answer in arm.answers] == list(rows[f"{prefix}response"])
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert found.metrics["accuracy"] == metrics["accuracy"]
    assert found.baseline.metrics["length"] == metrics["baseline/length"]
    assert found.verdict.word == metrics["verdict"]


class Doubled(VectorSteering):
    factor: float = 2

    def strengths(self, schedule, depth):
        return schedule.uniform(self.factor * schedule.lambda_, depth)


def test_a_users_method_and_benchmark_work_as_objects_and_as_classes(llava, media):
    class Dogs(YesNo):
        modality: ClassVar = "image"
        max_new_tokens: int = 4
        question: str = "A dog?"

        def read(self):
            return [Sample(str(m), (m,), self.question, "no") for m in media["image"]]

    files, prompt = [medium.source for medium in media["image"]], "Is ${this a dog?"
    expected = llava.ask_many(files, prompt, "vs", lambda_=0.6, max_new_tokens=4)
    assert expected != llava.ask_many(files, prompt, "vs", lambda_=0.1, max_new_tokens=4)
    ready = Dogs(name="dogs", cache_dir=".", question=prompt)
    for benchmark, method, options in [
        (ready, Doubled(factor=6), {}),
        (ready, Doubled(), {"factor": 6}),
        (Dogs, Doubled, {"factor": 6, "question": prompt}),
    ]:
        found = llava.evaluate(benchmark, method, lambda_=0.1, **options)
        assert [answer.text for answer in found.answers] == expected
    assert llava.ask_many(files, prompt, Doubled, lambda_=0.3, max_new_tokens=4) == expected


def test_a_file_that_changes_between_calls_is_read_again(llava, media, tmp_path):
    table = tmp_path / "questions.csv"
    for question in ("A dog?", "A cat?"):
        table.write_text(f"image,question,answer\n{media['image'][0]},{question},yes\n")
        (answer,) = llava.evaluate("custom", path=table, max_new_tokens=1).answers
        assert answer.sample.prompt == question


def test_ask_stores_nothing(llava, media, tmp_path):
    llava.ask(media["image"][0].source, "Why?", "avs", max_new_tokens=2)
    assert not list(tmp_path.iterdir())


def test_hidden_states_are_those_of_plain_hooks(llava, tiny, media):
    photo, slow, vector = media["image"][0], Reference("llava", tiny("llava")), torch.ones(6, 32)
    tokens = slow.generate(photo.image(), "Why?", 3)
    expected = slow.states(slow.inputs(photo.image(), "Why?"), tokens)
    found = llava.hidden_states(photo.source, "Why?", max_new_tokens=3)
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=1e-3)
    steered = llava.hidden_states(
        photo.source, "Why?", "steer", vector=vector, lambda_=2, layers=5, max_new_tokens=1
    )
    expected[0, 5] += 2
    torch.testing.assert_close(steered[0], expected[0], atol=2e-3, rtol=1e-3)


def test_evaluate_leaves_its_media_out_of_an_earlier_calibration(
    checkpoint, wordy, media, questions, tmp_path
):
    model = steerexp.load("llava", path=str(checkpoint("llava")), dtype="float32")
    test = {"path": questions["image"], "max_new_tokens": 4, "lambda_": 2, "baseline": False}
    clean = model.calibrate(path=wordy["image"], max_new_tokens=24)
    expected = model.evaluate("custom", CalibratedSteering, **test).answers

    tested = {str(medium): ["cat"] for medium in media["image"]}
    (mixed := tmp_path / "mixed.json").write_text(
        json.dumps(tested | json.loads(wordy["image"].read_text()))
    )
    leaky = model.calibrate(path=mixed, max_new_tokens=24)
    assert leaky != clean
    assert model.evaluate("custom", "steer", **test).answers == expected
    with pytest.raises(steerexp.SteerexpError, match="calibrated on 4 of the media being tested"):
        model.evaluate("custom", "steer", vector=leaky, **test)
    with pytest.warns(UserWarning, match="no evidence"):
        model.ask(media["image"][0].source, "Why?", "steer", max_new_tokens=1)


def test_a_calibration_on_the_demo_warns_and_spares_the_photo_in_question(
    llava, wordy, monkeypatch
):
    described, answer = set(), Engine.generate

    def watched(engine, requests):
        described.update(
            request.media[0].source.name for request in requests if request.output_hidden_states
        )
        return answer(engine, requests)

    monkeypatch.setattr(Engine, "generate", watched)
    with pytest.warns(UserWarning, match="the demo's few photos"):
        llava.ask(demo_photos()["cell.png"][0].source, "Why?", "asd", max_new_tokens=1)
    assert len(described) == 9
    assert "cell.png" not in described


def test_it_needs_no_framework():
    code = (
        "import sys, steerexp.api; steerexp.api.steerer.compose();"
        "print(*{name.split('.')[0] for name in sys.modules})"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "torch" in loaded
    assert not {"hydra", "ray", "wandb", "datasets"} & set(loaded)


def test_calls_from_several_threads_give_the_serial_results(llava, media):
    def ask_question(index):
        options = {"method": "vs", "lambda_": 0.7} if index % 2 else {}
        return llava.ask(media["image"][index % 4].source, "Why?", max_new_tokens=6, **options)

    expected = list(map(ask_question, range(4)))
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(ask_question, range(12))) == 3 * expected


@pytest.mark.parametrize("options", [{"method": "vs"}, {"vector": torch.ones(6, 32)}])
def test_a_site_whose_hooks_never_run_is_an_error(llava, media, options):
    class Projector(Site):
        key = "projector"

        def hook(self, decoder, layer, change):
            projector = decoder.net.model.multi_modal_projector
            return projector.register_forward_hook(lambda _, args, states: change(states[0])[None])

    options = {"method": "steer", "site": Projector(), "max_new_tokens": 2} | options
    with pytest.raises(steerexp.SteerexpError, match="hooks of the site Projector did not run"):
        llava.ask(media["image"][0].source, "Why?", **options)
