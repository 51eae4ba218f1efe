"""Recursive directory scans that follow symbolic links and skip steerexp's own output."""

import json
import os
import re
from collections import deque
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from steerexp.core.errors import SteerexpError
from steerexp.core.progress import console
from steerexp.media import Modality, detect_modality

_MANIFEST = ".steerexp/manifest.json"
# Identify the figures in an output directory that has no manifest, such as a partial copy.
_RESULT_FILES = "report.html", "metrics.json"
_FIGURE_PREFIXES = "frontier", "chair_by_length", "curve", "heat_map", "probe_by_", "influence"
_CACHED_MEDIUM = re.compile(r"[0-9a-f]{64}\.\w+")
_SYSTEM_DIRECTORIES = {"lost+found", "System Volume Information", "$RECYCLE.BIN", "__MACOSX"}


def media_files(directory: Path, modality: Modality) -> list[Path]:
    """Return the user's images or clips in and below `directory`, sorted by path."""
    return [file for file in scan_files(directory) if detect_modality(file) == modality]


def scan_files(root: Path) -> list[Path]:
    """Return the files in and below `root`, sorted, except hidden ones and steerexp's output.

    Each directory is scanned once, under its path with the fewest symbolic links. A link to a
    directory that contains the link or `root` is a cycle, and is not followed.
    """
    if not root.is_dir():
        raise SteerexpError(f"there is no folder {root}")
    files: list[Path] = []
    visited: set[Path] = set()
    pending, real_root = deque([root]), root.resolve()
    while pending:
        directory = pending.popleft()
        if (real_directory := directory.resolve()) in visited:
            continue
        visited.add(real_directory)
        file_names = set()
        for entry in _list_entries(directory):
            path = directory / entry.name
            if entry.is_symlink() and path.is_dir():
                target = path.resolve()
                if not (real_directory.is_relative_to(target) or real_root.is_relative_to(target)):
                    pending.append(path)
            elif entry.is_dir(follow_symlinks=False):
                pending.appendleft(path)
            else:
                file_names.add(entry.name)
                if entry.is_symlink() and not (path.suffix or path.exists()):
                    _warn_of_broken_link(path)
        file_names -= _find_output_names(real_directory, file_names)
        files += (directory / name for name in file_names)
    return sorted(files)


def _list_entries(directory: Path) -> Iterator[os.DirEntry[str]]:
    if directory.name == "wandb" and any(directory.glob("*run-*")):
        return  # W&B's logs, with copies of the figures and previews of the media
    try:
        with os.scandir(directory) as scanned:
            entries = sorted(scanned, key=lambda entry: entry.name)
    except OSError as error:
        raise SteerexpError(f"cannot list {directory}: {error.strerror}") from error
    yield from (e for e in entries if not (e.name[0] == "." or e.name in _SYSTEM_DIRECTORIES))


def _find_output_names(directory: Path, file_names: set[str]) -> set[str]:
    """Return those of `file_names` that are steerexp's figures or cached media."""
    parent = directory.parent
    if directory.name == "media" and (parent / "responses").is_dir():
        return set(filter(_CACHED_MEDIUM.fullmatch, file_names))
    if directory.name != "figures":
        return set()
    try:
        recorded = json.loads((parent / _MANIFEST).read_bytes())["files"]
        return {name for name in file_names if f"figures/{name}" in recorded}
    except (OSError, ValueError, LookupError, TypeError):
        has_results = any((parent / name).exists() for name in _RESULT_FILES)
        return {name for name in file_names if has_results and name.startswith(_FIGURE_PREFIXES)}


@cache
def _warn_of_broken_link(link: Path) -> None:
    """Warn once per process. A link with a media suffix is reported as a missing file instead."""
    console.print(f"warning: skipping {link}, a broken symbolic link to {link.readlink()}")
