"""Answer files of other programs, and our exports, are matched to their questions or refused."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from steerexp.core.errors import SteerexpError
from steerexp.core.spreadsheets import defused, restored
from steerexp.experiment.predictions import read_predictions
from tests.benchmarks.helpers import respond, write_jsonl
from tests.benchmarks.test_hub import SETS

ABSENT = {"adversarial": "wolf", "random": "kite", "popular": "person"}
IMAGE = "COCO_val2014_000000000042.jpg"


def saved(path, benchmark, arm="answers"):
    return read_predictions(path, benchmark, benchmark.samples())[arm]


def said(path, benchmark):
    return {answer.sample.id: answer.text for answer in saved(path, benchmark)}


def asked(kind, number):
    """As in POPE, the kinds share the questions whose answer is yes."""
    return f"Is there a {'dog' if number == 1 else ABSENT[kind]} in the image?"


def llava(id_, prompt, text):
    return {"question_id": id_, "prompt": f"{prompt}\nBe brief.", "text": text, "answer_id": "x"}


def vcd(kind):
    return [llava(n, asked(kind, n), f"{kind}/{n}") | {"image": IMAGE} for n in (2, 1)]


@pytest.fixture
def pope(make, tmp_path):
    for kind in ABSENT:
        rows = [
            {"question_id": n, "image": IMAGE, "text": asked(kind, n), "label": label}
            for n, label in enumerate(["yes", "no"], 1)
        ]
        write_jsonl(tmp_path / f"pope/coco_pope_{kind}.json", rows)
    return lambda **settings: make("pope", root=tmp_path, **settings)


def pope_files(layout):
    """Files in which each response is the id of the sample that it answers."""
    pairs = [(block, kind, n) for block, kind in enumerate(ABSENT) for n in (2, 1)]
    return {
        "llava": {"a.jsonl": [llava(b * 10**7 + n, asked(k, n), f"{k}/{n}") for b, k, n in pairs]},
        "vcd": {f"llava15_{kind}_answers.jsonl": vcd(kind) for kind in ABSENT},
        "lmms-eval": {
            "samples.jsonl": [
                {
                    "doc_id": place,
                    "doc": {"id": place, "question_id": n, "category": k, "answer": "no"},
                    "input": asked(k, n),
                    "filtered_resps": [f"{k}/{n}"],
                    "pope_f1_score": {"question_id": n, "prediction": "yes"},
                }
                for place, (_, k, n) in enumerate(pairs)
            ]
        },
        "no ids": {
            "a.jsonl": [
                {"image_id": 42, "question": asked(k, n), "category": k, "prediction": f"{k}/{n}"}
                for _, k, n in pairs
            ]
        },
    }[layout]


@pytest.mark.parametrize("layout", ["llava", "vcd", "lmms-eval", "no ids"])
def test_each_pope_row_finds_its_question(pope, tmp_path, layout):
    for name, rows in pope_files(layout).items():
        write_jsonl(tmp_path / "answers" / name, rows)
    found = said(tmp_path / "answers", pope())
    assert list(found) == list(found.values()) == [sample.id for sample in pope().samples()]


@pytest.mark.parametrize(
    ("name", "rows", "message"),
    [
        ("a", vcd("popular"), "row 1: it answers .*person.*random/2 is .*kite"),
        ("a", [row | {"image": "cat.png"} for row in vcd("random")], "about cat, but .* about 42"),
        ("a_popular", [{"question_id": n, "text": "No"} for n in (1, 2)], "belongs to popular"),
        ("a", vcd("random")[:1], "lacks the ids random/1"),
        ("a", vcd("random") * 2, "repeats the ids random/2"),
        ("a", [{"question_id": n, "answer": "no"} for n in (1, 2)], "surely holds responses"),
        ("a", [{"question": asked("random", n), "pred": "no"} for n in (1, 2)], "their order"),
        ("a", [{"id": 1, "prediction": "no", "model_output": "yes"}], "in each of prediction"),
    ],
)
def test_a_file_that_may_answer_other_questions_is_refused(pope, tmp_path, name, rows, message):
    with pytest.raises(SteerexpError, match=message):
        saved(write_jsonl(tmp_path / f"{name}.jsonl", rows), pope(kinds=["random"]))


def test_a_question_file_is_never_scored_as_answers(pope, make, tmp_path):
    clips = write_jsonl(tmp_path / "t.jsonl", [{"id": 1, "audio": "a.wav", "text": "go"}])
    questions = tmp_path / "pope/coco_pope_random.json"
    for path, benchmark in {
        questions: pope(path=questions),
        clips: make("asr", path=clips),
    }.items():
        with pytest.raises(SteerexpError, match="surely holds responses"):
            saved(path, benchmark)


def test_rows_that_nothing_tells_apart_must_say_the_same(pope, tmp_path):
    rows = [llava(n, asked(kind, n), "yes" if n == 1 else kind) for kind in ABSENT for n in (1, 2)]
    found = said(write_jsonl(tmp_path / "a.jsonl", rows), pope())
    assert (found["popular/1"], found["popular/2"]) == ("yes", "popular")
    rows[0]["text"] = "no"
    with pytest.raises(SteerexpError, match="could answer any of random/1 or popular/1"):
        saved(write_jsonl(tmp_path / "a.jsonl", rows), pope())


def test_a_run_is_scored_again_whatever_its_instructions_and_paths(pope, tmp_path):
    rows = [
        {"id": s.id, "media": f"C:\\old\\{IMAGE}", "prompt": s.prompt, "response": s.id}
        for s in pope(prompt="Look closely. {question} Yes or no?").samples()
    ]
    write_jsonl(tmp_path / "run/predictions.jsonl", rows)
    (tmp_path / "run/metrics.json").write_text("{}")
    assert list(said(tmp_path / "run", pope()).values()) == [row["id"] for row in rows]


def test_a_question_that_only_starts_alike_is_another(make, tmp_path):
    table = write_jsonl(tmp_path / "t.jsonl", [{"image": "a.jpg", "question": "Is Zoë a dog?"}])
    row = {"id": 1, "question": "is zoe\u0308 a  DOG? Say yes or no.", "response": "no"}
    assert said(write_jsonl(tmp_path / "a.jsonl", [row]), make("custom", path=table)) == {"1": "no"}
    write_jsonl(tmp_path / "a.jsonl", [row | {"question": "Is Zoë a dog bed?"}])
    with pytest.raises(SteerexpError, match="dog bed"):
        saved(tmp_path / "a.jsonl", make("custom", path=table))


def test_a_medium_alone_does_not_stand_for_a_question(make, tmp_path):
    table = write_jsonl(tmp_path / "t.jsonl", [{"image": "a.jpg", "question": "A dog?"}])
    path = write_jsonl(tmp_path / "a.jsonl", [{"id": 9, "image": "a.jpg", "response": "no"}])
    with pytest.raises(SteerexpError, match="unknown ids 9"):
        saved(path, make("custom", path=table))


def test_revised_options_are_another_question(make, tmp_path):
    row = {"id": "x", "audio_id": "a.wav", "question": "Who?", "choices": ["cat", "dog"]}
    mmau = make("mmau", path=write_jsonl(tmp_path / "t.jsonl", [row]))
    path = write_jsonl(tmp_path / "a.jsonl", [row | {"model_output": "A"}])
    assert said(path, mmau) == {"x": "A"}
    write_jsonl(path, [row | {"model_output": "A", "choices": ["dog", "cat"]}])
    with pytest.raises(SteerexpError, match="its options are"):
        saved(path, mmau)


def test_mme_rows_are_found_by_subtask_image_and_question(make, tmp_path):
    (root := tmp_path / "tool").mkdir()
    for subtask in ("OCR", "artwork"):
        lines = "1.jpg\tA? Please answer yes or no.\tYes\r\n1.jpg\tB?\tNo\r\n"
        (root / f"{subtask}.txt").write_bytes(lines.encode())
    folders = {"ocr": "OCR", "artwork": "artwork/images"}
    rows = [
        llava(f"{folder}/1.png", question, f"{subtask}/1/{number}")
        for subtask, folder in folders.items()
        for number, question in ((2, "B?"), (1, "A?"))
    ]
    found = said(write_jsonl(tmp_path / "a.jsonl", rows), make("mme", root=root))
    assert list(found.values()) == ["artwork/1/1", "artwork/1/2", "ocr/1/1", "ocr/1/2"]
    with pytest.raises(SteerexpError, match="surely holds responses"):
        saved(root, make("mme", root=root))


def test_llavas_textvqa_ids_are_those_of_the_images(make, tmp_path):
    rows = [
        {"question_id": n, "image_id": "00ab", "question": f"{word}?", "answers": ["x"]}
        for n, word in enumerate(["what", "who"])
    ]
    answers = [llava("00ab", f"{word}?\nReference OCR token: X", word) for word in ("Who", "What")]
    textvqa = make("textvqa", path=write_jsonl(tmp_path / "t.jsonl", rows))
    assert said(write_jsonl(tmp_path / "a.jsonl", answers), textvqa) == {"0": "What", "1": "Who"}


@pytest.mark.parametrize(
    "preset",
    sorted([*SETS.keys() - {"asr", "pope", "hallusionbench"}, "auhallqa", "auhallqa_2025"]),
)
def test_every_export_reads_back(make, publish, tmp_path, preset):
    if preset in SETS:
        split, config, rows, *_ = SETS[preset]
        (tmp_path / "synonyms.txt").write_text("dog, puppy\n")
        settings = {"synonyms": tmp_path / "synonyms.txt"} if preset == "chair" else {}
        benchmark = make(preset, hub=publish(rows, split, config), **settings)
    else:
        rows = [
            {"entry_id": n, "audio_index": "-Y7", "prompt_text": "Dog?", "label": truth}
            | {"audio": "files/7.wav", "query": "Dog?", "ground_truth": truth}
            for n, truth in enumerate(["Yes", "No"])
        ]
        hub = dict.fromkeys(["random", "popular"], publish(rows, "test"))
        benchmark = make(preset, hub=hub, kinds=list(hub))
    samples = benchmark.samples()
    starts = ["=", "'-", '"é", ', " "]
    answers = respond(samples, [f"{starts[n]}{sample.id}" for n, sample in enumerate(samples)])
    file, *others = benchmark.export(answers, tmp_path / "export")
    assert saved(file.parent, benchmark) == answers
    assert others or saved(file, benchmark) == answers


@given(st.text("'=+-@ \t1.a"))
def test_defusing_a_formula_can_be_undone(text):
    assert restored(defused(text)) == text
    assert defused(text).lstrip()[:1] not in ("=", "+", "@")


@pytest.mark.parametrize(
    ("preset", "source", "file", "metric", "published"),
    [
        ("pope", {"root": "pope_2023"}, "llava13b_pope.jsonl", "mean_f1", "0.8595"),
        ("mme", {"root": "mme_lavin"}, "llava13b_mme.jsonl", "perception", "1531.3"),
        ("mme", {"root": "mme_lavin"}, "mme_lavin", "perception", "963.6"),
        (
            "mmbench",
            {"path": "llava13b_mmbench.xlsx"},
            "llava13b_mmbench.xlsx",
            "accuracy",
            "0.677",
        ),
        (
            "chair",
            {"root": "coco", "synonyms": "../chair/synonyms.txt"},
            "llava7b_captions.jsonl",
            "chair_s",
            "0.450",
        ),
    ],
)
def test_public_files_give_their_known_scores(make, data, preset, source, file, metric, published):
    benchmark = make(preset, **{key: data / "answers" / name for key, name in source.items()})
    score = benchmark.score(saved(data / "answers" / file, benchmark))[f"official/{metric}"]
    assert round(score, len(published.partition(".")[2])) == float(published)


def test_llavas_pope_answers_do_not_fit_todays_questions(make, data):
    with pytest.raises(SteerexpError, match="2920 of 8910 rows differ"):
        saved(data / "answers/llava13b_pope.jsonl", make("pope", root=data / "official"))
