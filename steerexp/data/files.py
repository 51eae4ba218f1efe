"""Where a data set's files are, and how ours are written."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from steerexp.core.errors import SteerexpError, listing
from steerexp.core.files import write_bytes, write_text
from steerexp.media import Media, Medium, Modality


class MediaFolder(dict[str, Media]):
    """Maps a file name to its media. Questions on one file share a `Medium`, and so its digest."""

    def __init__(self, modality: Modality, folder: Path) -> None:
        self.modality, self.folder = modality, folder

    def __missing__(self, name: str) -> Media:
        path = self.folder / name.replace("\\", "/")  # tables written on Windows
        return self.setdefault(name, (Medium(self.modality, path),))


def find(root: Path, *patterns: str) -> Path:
    """The only match under `root` of the first pattern that has any."""
    match, *others = matches = find_all(root, *patterns)
    if others:
        names = listing(file.relative_to(root) for file in matches)
        raise SteerexpError(
            f"{root} holds {names}, and any of them could be meant; "
            "choose one with `path` or `split`, or keep them in separate folders"
        )
    return match


def find_all(root: Path, *patterns: str) -> list[Path]:
    """The matches under `root` of the first pattern that has any."""
    if not root.is_dir():
        raise SteerexpError(f"there is no folder {root}")
    for pattern in patterns:
        # macOS leaves a hidden file beside each one that it copies.
        if matches := sorted(file for file in root.glob(pattern) if file.name[0] != "."):
            return matches
    raise SteerexpError(f"{root} holds none of {listing(patterns, 10)}")


def folder_with(name: str, folders: Sequence[Path]) -> Path:
    """The first of `folders` that holds this file. Saved answers need none, so else the first."""
    return next((folder for folder in folders if (folder / name).exists()), folders[0])


def store_medium(cache_dir: Path, content: bytes, suffix: str = "") -> Path:
    """A file named by its content, so that each medium is written again only if it is damaged."""
    path = cache_dir / "media" / (hashlib.sha256(content).hexdigest() + (suffix or ".bin"))
    return path if path.is_file() and path.read_bytes() == content else write_bytes(path, content)


def as_id(id_: str) -> int | str:
    """For evaluators whose ids are numbers."""
    return int(id_) if id_.isdecimal() else id_


def write_json(path: Path, value: Any) -> Path:
    return write_text(path, json.dumps(value, indent=1))


def write_lines(path: Path, lines: Iterable[str]) -> Path:
    return write_text(path, "".join(f"{line}\n" for line in lines))
