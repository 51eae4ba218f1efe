"""Unsteered POPE beside lmms-eval, which runs in the environment that LMMS_EVAL_PYTHON names."""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from scripts.timing.compare import Row
from scripts.timing.real import build_requests, coco, compose, contest_on

_ROWS, _BATCH_SIZES = 16, (1, 4, 16)


def time_peer(data: Path, limit: int | None) -> Iterator[Row]:
    if not (python := os.environ.get("LMMS_EVAL_PYTHON")):
        sys.exit("set LMMS_EVAL_PYTHON to the Python of an environment that has lmms-eval")
    contest = contest_on("smolvlm")
    requests = build_requests(compose(["method=none", *coco(data, "pope", limit)]))
    row, answers = contest.time_engine("POPE-style, SmolVLM, none", requests)
    sample = random.Random(0).sample(requests, min(_ROWS, len(requests)))
    questions = [
        # lmms-eval appends the same instruction itself. Only the responses are compared.
        {
            "question_id": n,
            "image": str(request.media[0]),
            "question": request.prompt.partition("\n")[0],
        }
        | {"answer": "yes"}
        for n, request in enumerate(sample)
    ]
    runs = {}
    with tempfile.TemporaryDirectory() as scratch:
        asked, found = Path(scratch, "questions.json"), Path(scratch, "found.json")
        asked.write_text(json.dumps(questions))
        script = Path(__file__).with_name("run_lmms_eval.py")
        offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": scratch}
        for size in _BATCH_SIZES:
            command = [python, "-P", script, contest.model.checkpoint.folder, asked, size, found]
            subprocess.run(list(map(str, command)), env=offline, check=True, stdout=sys.stderr)
            runs[size] = json.loads(found.read_text())
    best = min(runs, key=lambda size: runs[size]["seconds"])
    row.others["lmms-eval"] = runs[best]["seconds"] * len(requests) / len(sample)
    row.notes.append(f"lmms-eval on {len(sample)} of {len(requests)} rows, batch {best}")
    row.check(
        [contest.model.text(answers[request]).strip() for request in sample], runs[best]["texts"]
    )
    yield row
