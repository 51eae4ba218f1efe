"""AMBER's two tasks, on its real annotations and on a made-up copy."""

import hashlib
import json
from collections import Counter

import pytest

from steerexp.benchmarks.amber_base import ANNOTATIONS
from steerexp.core.errors import SteerexpError
from steerexp.scoring.amber_objects import Lexicon
from tests.benchmarks.helpers import png, respond, write_jsonl
from tests.benchmarks.test_answer_files import said

TRUTH = ["forest", "tree", "dog", "sofa", "man", "man"]
RELATIONS = {name: [] for name in (*TRUTH, "cat", "couch", "bird", "sun", "light", "vase", "can")}
RELATIONS |= {"forest": ["tree"], "bird": ["pigeon"], "watch": []}
LABELS = [
    {"type": "generative", "truth": TRUTH, "hallu": ["bird", "sun"]},
    {"type": "discriminative-hallucination", "truth": "no"},
    {"type": "discriminative-attribute-state", "truth": "no"},
    {"type": "discriminative-attribute-number", "truth": "yes"},
    {"type": "discriminative-relation", "truth": "yes"},
    {"type": "relation", "truth": "no"},
]
HUB_ROWS = [{"question_id": 1, "image": png(1), "truth": TRUTH}]


def write_data(folder, labels=LABELS):
    """The authors' data/ folder."""
    queries = [{"id": n, "image": "AMBER_1.jpg", "query": f"Question {n}?"} for n in range(1, 7)]
    write_jsonl(folder / "query/query_all.json", [queries])
    write_jsonl(folder / "annotations.json", [[{"id": n} | x for n, x in enumerate(labels, 1)]])
    write_jsonl(folder / "relation.json", [RELATIONS])
    (folder / "safe_words.txt").write_text("light\n")
    return folder


@pytest.fixture
def root(tmp_path):
    return write_data(tmp_path / "AMBER/data").parent


def test_the_real_files_are_those_pinned_and_hold_both_tasks(make, data):
    root = data / "official/amber"
    for name, sha256 in ANNOTATIONS.sha256.items():
        assert hashlib.sha256((root / name.split("/")[-1]).read_bytes()).hexdigest() == sha256
    samples = make("amber", root=root).samples()
    assert Counter((s.subsets[-1], s.answer) for s in samples) == {
        ("existence", "no"): 4924,
        ("relation", "yes"): 975,
        ("relation", "no"): 689,
    } | {
        (kind, gold): size // 2
        for kind, size in [("state", 4764), ("number", 2072), ("action", 792)]
        for gold in ("yes", "no")
    }
    generative = make("amber_generative", root=root)
    samples = generative.samples()
    metrics = generative.score(respond(samples, lambda s: ", a ".join(["A", *s.answer])))
    assert (len(samples), metrics["chair"], metrics["official/chair"]) == (1004, 0, 0)


def test_the_script_takes_only_a_bare_yes_or_no_and_counts_no_as_positive(make, root, tmp_path):
    benchmark = make("amber", root=root)
    answers = respond(benchmark.samples(), ["No", "no, it is not.", "No", "Yes", "Hmm"])
    metrics = benchmark.score(answers)
    assert (metrics["accuracy"], metrics["official/accuracy"]) == (3 / 5, 2 / 5)
    assert (metrics["official/precision"], metrics["official/recall"]) == (1 / 2, 1 / 3)
    assert (metrics["official/f1"], metrics["no_f1"]) == pytest.approx((0.4, 2 / 3))
    assert (metrics["attribute/accuracy"], metrics["official/existence/f1"]) == (0.5, 1)
    [file] = benchmark.export(answers, tmp_path)
    assert json.loads(file.read_text())[1::3] == [
        {"id": 3, "response": "No"},
        {"id": 6, "response": "Hmm"},
    ]


@pytest.mark.parametrize(
    ("text", "official", "ours"),
    [  # CHAIR, Cover and Cog
        ("A man sits on a couch.", (0, 2 / 6, 0), (0, 2 / 5, 0)),
        ("There is a pigeon, a bird and a light.", (2 / 3, 0, 1 / 2), (2 / 3, 0, 1 / 2)),
        ("There is a cat.", (0, 1 / 6, 0), (1, 0, 0)),
        ("A tree stands in a forest.", (0, 1 / 6, 0), (0, 2 / 5, 0)),
        ("Birds fly over men and vases.", (0, 0, 0), (2 / 3, 1 / 5, 1 / 2)),
        ("A dog can be seen, and they watch it.", (0, 1 / 6, 0), (0, 1 / 5, 0)),
        ("He eats a hot dog.", (0, 1 / 6, 0), (0, 0, 0)),
        ("<think> a sun </think> A dog.", (1 / 2, 1 / 6, 1 / 2), (0, 1 / 5, 0)),
    ],
)
def test_a_description_is_scored_the_authors_way_and_ours(make, root, text, official, ours):
    benchmark = make("amber_generative", root=root)
    metrics = benchmark.score(respond(benchmark.samples(), text))
    for script, expected in ("official/", official), ("", ours):
        assert tuple(metrics[script + name] for name in ("chair", "cover", "cog")) == expected
        assert metrics[f"{script}hal"] == (expected[0] > 0)


def test_real_captions_have_the_nouns_that_nltk_finds_and_a_few_more(data):
    """NLTK 3.8.1 and WordNet find 4,545. Its tagger takes some, such as couch, for adjectives."""
    relations = json.loads((data / "official/amber/relation.json").read_text())
    lexicon = Lexicon(relations, [], is_official=True)
    lines = (data / "answers/llava7b_captions.jsonl").read_text().splitlines()
    nouns = [noun for line in lines for noun in lexicon.nouns(json.loads(line)["caption"])]
    assert 4545 <= len(nouns) < 4545 * 1.025


def test_hallucinated_words_are_marked(make, root):
    benchmark, text = make("amber_generative", root=root), "<think>x</think>A dog and two Pigeons."
    mark = benchmark.mark(*respond(benchmark.samples(), text))
    assert (mark.score, [text[start:end] for start, end in mark.hallucinated]) == (0, ["Pigeons"])


def test_one_answer_file_serves_both_tasks(make, root, tmp_path):
    rows = [{"id": n, "response": f"@{n}"} for n in range(1, 7)]
    file = write_jsonl(tmp_path / "all.json", [rows])
    assert said(file, make("amber_generative", root=root)) == {"1": "@1"}
    assert said(file, make("amber", root=root)) == {str(n): f"@{n}" for n in range(2, 7)}
    with pytest.raises(SteerexpError, match="unknown ids 1; lacks the ids 2"):
        said(write_jsonl(file, [rows[:1]]), make("amber", root=root))


def test_photos_come_from_the_root_or_the_hub(make, publish, root):
    photo = write_jsonl(root / "images/AMBER_1.jpg", [])
    for source in {"root": root}, {"path": root / "data/query/query_all.json"}:
        assert make("amber", **source).samples()[0].media[0].source == photo
    benchmark = make("amber", annotations=root / "data", hub=publish(HUB_ROWS, "train"))
    assert {s.media[0].source.read_bytes() for s in benchmark.samples()} == {png(1)["bytes"]}
    other = publish([HUB_ROWS[0] | {"truth": ["cat"]}], "train", name="other")
    with pytest.raises(SteerexpError, match="not those of id 1"):
        make("amber", annotations=root / "data", hub=other).samples()


@pytest.mark.parametrize(
    ("preset", "labels", "message"),
    [
        ("amber", LABELS[:3], "no question with id 4"),
        ("amber", [*LABELS[:5], {"type": "other", "truth": "no"}], "type 'other' is none of"),
        ("amber_generative", [LABELS[0] | {"hallu": ["yeti"]}], r"relation\.json lacks yeti"),
    ],
)
def test_faulty_annotations_are_named(make, root, preset, labels, message):
    write_data(root / "data", labels)
    with pytest.raises(SteerexpError, match=message):
        make(preset, root=root).samples()
