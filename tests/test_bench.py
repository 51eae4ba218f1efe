"""The benchmark's loops agree with the engine. Nothing here asserts a time."""

import subprocess
import sys
from pathlib import Path

import pytest

from scripts.timing.compare import Contest
from steerexp.engine.jobs import Decoding, Request
from tests.engine.helpers import QUESTIONS, plan_of


@pytest.mark.parametrize(
    ("family", "method", "positions"),
    [
        ("llava", "avs", "generated"),
        ("llava", "asd", "all"),
        ("gemma", "avs", "all"),
        ("gemma", "asd", "generated"),
        ("whisper", "vs", "all"),
    ],
)
def test_both_loops_give_the_engines_answers(tiny, media, family, method, positions):
    contest = Contest(tiny(family).spec)
    plan = plan_of(contest.model, method, lambda_=0.7, positions=positions)
    files = media[contest.model.modality][:2]
    requests = [
        Request((file,), text, plan, Decoding(max_new_tokens=4))
        for file in files
        for text in QUESTIONS
    ]
    tuned = 0 if family == "whisper" else 2
    row = contest.run("work", requests, usual_rows=3, tuned_media=tuned, tuned_sizes=[4])
    assert row.agreed == row.compared == 2 * (3 + 3 * tuned)


@pytest.mark.parametrize(
    ("suite", "marker", "row_count"), [("shapes", "answers agree", 3), ("gpu", "the floor of", 4)]
)
def test_random_weight_suites_run_without_the_framework(suite, marker, row_count):
    absent = "hydra omegaconf ray wandb datasets pandas matplotlib simplemma jiwer soundfile"
    script = Path(__file__).parents[1] / "scripts" / "bench.py"
    code = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({absent.split()}));"
        "from dataclasses import replace; from scripts.timing.shapes import FULL_SIZE as sizes;"
        "sizes['llava'] = replace(sizes['llava'], depth=3, tower_depth=2, image_side=56);"
        f"runpy.run_path({str(script)!r}, run_name='__main__')"
    )
    arguments = [suite, "--families", "llava", "--shrink", "128", "--limit", "1"]
    printed = subprocess.check_output(
        [sys.executable, "-c", code, *arguments], text=True, cwd=script.parents[1]
    )
    assert printed.count(marker) == row_count
