import json
import shutil
from functools import cache
from pathlib import Path

import pytest

from tests.reference import Reference


@pytest.fixture(scope="session")
def reference(tiny):
    return cache(lambda family: Reference(family, tiny(family)))


@pytest.fixture
def copy_of(checkpoint, tmp_path):
    """A family's checkpoint, in a folder that the test may change."""
    return lambda family: shutil.copytree(checkpoint(family), tmp_path / f"my {family}")


@pytest.fixture
def evaluate(cli, questions):
    """Answer the yes/no table from the command line; returns the predictions."""

    def run(name, folder, modality, *overrides):
        cli(
            f"model={name}", f"model.path='{folder}'", "model.dtype=float32", "benchmark=custom",
            f"benchmark.path={questions[modality]}", "benchmark.limit=1", "output_dir=out",
            "decoding.max_new_tokens=4", "wandb.enabled=false", *overrides,
        )  # fmt: skip
        return [json.loads(row) for row in Path("out/predictions.jsonl").read_text().splitlines()]

    return run
