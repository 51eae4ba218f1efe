"""HallusionBench, on its real questions."""

import json
import random
from collections import Counter, defaultdict
from statistics import fmean

import pytest

from steerexp.core.errors import SteerexpError
from tests.benchmarks.helpers import respond, write_jsonl
from tests.benchmarks.test_answer_files import saved
from tests.benchmarks.test_judge import judge

ROWS = [
    {"category": "VD", "subcategory": "math", "set_id": "0", "figure_id": figure}
    | {"question_id": question, "question": "Is it even?", "gt_answer": "1"}
    | {"gt_answer_details": "It is even.", "filename": f"./VD/math/0_{figure}.png"}
    for figure in "01"
    for question in "01"
]


def all_right(rows, *columns):
    groups = defaultdict(list)
    for row in rows:
        key = tuple(row[name] for name in ("category", "subcategory", "set_id", *columns))
        groups[key].append(row["model_prediction"].startswith("Yes") == (row["gt_answer"] == "1"))
    return fmean(map(all, groups.values()))


def test_the_authors_result_file_is_scored_without_its_text_only_rows(make, data, tmp_path):
    root, rng = data / "official/hallusionbench", random.Random(0)
    rows = json.loads((root / "HallusionBench.json").read_text())
    for row in rows:
        says_yes = (row["gt_answer"] == "1") == (rng.random() < 0.8)
        row["model_prediction"] = "Yes, it is." if says_yes else "No, it is not."
    rng.shuffle(rows)
    benchmark = make("hallusionbench", root=root)
    answers = saved(write_jsonl(tmp_path / "result.json", [rows]), benchmark)
    metrics, shown = benchmark.score(answers), [row for row in rows if row["filename"]]
    assert len(answers) == len(shown) == 951
    assert metrics["accuracy"] == pytest.approx(all_right(shown, "figure_id", "question_id"))
    assert metrics["pair_accuracy"] == pytest.approx(all_right(shown, "question_id"))
    assert metrics["figure_accuracy"] == pytest.approx(all_right(shown, "figure_id"))
    maps = [row for row in shown if row["subcategory"] == "map"]
    assert metrics["vs_map/pair_accuracy"] == pytest.approx(all_right(maps, "question_id"))
    assert "official/accuracy" not in metrics
    assert "have an image" in benchmark.caveats()["questions_asked"]


def test_a_draw_takes_whole_sets(make, data):
    def sets(**settings):
        samples = make(
            "hallusionbench", root=data / "official/hallusionbench", **settings
        ).samples()
        return Counter(sample.id.rsplit("/", 2)[0] for sample in samples)

    few = sets(limit=5)
    assert len(few) == 5
    assert few.items() <= sets().items()


def test_a_judge_gives_the_official_figures(make, tmp_path):
    write_jsonl(tmp_path / "HallusionBench.json", [ROWS])
    (tmp_path / "prompt.txt").write_text("Be a teacher.\n")
    script = {"@0": ["Correct."], "@1": ["correct"], "@2": ["Incorrect"], "@3": ["Hmm"]}
    with judge(script) as (settings, requests):
        settings |= {"official_prompt": tmp_path / "prompt.txt"}
        benchmark = make("hallusionbench", root=tmp_path, judge=settings)
        metrics = benchmark.score(respond(benchmark.samples(), [f"Yes {cue}" for cue in script]))
    assert (metrics["accuracy"], metrics["judge_failures"]) == (1, 1)
    assert metrics["official/accuracy"] == pytest.approx(2 / 3)
    assert (metrics["official/pair_accuracy"], metrics["official/figure_accuracy"]) == (0, 1)
    asked = requests[0]["messages"][0]["content"]
    assert asked.startswith("Be a teacher.")
    assert "Reference answer: It is even.\n" in asked


def test_figures_are_found_and_a_bad_label_is_named(make, tmp_path):
    write_jsonl(tmp_path / "HallusionBench.json", [ROWS])
    figure = write_jsonl(tmp_path / "VD/math/0_0.png", [])
    assert make("hallusionbench", root=tmp_path).samples()[0].media[0].source == figure
    figure = write_jsonl(tmp_path / "hallusion_bench/VD/math/0_0.png", [])
    assert make("hallusionbench", root=tmp_path).samples()[0].media[0].source == figure
    bad = write_jsonl(tmp_path / "bad.json", [ROWS[0] | {"gt_answer": "2"}])
    with pytest.raises(SteerexpError, match="row 1: gt_answer is '2'"):
        make("hallusionbench", path=bad).samples()
