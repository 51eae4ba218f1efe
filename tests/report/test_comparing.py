"""Which runs share a baseline, and how the others are told apart."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from steerexp.benchmarks import Answer, Sample
from steerexp.experiment.provenance import scored_data
from steerexp.experiment.records import Run, by_context
from steerexp.experiment.results import Result, write_result
from steerexp.media import Medium
from steerexp.report.results_table import paper_table
from tests.report.helpers import chair_config, configured, write_rows

SAMPLES = [
    Sample(str(n), (Medium("image", bytes([n])),), "A dog?", ["yes", "no"][n % 2]) for n in range(4)
]


def stored(folder, method, samples=SAMPLES, weights="a" * 32, path="q.jsonl"):
    path = write_rows(folder / path, [{"image": "a.png", "question": "A dog?", "answer": "yes"}])
    config = configured("benchmark=custom", f"benchmark.path={path}", f"method={method}")
    answers = [Answer(sample, "yes") for sample in samples]
    write_result(Result(config, folder / method, answers, answers, None, {}, {"weights": weights}))
    return Run.read(folder / method)


def rows(*runs):
    return [(row[0].text, row[1].text) for row in paper_table(runs).rows]


def changed(**fields):
    return {"samples": [replace(SAMPLES[0], **fields), *SAMPLES[1:]]}


@pytest.mark.parametrize(
    ("change", "mark"),
    [
        (changed(answer="no"), "data="),
        (changed(prompt="A cat?"), "data="),
        (changed(details={"note": {"b", "a"}, (1, 2): object()}), "data="),
        (changed(media=(Medium("image", b"other"),)), "data="),
        ({"samples": SAMPLES[:2]}, "questions="),
        ({"weights": "b" * 32}, "weights="),
    ],
)
def test_runs_on_other_data_or_weights_get_rows_of_their_own(tmp_path, change, mark):
    runs = stored(tmp_path, "vs"), stored(tmp_path, "avs", **change)
    models, methods = zip(*rows(*runs), strict=True)
    assert methods == ("none", "vs", "none", "avs")
    assert models[0] == models[1] != models[2] == models[3]
    assert all(mark in model for model in models)
    assert len(by_context(runs)) == 2


def test_other_weights_share_no_row_even_on_other_benchmarks(tmp_path):
    other = stored(tmp_path, "avs", SAMPLES[:2], weights="b" * 32, path="other.jsonl")
    models = {model for model, _ in rows(stored(tmp_path, "vs"), other)}
    assert models == {"smolvlm weights=aaaaaaaa", "smolvlm weights=bbbbbbbb"}


def test_the_same_data_at_another_path_is_compared(tmp_path):
    runs = stored(tmp_path, "vs"), stored(tmp_path, "avs", path="copy.jsonl")
    assert rows(*runs) == [("smolvlm", "none"), ("smolvlm", "vs"), ("smolvlm", "avs")]
    assert [*by_context(runs)] == ["smolvlm on custom"]


def test_another_vocabulary_is_other_data(tmp_path):
    benchmark, digests = chair_config(tmp_path).benchmark, set()
    for n, synonyms in enumerate(["dog, zorp", "dog, blick", "dog, zorp"]):
        (file := tmp_path / f"{n}.txt").write_text(synonyms)
        other = type(benchmark).parse(benchmark.model_dump() | {"synonyms": file})
        digests.add(scored_data(other, benchmark.samples(), has_media=False))
    assert len(digests) == 2


def test_runs_of_the_first_release_are_marked_and_kept_apart(tmp_path):
    today = stored(tmp_path, "vs")
    file = stored(tmp_path, "avs").folder / "config.yaml"
    config = yaml.safe_load(file.read_text())
    del config["provenance"]
    file.write_text(yaml.safe_dump(config))
    baselines = [model for model, method in rows(today, Run.read(file.parent)) if method == "none"]
    assert baselines == ["smolvlm scoring=v2", "smolvlm scoring=v1"]


def test_runs_of_the_first_release_are_told_apart_by_their_data_digest(tmp_path):
    first = Run.read(shutil.copytree(Path(__file__).parents[1] / "run_v1", tmp_path / "run"))
    other = replace(first, metrics={**first.metrics, "data_digest": "0"})
    assert len(by_context([first, replace(first), other])) == 2
