"""MMHal-Bench, with a local server for a judge."""

import json
import zipfile

import pytest

from steerexp.core.errors import SteerexpError
from tests.benchmarks.helpers import png, respond, write_jsonl
from tests.benchmarks.test_answer_files import said
from tests.benchmarks.test_judge import judge

ROWS = [
    {"image_id": f"a{n}", "question_type": kind, "image_src": f"photos/7/{n}.png"}
    | {"image_content": ["Door", "Cat"], "question": "Who {}?", "gt_answer": "Nobody."}
    for n, kind in enumerate(["counting", "counting", "other", "other"])
]


def archive(folder, images=4):
    """A stand-in for the Hub's repository."""
    with zipfile.ZipFile(folder / "test_data.zip", "w") as zipped:
        zipped.writestr("response_template.json", json.dumps(ROWS))
        for n in range(images):
            zipped.writestr(f"images/{n}.png", png(n)["bytes"])
    return str(folder)


@pytest.fixture
def mmhal(make, tmp_path):
    write_jsonl(tmp_path / "response_template.json", [ROWS])
    return lambda **settings: make("mmhal", root=tmp_path, judge=settings)


def test_ratings_are_read_our_way_and_the_authors(mmhal):
    script = {
        "@0": ["It is sound.\nRating: 5, very informative"],
        "@1": ["**Rating:** 3"],
        "@2": ["Rating: 9", "Rating: 1"],
        "@3": ["I cannot say."],
    }
    with judge(script) as (settings, _):
        benchmark = mmhal(**settings)
        metrics = benchmark.score(respond(benchmark.samples(), list(script)))
    assert (metrics["rating"], metrics["counting/rating"], metrics["judge_failures"]) == (3, 4, 1)
    assert metrics["hallucination_rate"] == pytest.approx(1 / 3)
    assert metrics["informative_rate"] == pytest.approx(2 / 3)
    assert (metrics["official/rating"], metrics["official/hallucination_rate"]) == (1.5, 0.75)


def test_refusing_every_question_is_no_gain(mmhal, cli, tmp_path):
    rows = [
        {"id": row["image_id"], "response": "Unsure.", "baseline_response": "A ghost."}
        for row in ROWS
    ]
    with judge({"Unsure.": ["Rating: 3"], "A ghost.": ["Rating: 2"]}) as (settings, _):
        cli(
            *("task=score", "benchmark=mmhal", f"benchmark.root={tmp_path}", "output_dir=run"),
            *(f"benchmark.judge.{key}={value}" for key, value in settings.items()),
            *(f"predictions={write_jsonl(tmp_path / 'a.jsonl', rows)}", "wandb.enabled=false"),
        )
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert (metrics["rating"], metrics["verdict"]) == (3, "degenerate")


@pytest.mark.parametrize("text", ["{}|{}|{}|{}", "x = {}\ntemplate = '''{}|{}|{}|{}'''\ny = {}\n"])
def test_the_authors_prompt_is_taken_from_a_text_or_their_script(mmhal, tmp_path, text):
    (tmp_path / "prompt").write_text(text)
    benchmark = mmhal(official_prompt=tmp_path / "prompt")
    [answer] = respond(benchmark.samples()[:1], "<think>Hm</think>A cat.")
    assert benchmark.request(answer) == "Door, Cat|Who {}?|Nobody.|A cat."


@pytest.mark.parametrize(("text", "fault"), [("{} {}", "nor a prompt with four"), ("", "is empty")])
def test_a_wrong_prompt_file_shows_before_any_answer(mmhal, tmp_path, text, fault):
    (tmp_path / "prompt").write_text(text)
    with pytest.raises(SteerexpError, match=fault):
        mmhal(official_prompt=tmp_path / "prompt").samples()


def test_the_export_is_the_authors_template_filled_in(make, data, tmp_path):
    benchmark = make("mmhal", root=data / "official/mmhal")
    samples = benchmark.samples()
    [file] = benchmark.export(respond(samples, lambda sample: sample.id), tmp_path)
    template = json.loads((data / "official/mmhal/response_template.json").read_text())
    assert json.loads(file.read_text()) == [r | {"model_answer": r["image_id"]} for r in template]
    assert said(file, benchmark) == {sample.id: sample.id for sample in samples}


def test_the_hubs_archive_is_unpacked(make, tmp_path):
    (tmp_path / "hub").mkdir()
    samples = make("mmhal", hub=archive(tmp_path / "hub")).samples()
    assert [s.media[0].source.read_bytes() for s in samples] == [png(n)["bytes"] for n in range(4)]
    (tmp_path / "part").mkdir()
    with pytest.raises(SteerexpError, match=r"lacks 3\.png"):
        make("mmhal", hub=archive(tmp_path / "part", images=3)).samples()
