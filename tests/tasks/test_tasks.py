"""Each task from the command line."""

import csv
import json
import shlex
from dataclasses import replace

import pytest
import yaml
from safetensors import safe_open

from steerexp.core.presets import preset
from steerexp.engine.engine import Engine
from steerexp.experiment.config import Config
from steerexp.models.base import Model
from steerexp.steering.methods import Method
from steerexp.steering.schedules import Schedule
from steerexp.steering.setting import Setting


@pytest.fixture
def llava(checkpoint, questions):
    return [
        "model=llava",
        f"model.path={checkpoint('llava')}",
        "model.dtype=float32",
        "benchmark=custom",
        f"benchmark.path={questions['image']}",
        "decoding.max_new_tokens=4",
        "calibration.max_new_tokens=24",
        "wandb.enabled=false",
    ]


def rows_of(file):
    with file.open() as lines:
        return list(csv.DictReader(lines) if file.suffix == ".csv" else map(json.loads, lines))


def metrics_in(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_a_run_writes_the_promised_files(cli, llava, tmp_path, media):
    cli(*llava, "method=vs", "schedule.lambda=0.7", "control=true", "output_dir=out")
    rows, metrics = rows_of(tmp_path / "out/predictions.jsonl"), metrics_in(tmp_path / "out")
    assert len(rows) == 8
    assert (rows[0]["media"], rows[0]["prompt"]) == (str(media["image"][0]), "Is there a dog?")
    assert rows[0].keys() >= {"id", "answer", "response", "baseline_response"}
    for other in ("baseline_response", "control_response"):
        assert any(row["response"] != row[other] for row in rows)
    assert metrics.keys() >= {"accuracy", "f1", "recall", "verdict", "baseline/accuracy"}
    assert metrics["seconds"] > 0
    saved = yaml.safe_load((tmp_path / "out/config.yaml").read_text())
    assert saved["schedule"]["lambda"] == 0.7
    assert saved["versions"].keys() >= {"steerexp", "torch", "transformers"}
    again = Config.from_resolved({key: saved[key] for key in Config.model_fields})
    assert again.decoding.max_new_tokens == 4

    cli(
        *llava,
        "task=score",
        "predictions=out/predictions.jsonl",
        "output_dir=2024",
        "model.path=x",
    )
    assert metrics_in(tmp_path / "2024")["length"] == metrics["length"]


def test_asd_calibrates_first_and_the_written_vector_gives_the_same(cli, llava, wordy, tmp_path):
    labels = f"calibration.path={wordy['image']}"
    assert "Calibrating" in cli(*llava, labels, "method=asd", "output_dir=first").err
    assert "Calibrating" not in cli(*llava, labels, "task=calibrate", "output_dir=v").err
    with safe_open(tmp_path / "v/vector.safetensors", "pt") as file:
        assert file.get_tensor("direction").shape == (6, 32)
        assert file.metadata().keys() >= {"model", "estimator", "factual_tokens", "format_version"}
    cli(
        *llava,
        "method=asd",
        "method.vector=v/vector.safetensors",
        "output_dir=second",
        "cache_dir=new",
    )
    first, second = (rows_of(tmp_path / name / "predictions.jsonl") for name in ("first", "second"))
    assert [row["response"] for row in first] == [row["response"] for row in second]
    assert any(row["response"] != row["baseline_response"] for row in first)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("schedule.lamda=0.1", "unknown key schedule.lamda"),
        ("+schedule.lamda=0.1", "unknown key schedule.lamda"),
        ("+method.strength=1", "unknown key method.strength"),
        ("method=avss", "choose aad, asd, avs"),
        ("task=evalute", "task='evalute'"),
        ("schedule.layers=[2,6]", "no layer 6; the model has layers 0..5"),
        ("schedule.increase=-7", "schedule.increase: no layer -7"),
        ("schedule.positions=last", "schedule.positions='last'"),
        ("method=asd schedule.lambda_neg=-0.4", "schedule.lambda_neg=-0.4"),
        ("decoding.top_p=0", "decoding.top_p=0"),
        ("decoding.max_new_tokens=5000", "holds 4096 in all"),
        ("model=whisper", "model=whisper takes audio input, but benchmark=custom has image"),
        ("model=smolvlm", "is of type llava"),
        ("model.device=cuda:99", "PyTorch sees"),
        ("method=steer method.vector=missing.safetensors", "cannot read"),
        ("method=steer calibration.root=nowhere", "nowhere"),
        ("task=score", "needs predictions="),
        ("task=tune method=none", "no strength to tune"),
    ],
)
def test_bad_input_gets_one_line_before_weights_load(
    cli, llava, monkeypatch, capsys, overrides, message
):
    monkeypatch.delattr(Model, "load_net")
    capsys.readouterr()  # saving a checkpoint may have drawn a bar
    with pytest.raises(SystemExit) as stopped:
        cli(*llava, *overrides.split())
    assert message in stopped.value.code
    assert "\n" not in stopped.value.code
    assert capsys.readouterr().err == ""


def test_a_vector_from_other_weights_of_the_same_shape_is_refused(
    cli, llava, wordy, checkpoint, monkeypatch
):
    cli(*llava, f"calibration.path={wordy['image']}", "task=calibrate", "output_dir=v")
    other = f"model.path={checkpoint('llava', seed=1)}"
    monkeypatch.delattr(Model, "load_net")
    with pytest.raises(SystemExit, match="whose weights are not those of"):
        cli(*llava, other, "method=asd", "method.vector=v/vector.safetensors")


def test_a_setting_that_the_method_ignores_is_reported(cli, llava):
    assert (
        "schedule.beta has no effect on method=vs"
        in cli(*llava, "method=vs", "schedule.beta=0").err
    )


@pytest.mark.parametrize("method", ["none", "vs", "avs", "steer", "asd", "vcd", "vdd", "aad"])
def test_the_papers_models_get_the_papers_values_as_the_python_api_does(cli, method):
    shown = yaml.safe_load(cli("--cfg", "job", "--resolve", "model=llava", f"method={method}").out)
    assert Schedule.parse(shown["schedule"]) == Schedule()
    kinds = {kind.__name__: kind for kind in subclasses(Method)}
    kind = kinds[preset("method", method)["_target_"].rpartition(".")[2]]
    assert {"_target_": shown["method"]["_target_"], **kind().model_dump()} == shown["method"]


def subclasses(kind):
    return [found for child in kind.__subclasses__() for found in (child, *subclasses(child))]


@pytest.fixture
def answering(monkeypatch):
    """Put words in the tiny model's mouth: `say(job)` gives each response's text."""

    def use(say):
        answer = Engine.generate

        def scripted(engine, requests):
            return (
                (request, replace(found, text=say(request)))
                for request, found in answer(engine, requests)
            )

        monkeypatch.setattr(Engine, "generate", scripted)

    return use


def test_influence_proposes_a_set_that_can_be_pasted(cli, llava, answering, tmp_path):
    answering(lambda request: "yes")
    printed = cli(*llava, "task=influence", "output_dir=out").out
    metrics = metrics_in(tmp_path / "out")
    assert (metrics["correct"], metrics["incorrect"]) == (4, 4)
    assert len(rows_of(tmp_path / "out/influence.csv")) == 6
    assert (tmp_path / "out/figures/influence.pdf").stat().st_size
    cli(*llava, printed.split("'")[1], "output_dir=pasted")
    pasted = yaml.safe_load((tmp_path / "pasted/config.yaml").read_text())["schedule"]
    assert sum(strength > 0.05 for strength in Schedule.parse(pasted).adaptive(6)) == 3


def test_probe_scores_each_layer_under_both_splits(cli, llava, wordy, tmp_path):
    sizes = "probe.train_tokens=[4,8]", "calibration.max_new_tokens=80"
    cli(*llava, "task=probe", f"calibration.path={wordy['image']}", *sizes, "output_dir=out")
    found = {(r["split"], r["train_size"], r["layer"]) for r in rows_of(tmp_path / "out/probe.csv")}
    assert len(found) == 2 * 2 * 6
    assert metrics_in(tmp_path / "out").keys() >= {"medium/accuracy", "token/f1"}


@pytest.fixture
def many_images(media, tmp_path):
    """Forty images, each with a dog and no train."""
    rows = []
    for n in range(40):
        media["image"][0].image().rotate(9 * n).save(tmp_path / f"{n}.png")
        rows += [f"{n}.png,Is there a dog?,yes", f"{n}.png,Is there a train?,no"]
    (tmp_path / "many.csv").write_text("\n".join(["image,question,answer", *rows]))
    return "benchmark.path=many.csv", "decoding.max_new_tokens=1", "tune.layers=[all]"


@pytest.mark.parametrize("general", [True, False])
def test_tune_recommends_only_what_helps_on_held_out_media(
    cli, llava, many_images, answering, tmp_path, general
):
    """Unsteered, it errs on half the trains. The second strength mends that; the rest babble."""
    strengths, searched = set(), set()

    def say(request):
        truth, image = "yes" if "dog" in request.prompt else "no", int(request.media[0].source.stem)
        if request.output_hidden_states or not (
            steering := next(iter(request.plan.steering), None)
        ):
            return "yes" if image % 2 else truth
        strengths.add(steering.strengths[0])
        if len(searched) < 20:
            searched.add(image)
        place = sorted(strengths).index(steering.strengths[0])
        is_mended = place == 1 and (general or image in searched)
        return "the the the" if place > 1 else truth if is_mended or image % 2 == 0 else "yes"

    answering(say)
    printed = cli(*llava, *many_images, "task=tune", "method=vs", "output_dir=out").out
    search = rows_of(tmp_path / "out/search.csv")
    assert [row["media"] for row in search] == ["8"] * 5 + ["16"] * 2 + ["20"]
    reported = {
        int(row["media"].rpartition("/")[2][:-4])
        for row in rows_of(tmp_path / "out/predictions.jsonl")
    }
    assert reported == set(range(40)) - searched
    assert ("Do not steer" not in printed) == general == metrics_in(tmp_path / "out")["steer"]

    reused = yaml.safe_load(cli("--cfg", "job", "--config-dir", "out", "experiment=tuned").out)
    assert (reused["model"]["name"], reused["method"]["name"]) == (
        "llava",
        "vs" if general else "none",
    )
    if general:
        assert reused["schedule"]["lambda"] == sorted(strengths)[1]
        (steering,) = Setting.load(tmp_path / "out/setting.safetensors").plan.steering
        assert steering.strengths[0] == sorted(strengths)[1]

    command = shlex.split(printed.partition("To reuse: python -m steerexp")[2])
    cli(*command, "wandb.enabled=false", "output_dir=again")
    assert len({row["media"] for row in rows_of(tmp_path / "again/predictions.jsonl")}) == 40


def test_tune_tries_both_estimators_for_asd(cli, llava, many_images, wordy, tmp_path):
    labels = f"calibration.path={wordy['image']}"
    cli(
        *llava, *many_images, labels, "task=tune", "method=asd", "tune.pushes=[1]", "output_dir=out"
    )
    rows = rows_of(tmp_path / "out/search.csv")
    assert {row["calibration.estimator"] for row in rows} == {"sentence", "mention"}
    assert len({row["schedule.lambda_pos"] for row in rows}) == 2


def test_a_swept_group_takes_keys_that_its_default_lacks(cli, llava, tmp_path):
    sweep = "-m", *llava, "hydra.sweeper.ray=false", "method=vdd,aad", "output_dir=out"
    cli(*sweep, "method.alpha=2")
    for file in (files := list(tmp_path.glob("out/points/*/config.yaml"))):
        assert yaml.safe_load(file.read_text())["method"]["alpha"] == 2
    assert len(files) == 2
    with pytest.raises(SystemExit, match=r"unknown key method\.alfa"):
        cli(*sweep, "method.alfa=2")
