"""RePOPE, on its real labels and real answers to POPE."""

import hashlib
import json
from dataclasses import replace

import pytest

from steerexp.benchmarks import repope
from steerexp.core.errors import SteerexpError
from tests.benchmarks.helpers import respond, serve, write_jsonl
from tests.benchmarks.test_answer_files import said, saved

KINDS = {"random": 2774, "popular": 2727, "adversarial": 2684}
ROWS = [
    {"question_id": n, "image": "1.jpg", "text": f"Is there a {thing} in the image?", "label": gold}
    for n, (thing, gold) in enumerate([("dog", "yes"), ("cat", "yes"), ("cow", "no")], 1)
]


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def official(make, data):
    files = {"root": data / "official", "annotations": data / "official/repope"}
    return lambda **settings: make("repope", **files | settings)


@pytest.fixture
def small(make, tmp_path):
    """The authors' layout. They dropped the dog, and found that there is no cat."""
    write_jsonl(tmp_path / "annotations/coco_pope_random.json", ROWS)
    corrected = [ROWS[1] | {"label": "no"}, ROWS[2] | {"label": "yes"}]
    write_jsonl(tmp_path / "annotations/coco_repope_random.json", corrected)
    return lambda **settings: make("repope", root=tmp_path, kinds=["random"], **settings)


def test_popes_questions_get_the_authors_labels(official, data):
    benchmark = official()
    samples = benchmark.samples()
    expected = {
        f"{kind}/{row['question_id']}": row["label"]
        for kind in KINDS
        for row in lines(data / f"official/repope/coco_repope_{kind}.json")
    }
    assert (len(samples), len(expected)) == (9000, sum(KINDS.values()))
    assert {sample.id: sample.answer for sample in samples if sample.answer} == expected
    assert "edition" not in benchmark.notes()
    alone = official(root=data / "official/repope", annotations=None).samples()
    assert {sample.id: sample.answer for sample in alone} == expected
    for name, sha256 in repope.ANNOTATIONS.sha256.items():
        assert hashlib.sha256((data / "official/repope" / name).read_bytes()).hexdigest() == sha256


def test_a_pope_run_on_a_draw_is_scored_again(cli, make, data, tmp_path):
    samples = make("pope", root=data / "official", limit=20).samples()
    rows = [
        {"id": s.id, "media": str(s.media[0]), "prompt": s.prompt, "response": s.answer}
        for s in samples
    ]
    write_jsonl(tmp_path / "pope/predictions.jsonl", rows)
    cli(
        *("task=score", "benchmark=repope", f"benchmark.root={data}/official"),
        *(f"benchmark.annotations={data}/official/repope", "benchmark.limit=20"),
        *("predictions=pope", "output_dir=again", "wandb.enabled=false"),
    )
    old = {sample.id: sample.answer for sample in samples}
    unchanged = [
        old[id_] == row["label"]
        for kind in KINDS
        for row in lines(data / f"official/repope/coco_repope_{kind}.json")
        if (id_ := f"{kind}/{row['question_id']}") in old
    ]
    metrics = json.loads((tmp_path / "again/metrics.json").read_text())
    assert metrics["accuracy"] == pytest.approx(sum(unchanged) / len(unchanged))
    assert metrics["accuracy"] < 1


def test_llavas_answers_to_the_edition_of_2023_are_scored(official, data):
    benchmark = official(root=data / "answers/pope_2023")
    metrics = benchmark.score(saved(data / "answers/llava13b_pope.jsonl", benchmark))
    texts = {row["question_id"]: row["text"] for row in lines(data / "answers/llava13b_pope.jsonl")}
    for kind, offset in ("adversarial", 0), ("popular", 20_000_000):  # their ids have not changed
        rows = lines(data / f"official/repope/coco_repope_{kind}.json")
        pairs = [(row["label"], texts[offset + row["question_id"]].lower()) for row in rows]
        hits, wrong = pairs.count(("yes", "yes")), sum(gold != text for gold, text in pairs)
        expected = pytest.approx(2 * hits / (2 * hits + wrong))
        assert metrics[f"{kind}/f1"] == metrics[f"official/{kind}/f1"] == expected
    assert "of RePOPE's 8185 questions" in benchmark.caveats()["edition"]


def test_the_official_figures_leave_out_what_cannot_be_read(small):
    benchmark = small()
    metrics = benchmark.score(respond(benchmark.samples(), ["Yes", "I cannot tell", "Hmm"]))
    assert (metrics["accuracy"], metrics["unparsed_rate"]) == (0, 1)
    assert (metrics["official/accuracy"], metrics["official/unparsed_rate"]) == (1, 0.5)


def test_the_authors_answer_file_has_only_the_questions_that_they_kept(small, tmp_path):
    records = {
        row["question_id"]: {"question_id": row["question_id"], "text": row["text"]}
        | {"response": str(row["question_id"])}
        for row in ROWS[1:]
    }
    file = write_jsonl(tmp_path / "answers.json", [{"random": records}])
    assert said(file, small(ask_dropped=False)) == {"random/2": "2", "random/3": "3"}
    with pytest.raises(SteerexpError, match=r"lacks the ids random/1.*ask_dropped=false"):
        said(file, small())


def test_labels_are_downloaded_once_where_there_is_no_copy(small, tmp_path, monkeypatch):
    file = tmp_path / "annotations/coco_repope_random.json"
    bodies = [file.read_bytes()]
    hashes = {file.name: hashlib.sha256(bodies[0]).hexdigest()}
    file.unlink()
    with serve(lambda request: (200, bodies.pop()) if bodies else (503, b"")) as url:
        pinned = replace(repope.ANNOTATIONS, url=url, sha256=hashes)
        monkeypatch.setattr(repope, "ANNOTATIONS", pinned)
        for _ in range(2):
            assert [sample.answer for sample in small().samples()] == [None, "no", "yes"]
        with pytest.raises(SteerexpError, match=r"download RePOPE's.*set benchmark\.annotations"):
            small(cache_dir=tmp_path / "empty").samples()


def test_other_questions_than_popes_are_refused(small, tmp_path):
    others = [row | {"image": "2.jpg"} for row in ROWS]
    with pytest.raises(SteerexpError, match="labels none of the questions"):
        small(path=write_jsonl(tmp_path / "mine_random.json", others)).samples()
    with pytest.raises(SteerexpError, match="must hold one of random"):
        small(path=write_jsonl(tmp_path / "mine.json", ROWS)).samples()
    with pytest.raises(SteerexpError, match=r"holds none of coco_repope_random\.json"):
        small(annotations=write_jsonl(tmp_path / "other/x.json", ROWS).parent).samples()
