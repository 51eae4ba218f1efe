"""Time steerexp beside the loops that people write, and check that the answers agree.

    python scripts/bench.py                  # POPE-style questions on SmolVLM
    python scripts/bench.py captions whisper --limit 16
    python scripts/bench.py gpu              # GPU tests, then 7B models; needs no data

docs/performance.md describes the method and holds the figures.
"""

import argparse
import os
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).absolute().parents[1]
sys.path.insert(0, str(ROOT))  # so that it also runs where steerexp is not installed
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

import torch  # noqa: E402

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # lets the host suite select the cuda backend

from scripts.timing.compare import Row  # noqa: E402
from scripts.timing.shapes import FULL_SIZE, time_shape  # noqa: E402

RANDOM_SUITES = "gpu", "host", "shapes", "llava"  # with random weights and made-up media
# The module of each suite that needs the labelled data or the whole framework.
SUITES = {
    "pope": "real",
    "captions": "real",
    "calibration": "real",
    "whisper": "real",
    "steps": "real",
    "books": "scheduling",
    "profile": "profile",
    "grids": "commands",
    "startup": "commands",
    "scaling": "commands",
    "tasks": "tasks",
    "ask": "tasks",
    "field": "tasks",
    "release": "tasks",
    "peer": "peer",
    "llama_cpp": "engines",
    "faster_whisper": "engines",
}


def rows_of(suite: str, options: argparse.Namespace) -> Iterator[Row]:
    on_gpu = torch.cuda.is_available()
    factor = options.shrink or (1 if on_gpu else 8)
    if suite == "shapes":
        for family in options.families:
            yield from time_shape(family, factor, options.limit or (32 if on_gpu else 4))
    elif suite == "gpu":
        from scripts.timing.gpu import time_gpu

        num_media = options.limit or (128 if on_gpu else 4)
        yield from time_gpu(options.families, factor, num_media, on_gpu and not options.no_tests)
    elif suite == "host":
        from scripts.timing.scheduling import time_host

        yield from time_host()
    elif suite == "llava":
        from scripts.timing.fitting import time_llava

        yield from time_llava(factor, options.limit or 48)
    else:
        module = import_module(f"scripts.timing.{SUITES[suite]}")
        yield from getattr(module, f"time_{suite}")(options.data.absolute(), options.limit)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = [*RANDOM_SUITES, *SUITES]
    parser.add_argument("suites", nargs="*", default=["pope"], help=", ".join(names))
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    parser.add_argument("--limit", type=int, help="use only this many images or clips")
    parser.add_argument("--shrink", type=int, help="divide the shapes' widths by this")
    parser.add_argument("--families", nargs="+", choices=FULL_SIZE, default=FULL_SIZE)
    parser.add_argument("--no-tests", action="store_true", help="skip the tests of the gpu suite")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(names):
        parser.error(f"no suite is called {', '.join(unknown)}")
    if set(options.suites) & set(SUITES) and not options.data.is_dir():
        parser.error(f"the labelled data is not at {options.data}; name its folder with --data")

    on_gpu = torch.cuda.is_available()
    if "gpu" in options.suites and not (on_gpu or options.shrink):
        parser.error("the gpu suite needs a CUDA device; with --shrink it runs on a CPU")
    device = torch.cuda.get_device_name() if on_gpu else f"CPU, {torch.get_num_threads()} threads"
    print(f"torch {torch.__version__}, {device}")
    disagreements, failures = 0, []
    for suite in options.suites:
        for row in rows_of(suite, options):
            print(row, flush=True)
            if row.has_failed:
                failures.append(row.work)
            if not (on_gpu and suite in RANDOM_SUITES):  # half precision promises no equality
                disagreements += row.compared - row.agreed
    if disagreements:
        failures.append(f"{disagreements} answers differ from the loops'")
    if failures:
        sys.exit("; ".join(failures))


if __name__ == "__main__":
    main()
