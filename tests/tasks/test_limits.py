"""Input past the stated limits is refused by name, in a process that may not take much memory."""

import resource
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from PIL import Image

CASES = {
    "pixels": ("llava", "the limit is 120,000,000"),
    "thin": ("llava", "at most 1,000 times"),
    "long": ("llava", "too long to pad to a square"),
    "prompt": ("llava", "question 1 has 20,000,000 characters"),
    "clip": ("qwen2_audio", "hears only the first 30 s"),
}


def write_case(case, folder):
    sizes = {"pixels": (13_000, 13_000), "thin": (200_000, 1), "long": (90_000, 100)}
    if case == "clip":
        soundfile.write(folder / "big.flac", np.zeros(3600 * 8000, np.int16), 8000)
        return "audio,question\nbig.flac,Why?"
    Image.new("1", sizes.get(case, (8, 8))).save(folder / "big.png")
    return f"image,question\nbig.png,{'Why?' * (5_000_000 if case == 'prompt' else 1)}"


@pytest.mark.parametrize("case", CASES)
def test_too_much_is_refused_under_a_memory_cap(checkpoint, tmp_path, case):
    family, message = CASES[case]
    (tmp_path / "table.csv").write_text(write_case(case, tmp_path))
    model = f"model={family}", f"model.path={checkpoint(family)}", "model.device=cpu"
    finished = subprocess.run(
        [sys.executable, "-m", "steerexp", *model, "benchmark=custom", "benchmark.path=table.csv"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2),
    )
    assert finished.returncode == 1
    assert message in finished.stderr.splitlines()[-1]
