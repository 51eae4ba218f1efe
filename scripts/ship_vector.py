"""Fit one of the vectors that steerexp ships, and put it into the package.

    python scripts/ship_vector.py NAME DATA

DATA holds photos/train, chair/synonyms.txt and speech_or_not/train, as docs/results.md describes.
"""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from steerexp import Vector

SHIPPED = Path(__file__).parents[1] / "steerexp" / "fitting" / "shipped"


class Recipe(NamedTuple):
    overrides: str
    credit: str


def _smolvlm(size: str, overrides: str) -> Recipe:
    return Recipe(
        f"model=smolvlm model.path=HuggingFaceTB/SmolVLM-{size}-Instruct "
        "calibration.root={data}/photos/train calibration.synonyms={data}/chair/synonyms.txt "
        f"calibration.max_new_tokens=256 fit.held_out=0.06 fit.lambdas=[1,1.25] {overrides}",
        "MS COCO (Lin et al., 2014; annotations CC BY 4.0), "
        "labelled with CHAIR's synonyms (Rohrbach et al., 2018)",
    )


def _whisper(size: str, overrides: str) -> Recipe:
    return Recipe(
        f"model=whisper model.path=openai/whisper-{size} "
        f"calibration.root={{data}}/speech_or_not/train fit.lambdas=[1] {overrides}",
        "LibriSpeech (Panayotov et al., 2015; CC BY 4.0), Common Voice (CC0) "
        "and ESC-10 (Piczak, 2015; CC BY 3.0)",
    )


RECIPES = {
    "smolvlm-256m": _smolvlm("256M", "fit.epochs=2"),
    "smolvlm-500m": _smolvlm(
        "500M",
        "model.dtype=float32 calibration.limit=280 calibration.max_new_tokens=128 "
        "fit.epochs=1 fit.rate=0.006 fit.held_out=0.085 fit.lambdas=[1,1.5] fit.keep_unclear=true",
    ),
    "whisper-tiny": _whisper("tiny", "fit.epochs=4 fit.rate=0.04 fit.held_out=0.05"),
    "whisper-base": _whisper("base", "fit.epochs=2 fit.held_out=0.05"),
    "whisper-small": _whisper("small", "fit.epochs=1 fit.rate=0.02 fit.held_out=0.03"),
}


def fit(name: str, data: str) -> Path:
    folder = Path("outputs", f"fitted-{name}")
    overrides = [word.format(data=data) for word in RECIPES[name].overrides.split()]
    fitting = "task=calibrate", "method=fitted", "model.dtype=bfloat16", f"output_dir={folder}"
    subprocess.run([sys.executable, "-m", "steerexp", *fitting, *overrides], check=True)
    return folder / "vector.safetensors"


def ship(name: str, file: Path) -> None:
    vector = Vector.load(file)
    if not vector.direction.any():
        sys.exit(vector.metadata["advice"])
    vector.metadata["credit"] = RECIPES[name].credit
    vector.save(SHIPPED / f"{name}.safetensors")


if __name__ == "__main__":
    name, data = sys.argv[1:]
    ship(name, fit(name, data))
