"""A checkpoint keeps the base model's files, and reports state how preprocessing differs."""

import json
import os
import shutil
import stat

import pytest
import transformers

from steerexp.models.chat import Llava
from steerexp.models.preprocessing import describe_preprocessing, format_preprocessing_note
from tests.conftest import open_model
from tests.engine.helpers import some_vector

NO_SPLITTING = "do_image_splitting=false instead of true"


class CustomPrompt(Llava):
    def render(self, prompt, num_media):
        return super().render(prompt.upper(), num_media)


@pytest.fixture
def export_checkpoint(cli, tiny, tmp_path):
    def run_export(family, base_directory, *overrides):
        some_vector(tiny(family)).save(tmp_path / "v.safetensors")
        model = f"model={family}", f"model.path={base_directory}", "model.dtype=float32"
        method = "method=steer", "method.vector=v.safetensors"
        cli(
            "task=export", "export.format=checkpoint", *model, *method, "output_dir=out", *overrides
        )
        return tmp_path / "out"

    return run_export


def read_json(path):
    return json.loads(path.read_bytes())


def test_base_files_are_copied_with_default_modes(export_checkpoint, checkpoint, tmp_path):
    base = shutil.copytree(checkpoint("smolvlm"), tmp_path / "base")
    (base / "LICENSE").write_text("terms")
    # The Hub's cache holds symlinks.
    (base / "tokenizer.json").rename(blob := tmp_path / "blob").chmod(0o400)
    (base / "tokenizer.json").symlink_to(blob)
    expected_names = {path.name for path in base.iterdir()} - {"config.json", "model.safetensors"}
    for name in "trainer_state.json", "metrics.json":
        (base / name).write_text("{}")
    previous_umask = os.umask(0o027)
    try:
        output = export_checkpoint("smolvlm", base)
    finally:
        os.umask(previous_umask)
    for name in expected_names:
        assert (output / name).read_bytes() == (base / name).read_bytes(), name
    files = [path for path in output.iterdir() if not path.is_dir()]
    added_names = {"config.json", "model.safetensors", "preprocessor_config.json", "README.md"}
    assert {path.name for path in files} == expected_names | added_names
    assert {path.lstat().st_mode for path in files} == {stat.S_IFREG | 0o640}
    assert read_json(output / "preprocessor_config.json")["do_image_splitting"] is True
    assert NO_SPLITTING in (output / "README.md").read_text()


@pytest.mark.parametrize("has_rope_parameters", [False, True])
def test_config_keeps_the_fields_of_transformers_4(
    export_checkpoint, checkpoint, tmp_path, has_rope_parameters
):
    base = shutil.copytree(checkpoint("llava"), tmp_path / "base")
    config = read_json(base / "config.json")
    del config["dtype"], config["text_config"]["rope_parameters"]
    config["torch_dtype"] = "bfloat16"
    rope = {"rope_theta": 123456.0}
    if has_rope_parameters:
        rope = {"rope_parameters": rope | {"rope_type": "default"}}
    config["text_config"] |= rope
    (base / "config.json").write_text(json.dumps(config))
    output = export_checkpoint("llava", base)
    config["text_config"] |= {"mlp_bias": True, "rope_theta": 123456.0}
    expected = config | {"torch_dtype": "float32", "steerexp_folded": True}
    assert read_json(output / "config.json") == expected
    loaded = transformers.AutoConfig.from_pretrained(output).text_config
    assert loaded.rope_parameters == {"rope_theta": 123456.0, "rope_type": "default"}


def test_whisper_gets_the_files_that_converters_read(export_checkpoint, checkpoint, tiny):
    assert not (checkpoint("whisper") / "vocab.json").exists()
    output, tokenizer = (
        export_checkpoint("whisper", checkpoint("whisper")),
        tiny("whisper").tokenizer,
    )
    vocabulary = read_json(output / "vocab.json") | read_json(output / "added_tokens.json")
    assert vocabulary == tokenizer.get_vocab()
    assert "feature_size" in read_json(output / "preprocessor_config.json")
    assert transformers.AutoTokenizer.from_pretrained(output).get_vocab() == vocabulary


@pytest.mark.parametrize(
    ("family", "overrides", "expected"),
    [
        ("smolvlm", {}, NO_SPLITTING),
        ("smolvlm", {"processor": {"do_image_splitting": True}}, None),
        ("llava", {}, "images are padded to a square; model.template replaces the chat template"),
        ("llava", {"pad_to_square": False, "template": None}, None),
        (
            "llava",
            {"pad_to_square": False, "template": None, "adapter": f"{__name__}.CustomPrompt"},
            "the adapter CustomPrompt overrides render",
        ),
        ("qwen2_5_vl", {}, "max_pixels=1003520"),
        ("qwen2_5_omni", {}, None),  # on audio, where max_pixels has no effect
        ("whisper", {}, None),
    ],
)
def test_preprocessing_differences(checkpoint, family, overrides, expected):
    model = open_model(family, path=str(checkpoint(family)), **overrides)
    assert describe_preprocessing(model) == (expected or "the model's own")
    assert (format_preprocessing_note(model) is None) == (expected is None)


def test_reports_and_model_card_state_the_preprocessing(cli, tiny_run, tiny, tmp_path):
    expected = "images are padded to a square"
    some_vector(tiny("llava")).save(tmp_path / "v.safetensors")
    run = *tiny_run, "method=steer", "method.vector=v.safetensors"
    commands = {
        "run": run,
        "sweep": ("-m", "hydra.sweeper.ray=false", *run, "schedule.lambda=0.1,0.2"),
        "merged": ("task=report", "report.runs=[run]"),
    }
    for name, overrides in commands.items():
        assert expected in cli(*overrides, f"output_dir={name}").out, name
        assert expected in (tmp_path / name / "report.html").read_text(), name
    for name in "table.md", "table.tex":
        assert expected in (tmp_path / "merged" / name).read_text()
    assert expected in cli(*run, "task=export", "output_dir=file").out
    # The measurement keeps its preprocessing when a later export is configured with another.
    exported = "method=exported", "method.file=file/setting.safetensors", "benchmark=demo"
    own = "model.pad_to_square=false", "model.template=null"
    cli(*tiny_run[:3], *exported, *own, "task=export", "export.format=checkpoint", "output_dir=m")
    setting, measured = (tmp_path / "m/README.md").read_text().split("## What was measured")
    assert expected in measured
    assert expected not in setting
    assert "when the vector was fitted: not recorded" in setting
