"""Artifacts: vectors, setting files, control vectors and checkpoints. No run deletes one.

They are identified by file name, so the rules also cover directories of earlier releases.
"""

import hashlib
import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from steerexp.experiment.contents import EXPORTED, is_result_file

CHECKPOINT_PATTERNS = "config.json", "*model*.safetensors"
_VECTOR, _SETTING = "vector.safetensors", EXPORTED["file"][0]
_STANDALONE_NAMES = _VECTOR, _SETTING, *EXPORTED["gguf"]


def find_artifacts(files: Collection[Path]) -> set[Path]:
    """Return the artifacts among `files`, which steerexp wrote."""
    return {file for file in files if file.name in _STANDALONE_NAMES} | find_checkpoint_files(files)


def find_checkpoint_files(files: Collection[Path]) -> set[Path]:
    """Return all files in a checkpoint's directory, except results and standalone artifacts."""
    directories = {file.parent for file in files if any(map(file.match, CHECKPOINT_PATTERNS))}
    return {
        file
        for file in files
        if not directories.isdisjoint(file.parents)
        and file.name not in _STANDALONE_NAMES
        and not is_result_file(file)
    }


def find_calibration_configs(files: Collection[Path]) -> set[Path]:
    """Return each config.yaml of `task=calibrate`, which records how its vector was made."""
    return {
        file
        for file in files
        if file.name == "config.yaml"
        and file.with_name(_VECTOR) in files
        and file.with_name("metrics.json") not in files
    }


def find_superseded_artifacts(
    directory: Path, earlier_files: Collection[Path], new_files: Collection[Path]
) -> set[Path]:
    """Return the earlier artifacts that would be incorrect beside `new_files` in `directory`."""
    superseded = set()
    if find_checkpoint_files(new_files):  # two checkpoints must not mix shards or tokenizers
        checkpoint_files = find_checkpoint_files(earlier_files)
        nested_files = [file for file in checkpoint_files if file.parent != directory]
        superseded |= checkpoint_files - find_checkpoint_files(nested_files)
    search_file = directory / "search.csv"
    if search_file in earlier_files and search_file in new_files:  # the earlier search's winner
        superseded |= {directory / _SETTING}.intersection(earlier_files)
    return superseded


def compute_content_digest(file: Path) -> str:
    """Hash `file`, ignoring the key order of a safetensors header, which varies between writes."""
    with file.open("rb") as content:
        header = None
        if file.suffix == ".safetensors":
            header_size = min(int.from_bytes(content.read(8), "little"), file.stat().st_size)
            with suppress(ValueError):
                header = json.loads(content.read(header_size))
        if header is None:
            content.seek(0)
        return (
            json.dumps(header, sort_keys=True) + hashlib.file_digest(content, "sha256").hexdigest()
        )
