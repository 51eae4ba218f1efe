"""A merged report identifies runs by the content of their files, not by the paths."""

import shutil
from pathlib import Path

import pytest
import torch
import yaml

from steerexp import Vector
from steerexp.experiment.provenance import scored_data
from tests.report.helpers import configured, write_rows
from tests.report.test_sweeps import read_csv


@pytest.fixture(autouse=True)
def _skip_figures(monkeypatch):
    monkeypatch.setattr("steerexp.report.publish.write_run_page", lambda *_: None)
    monkeypatch.setattr("steerexp.tasks.report.save_figures", lambda *_: {})


@pytest.fixture
def evaluate(cli, tiny_run):
    return lambda seed, *overrides: cli(
        *tiny_run,
        "decoding.max_new_tokens=1",
        f"seed={seed}",
        f"output_dir=runs/{seed}",
        *overrides,
    )


@pytest.fixture
def merge(cli):
    def merge_runs():
        """Return the steered rows as (model, method, whether it pools several seeds)."""
        cli("task=report", "report.runs=[runs]", "output_dir=merged")
        return [
            (row["model"], row["method"], bool(row.get("custom accuracy (%) sd")))
            for row in read_csv(Path("merged/table.csv"))
            if row["method"] != "none"
        ]

    return merge_runs


def remove_digests(run_directory):
    """Leave the config.yaml that release 0.2.0 wrote."""
    file = Path(run_directory, "config.yaml")
    config = yaml.safe_load(file.read_text())
    del config["environment"]["plan"], config["environment"]["model_files"]
    file.write_text(yaml.safe_dump(config))


def test_setting_files_are_pooled_by_content(cli, tiny_run, evaluate, merge):
    for seed, (strength, directory) in enumerate([(0.01, "a"), (5, "a"), (0.01, "b")]):
        export = "task=export", "method=vs", f"schedule.lambda={strength}"
        cli(*tiny_run[:3], *export, f"output_dir={directory}")
        evaluate(seed, "method=exported", f"method.file={directory}/setting.safetensors")
    _, methods, is_pooled = zip(*merge(), strict=True)
    assert is_pooled == (True, False)
    assert all(method.startswith("exported content=") for method in methods)
    for seed in range(3):
        remove_digests(f"runs/{seed}")
    assert not any(is_pooled for *_, is_pooled in merge())


def test_vectors_are_pooled_by_content(evaluate, merge):
    for seed, (value, name) in enumerate([(1, "a"), (2, "a"), (1, "b")]):
        Vector(torch.full((6, 32), value)).save(name)
        evaluate(seed, "method=steer", f"method.vector={name}")
    _, methods, is_pooled = zip(*merge(), strict=True)
    assert is_pooled == (True, False)
    assert all(method.startswith("steer vector=") for method in methods)


def test_models_are_pooled_by_content(evaluate, merge, checkpoint):
    evaluate(0, "method=vs")
    shutil.copytree(checkpoint("llava"), "copy")
    evaluate(1, "method=vs", "model.path=copy")
    evaluate(2, "method=vs")
    remove_digests("runs/2")
    assert merge() == [("llava", "vs", True)]
    template_file = Path("copy/chat_template.jinja")
    template_file.write_text("Be brief. " + template_file.read_text())
    evaluate(3, "method=vs", "model.path=copy")
    (first_model, _, first_is_pooled), (second_model, _, second_is_pooled) = merge()
    assert first_model != second_model
    assert (first_is_pooled, second_is_pooled) == (True, False)


def test_saved_responses_at_one_path_are_not_pooled(cli, merge):
    row = {"id": "1", "image": "a.jpg", "question": "A dog?", "answer": "no"}
    for seed, response in enumerate(["no", "No."]):
        write_rows(Path("q.jsonl"), [row | {"response": response}])
        score = "task=score", "benchmark=custom", "benchmark.path=q.jsonl", "predictions=q.jsonl"
        cli(*score, f"seed={seed}", f"output_dir=runs/{seed}")
    assert [is_pooled for *_, is_pooled in merge()] == [False, False]


def test_judge_prompt_content_is_part_of_the_data_digest(tmp_path):
    prompt_file, digests = tmp_path / "prompt.txt", set()
    benchmark = configured(
        "benchmark=mmvet", f"benchmark.judge.official_prompt={prompt_file}"
    ).benchmark
    for prompt in "Be strict.", "Be lenient.", "Be strict.":
        prompt_file.write_text(prompt)
        digests.add(scored_data(type(benchmark).parse(benchmark.model_dump()), [], False))
    assert len(digests) == 2
