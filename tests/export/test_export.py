"""`task=export` and `apply` on tiny models: each way out gives what the engine gives."""

import json
import subprocess
import sys

import gguf
import pytest
import torch
import transformers

import steerexp
from steerexp.engine.jobs import Decoding, Request
from tests.engine.helpers import FAMILIES, QUESTIONS, plan_of, some_vector, tokens_of
from tests.engine.test_attach import generate


@pytest.fixture
def export(cli, checkpoint, tiny, tmp_path):
    """Exports `steer` at λ 0.3 with `some_vector`, and returns the folder."""

    def run(family, *overrides):
        some_vector(tiny(family)).save(tmp_path / "v.safetensors")
        model = f"model={family}", f"model.path={checkpoint(family)}", "model.dtype=float32"
        setting = "method=steer", "method.vector=v.safetensors", "schedule.lambda=0.3"
        if any(override.startswith("method=") for override in overrides):
            setting = ()
        cli("task=export", *model, *setting, "output_dir=out", *overrides)
        return tmp_path / "out"

    return run


def engine_tokens(model, medium, plan, question=QUESTIONS[1]):
    return tokens_of(model, [Request((medium,), question, plan, Decoding(max_new_tokens=6))])[0]


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "qwen_vl"])
def test_apply_gives_the_engines_tokens_until_it_is_removed(export, tiny, reference, media, family):
    model, slow = tiny(family), reference(family)
    medium = media[model.modality][1]
    inputs, before = slow.inputs(model.read(medium), QUESTIONS[1]), plan_of(model, "none")
    applied = steerexp.apply(slow.net, export(family) / "setting.safetensors")
    steered = generate(slow, inputs, 6)
    applied.remove()
    assert steered == engine_tokens(model, medium, plan_of(model, "steer", lambda_=0.3))
    assert generate(slow, inputs, 6) == engine_tokens(model, medium, before) != steered


@pytest.mark.parametrize("family", ["smolvlm", "llava", "whisper"])
def test_a_checkpoint_has_the_logits_of_apply(export, tiny, reference, media, family):
    model, slow = tiny(family), reference(family)
    export(family)
    folder = export(family, "export.format=checkpoint")
    folded = model.net_class.from_pretrained(folder)
    inputs = slow.inputs(model.read(media[model.modality][1]), QUESTIONS[1])
    with steerexp.apply(slow.net, folder / "setting.safetensors"):
        expected = slow.net(**inputs).logits
    torch.testing.assert_close(folded(**inputs).logits, expected, atol=1e-4, rtol=1e-4)
    assert type(transformers.AutoProcessor.from_pretrained(folder)) is type(model.processor)
    card = (folder / "README.md").read_text()
    assert "lambda: 0.3" in card
    assert "No benchmark was run" in card
    assert str(model.checkpoint.folder.parent) not in card
    with pytest.raises(steerexp.SteerexpError, match="steered already"):
        steerexp.apply(folded, folder / "setting.safetensors")


@pytest.mark.parametrize("positions", ["all", "generated"])
def test_apply_holds_in_a_padded_batch_with_beams(export, tiny, reference, media, positions):
    model, net = tiny("llava"), reference("llava").net
    images = [medium.image() for medium in media["image"][:3]]
    texts = [model.render(question, 1) for question in QUESTIONS]

    def answers(rows):
        inputs = model.processor(
            images=images[rows],
            text=texts[rows],
            padding=True,
            padding_side="left",
            return_tensors="pt",
        )
        tokens = net.generate(**inputs, num_beams=3, min_new_tokens=4, max_new_tokens=4)
        return tokens[:, -4:].tolist()

    file = export("llava", f"schedule.positions={positions}") / "setting.safetensors"
    with steerexp.apply(net, file):
        together = answers(slice(3))
        assert together == [answers(slice(n, n + 1))[0] for n in range(3)]
    assert together != answers(slice(3))


def test_apply_holds_over_two_turns_with_a_kept_cache(export, tiny, reference, media):
    model, slow = tiny("llava"), reference("llava")
    inputs = slow.inputs(media["image"][0].image(), QUESTIONS[0])
    limits = {"min_new_tokens": 4, "max_new_tokens": 4}
    with steerexp.apply(slow.net, export("llava") / "setting.safetensors"):
        first = slow.net.generate(**inputs, **limits, return_dict_in_generate=True)
        ids = torch.cat([first.sequences, torch.tensor([[30, 31]])], dim=1)
        second = slow.net.generate(input_ids=ids, cache=first.cache, **limits)
    said = tuple(ids[0, inputs["input_ids"].shape[1] :].tolist())
    plan, decoding = plan_of(model, "steer", lambda_=0.3), Decoding(max_new_tokens=4)
    request = Request((media["image"][0],), QUESTIONS[0], plan, decoding, forced_tokens=said)
    assert tokens_of(model, [request]) == [tuple(second[0, -4:].tolist())]


def test_apply_knows_the_weights_in_any_dtype(export, checkpoint, reference):
    file, load = export("llava") / "setting.safetensors", transformers.AutoModelForMultimodalLM
    for dtype in torch.bfloat16, torch.float16:
        steerexp.apply(load.from_pretrained(checkpoint("llava"), dtype=dtype), file)
    other = load.from_pretrained(checkpoint("llava", seed=1))
    with pytest.raises(steerexp.SteerexpError, match="whose weights are not this model's"):
        steerexp.apply(other, file)
    steerexp.apply(other, file, check_weights=False)
    with pytest.raises(steerexp.SteerexpError, match="steered already"):
        steerexp.apply(other, file, check_weights=False)


def test_apply_imports_no_framework():
    code = "import steerexp, sys; steerexp.apply; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert {b"hydra", b"omegaconf", b"ray", b"wandb", b"datasets"}.isdisjoint(loaded.split())


def test_a_control_vector_counts_blocks_from_0(export, tiny):
    folder = export("llava", "export.format=gguf", "schedule.layers=1..-1")
    tensors = {t.name: t.data for t in gguf.GGUFReader(folder / "control-vector.gguf").tensors}
    rows = dict(enumerate(0.3 * some_vector(tiny("llava")).direction))
    assert list(tensors) == [f"direction.{layer}" for layer in rows if layer]
    for name, values in tensors.items():
        torch.testing.assert_close(torch.tensor(values), rows[int(name.split(".")[1])])


@pytest.mark.parametrize(
    ("family", "overrides", "message"),
    [
        ("llava", "gguf", r"block 0.*use export.format=checkpoint or export.format=file$"),
        ("llava", "gguf method=avs", r"for each question: use export.format=file$"),
        ("llava", "checkpoint method=asd", r"in 2 branches: use export.format=file$"),
        ("llava", "checkpoint schedule.positions=generated", "leaves the prompt alone"),
        ("llava", "checkpoint method=project", "not a plain addition"),
        ("llava", "file method=none", "steers nothing"),
        ("qwen2_audio", "checkpoint schedule.layers=1", "no bias.*use export.format=gguf or"),
        ("gemma", "gguf schedule.layers=1", "all of Gemma 3n's streams"),
        ("whisper", "gguf", "does not run Whisper: use export.format=checkpoint"),
    ],
)
def test_what_a_format_cannot_carry_is_refused_before_the_weights_load(
    export, tmp_path, monkeypatch, family, overrides, message
):
    monkeypatch.delattr("steerexp.models.base.Model.load_net")
    with pytest.raises(SystemExit, match=message):
        export(family, *f"export.format={overrides}".split())
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("method", ["avs", "vcd"])
def test_a_run_takes_the_file_as_its_method(cli, tiny_run, checkpoint, reference, tmp_path, method):
    def responses(folder):
        lines = (tmp_path / folder / "predictions.jsonl").read_text().splitlines()
        return [(row["response"], row["margin"]) for row in map(json.loads, lines)]

    cli(*tiny_run, f"method={method}", "output_dir=first")
    cli(*tiny_run, f"method={method}", "output_dir=first", "task=export")
    again = *tiny_run, "method=exported", "method.file=first/setting.safetensors"
    cli(*again, "output_dir=second", "cache_dir=other")
    assert responses("second") == responses("first")
    with pytest.raises(SystemExit, match="whose weights are not those of"):
        cli(*again, f"model.path={checkpoint('llava', seed=1)}")
    with pytest.raises(steerexp.SteerexpError, match=r"hooks cannot carry.*method=exported"):
        steerexp.apply(reference("llava").net, tmp_path / "first/setting.safetensors")


def test_the_card_gives_what_the_run_measured(cli, tiny_run, tiny, tmp_path):
    some_vector(tiny("llava")).save(tmp_path / "v.safetensors")
    run = *tiny_run, "method=steer", "method.vector=v.safetensors"
    cli(*run, "output_dir=run")
    cli(*run, "task=export", "output_dir=file")
    file = "method=exported", "method.file=file/setting.safetensors", "benchmark=demo"
    cli(*tiny_run[:3], *file, "task=export", "export.format=checkpoint", "output_dir=model")
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    card = (tmp_path / "model/README.md").read_text()
    assert f"accuracy: {metrics['accuracy']:.4g} (unsteered" in card
    assert "name: steer" in card


def test_it_overwrites_no_file_of_the_users(export, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/README.md").write_text("mine")
    with pytest.raises(SystemExit, match=r"would overwrite README\.md"):
        export("llava", "export.format=checkpoint")
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["README.md"]
