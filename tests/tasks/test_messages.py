"""Printed commands run as printed, and errors name the accepted input."""

import shlex
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from steerexp.sweeps.overrides import escape_interpolations


@given(st.lists(st.sampled_from(["${", "}", "\\", "x", "$", " ", "seed", "'"])).map("".join))
def test_escaped_values_resolve_to_themselves(text):
    values = {"seed": 1, "text": text, "nested": {"items": [text, None]}}
    escaped = OmegaConf.create(escape_interpolations(values))
    assert OmegaConf.to_container(escaped, resolve=True) == values


def test_tune_prints_a_command_that_keeps_literal_interpolations(cli, tiny_run):
    printed = cli(
        *tiny_run,
        *("task=tune", "method=vs", "tune.pushes=[1]", "tune.layers=[all]"),
        r"model.template='Price \${x}, \${seed}: {media} {question}'",
        r"output_dir='out \${y}'",
    ).out
    command = shlex.split(printed.partition("To reuse: python -m steerexp")[2])
    cli(*command, "wandb.enabled=false", "output_dir=again")
    config = yaml.safe_load(Path("again/config.yaml").read_text())
    assert config["model"]["template"] == "Price ${x}, ${seed}: {media} {question}"


@pytest.mark.parametrize("argument", ["wandb.tags=[a=1,${price}]", "wandb.tags=a,${price}"])
def test_suggested_list_escapes_interpolations(cli, monkeypatch, argument):
    configs = []
    monkeypatch.setattr("steerexp.tasks.dispatch.run", configs.append)
    with pytest.raises(SystemExit) as refusal:
        cli(argument)
    suggestion = str(refusal.value).partition(". To pass it as text")[0].rpartition("rite ")[2]
    cli(*shlex.split(suggestion))
    assert configs[0].wandb.tags[1] == "${price}"


@pytest.mark.parametrize("family", ["llava", "qwen2_audio", "whisper"])
def test_fitting_on_an_unlabelled_directory_names_the_label_files(cli, checkpoint, family):
    Path("plain").mkdir()
    model = f"model={family}", f"model.path={checkpoint(family)}"
    with pytest.raises(SystemExit, match=r"^error: .*metadata\.\* or labels\.\* \(\.csv.*$"):
        cli("task=calibrate", "method=fitted", *model, "calibration.root=plain")
