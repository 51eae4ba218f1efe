"""The other things that users wait for, and whole commands against each other."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import steerexp as api
from scripts.timing.commands import steerexp
from scripts.timing.compare import Row, timed
from scripts.timing.real import coco, compose
from steerexp.core.presets import preset

_RELEASE = "f8d75d9"  # 0.1.0


def _calibration(data: Path, limit: int) -> list[str]:
    return [
        f"calibration.root={data}/photos/train",
        f"calibration.synonyms={data}/chair/synonyms.txt",
        f"calibration.limit={limit}",
        "calibration.max_new_tokens=96",
    ]


def time_tasks(data: Path, limit: int | None) -> Iterator[Row]:
    size = limit or 64
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        labelled = "task=calibrate", *_calibration(data, max(size, 24))
        describing = steerexp(folder, *labelled, "cache_dir=described").seconds
        fitting = steerexp(folder, *labelled, "method=fitted", "cache_dir=fitted").seconds
        note = f"{fitting / describing:.1f}x describing them once"
        yield Row(f"fitting on {max(size, 24)} photos", fitting, notes=[note])

        for kind in "file", "gguf", "checkpoint":
            exporting = "task=export", "method=fitted", f"export.format={kind}"
            yield Row(f"export.format={kind}", steerexp(folder, *exporting).seconds)

        tuning = steerexp(folder, "task=tune", "method=vs", *coco(data, "pope", size))
        yield Row(f"task=tune of vs on {size} photos", tuning.seconds)


def time_ask(data: Path, limit: int | None) -> Iterator[Row]:
    samples = compose(coco(data, "pope", limit or 4)).benchmark.samples()
    photos, prompts = [str(s.media[0]) for s in samples], [s.prompt for s in samples]
    model = api.load("smolvlm")
    together, expected = timed(lambda: model.ask_many(photos, prompts, "avs", max_new_tokens=8))
    model = api.load("smolvlm")
    asked = zip(photos, prompts, strict=True)
    seconds, found = timed(lambda: [model.ask(*each, "avs", max_new_tokens=8) for each in asked])
    row = Row(f"a loop over ask, {len(samples)} questions, avs", seconds)
    row.notes.append(f"{seconds / together:.1f}x ask_many")
    row.check(found, expected)
    yield row


def time_field(data: Path, limit: int | None) -> Iterator[Row]:
    """The separate runs share one cache, and so the unsteered answers and the calibrations."""
    methods = preset("experiment", "field")["hydra"]["sweeper"]["params"]["method"].split(",")
    work = *coco(data, "chair", limit), "decoding.max_new_tokens=96", "fit.prefer_shipped=true"
    work += tuple(_calibration(data, limit or 64))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        row = Row("experiment=field, CHAIR", steerexp(folder, "experiment=field", *work).seconds)
        runs = (steerexp(folder, f"method={name}", *work, "cache_dir=apart") for name in methods)
        row.others["one method after another"] = sum(run.seconds for run in runs)
    yield row


def time_release(data: Path, limit: int | None) -> Iterator[Row]:
    """One command under this checkout and under release 0.1.0, which it takes from git."""
    if not find_spec("inflect"):
        sys.exit("release 0.1.0 needs inflect: pip install inflect")
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = Path(scratch, "now"), Path(scratch, "release")
        ours.mkdir()
        subprocess.run(["git", "clone", "--quiet", Path(__file__).parents[2], theirs], check=True)
        subprocess.run(["git", "-C", theirs, "checkout", "--quiet", _RELEASE], check=True)
        steerexp(ours, "task=calibrate", *_calibration(data, 16), "output_dir=vector")
        work = "method=asd", f"method.vector={ours}/vector/vector.safetensors", "output_dir=out"
        seconds, texts = [], []
        for folder in ours, theirs:
            seconds.append(steerexp(folder, *work, *coco(data, "chair", limit)).seconds)
            rows = map(json.loads, (folder / "out/predictions.jsonl").read_text().splitlines())
            texts.append([row[arm] for row in rows for arm in ("response", "baseline_response")])
    row = Row("CHAIR, SmolVLM, 512 tokens, unsteered and asd", seconds[0], {"0.1.0": seconds[1]})
    row.check(*texts)
    yield row
