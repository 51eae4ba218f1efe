"""Data sets from the Hugging Face Hub, kept as rows of JSON beside one file for each medium."""

import re
import tarfile
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from steerexp.core.errors import SteerexpError
from steerexp.core.progress import console
from steerexp.data.files import store_medium
from steerexp.data.indexes import Index
from steerexp.data.tables import Row

SHARD = re.compile(r"(.*-)\d{5}-of-(\d{5})")
SHUFFLE_BUFFER = 100  # rows; shards are shuffled too, so this need not be large


def read_hub(
    hub: str,
    split: str,
    columns: Sequence[str],
    cache_dir: Path,
    *,
    config: str | None = None,
    limit: int | None = None,
    seed: int = 0,
) -> list[Row]:
    """The rows of a split, with paths relative to `cache_dir` in place of their media.

    `hub` is an id, or a folder laid out as on the Hub. Only the first call for a split reads it,
    and that call stops at the first row if one of `columns` is missing.
    """
    index = Index(cache_dir, hub, _local_state(hub), config, split, limit, limit and seed)
    if (stored := index.read()) is not None:
        return [Row(cells, hub, number) for number, cells in enumerate(stored, 1)]
    console.print(f"Fetching {hub} ({split}); later runs will read it from {cache_dir}")
    rows: list[Row] = []
    media: set[str] = set()
    for number, cells in enumerate(_stream(hub, config, split, limit, seed), 1):
        rows.append(row := Row(cells, hub, number))
        row.require(columns)
        for column, file in _store_media(row, cache_dir).items():
            row.cells[column] = name = file.relative_to(cache_dir).as_posix()
            media.add(name)
    index.write([row.cells for row in rows], media)
    return rows


def read_archive(hub: str, name: str, cache_dir: Path) -> dict[str, str]:
    """What a data set's tar or zip file holds: names, with paths relative to `cache_dir`."""
    index = Index(cache_dir, hub, _local_state(hub), name)
    if (stored := index.read()) is not None:
        return stored[0]
    from huggingface_hub import hf_hub_download

    console.print(f"Fetching {name} of {hub}; later runs will read it from {cache_dir}")
    files = {}
    with _fetching(hub, name):
        is_folder = Path(hub).is_dir()
        path = Path(hub, name) if is_folder else hf_hub_download(hub, name, repo_type="dataset")
        for member, content in _members(Path(path)):
            file = store_medium(cache_dir, content, member.suffix)
            files[member.name] = file.relative_to(cache_dir).as_posix()
    index.write([files], files.values())
    return files


def _members(archive: Path) -> Iterator[tuple[Path, bytes]]:
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    yield Path(entry.filename), zipped.read(entry)
    else:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.isfile() and (content := tar.extractfile(member)):
                    yield Path(member.name), content.read()


def unpack_media(rows: list[Row], cache_dir: Path) -> list[Row]:
    """Move the media that a local Parquet file embeds to files, and leave their paths behind."""
    for row in rows:
        row.cells |= _store_media(row, cache_dir)
    return rows


def _local_state(hub: str) -> list[tuple[str, int]]:
    return sorted((str(file.resolve()), file.stat().st_mtime_ns) for file in Path(hub).rglob("*"))


def _stream(
    hub: str, config: str | None, split: str, limit: int | None, seed: int
) -> Iterator[dict[str, Any]]:
    """Streaming fetches this split alone, where a plain load would download every split."""
    import datasets

    with _fetching(hub, f"split {split}"):
        try:
            stream = datasets.load_dataset(hub, config, split=split, streaming=True)
        except Exception:  # out of reach, which each transport says in its own way
            if not (folder := _downloaded(hub)):
                raise
            stream = datasets.load_dataset(folder, config, split=split, streaming=True)
        # Undecoded, media stay as their authors' bytes and audio needs no torchcodec.
        if features := stream.features:  # sets kept as CSV or JSON declare none
            stream = stream.decode(False)
        if limit:
            stream = stream.shuffle(seed=seed, buffer_size=SHUFFLE_BUFFER).take(limit)
        for cells in stream:
            yield _resolve(cells, features)


def _downloaded(hub: str) -> str | None:
    """The folder that `hf download` made, where datasets does not look. It must be whole."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HFValidationError, LocalEntryNotFoundError

    try:
        folder = Path(snapshot_download(hub, repo_type="dataset", local_files_only=True))
    except (HFValidationError, LocalEntryNotFoundError):
        return None
    shards = Counter(
        match.groups() for file in folder.rglob("*") if (match := SHARD.match(str(file)))
    )
    for (start, total), count in shards.items():
        if count < int(total):
            raise FileNotFoundError(f"only {count} of {int(total)} files {start}* were downloaded")
    # datasets itself leaves a folder there that holds only the card.
    return str(folder) if any(file.name != "README.md" for file in folder.iterdir()) else None


@contextmanager
def _fetching(hub: str, what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the libraries pass on whatever their transports and formats raise
        cause = " ".join(str(error).split())[:300]
        raise SteerexpError(
            f"cannot load {hub} ({what}): {cause} -- if it is gated, accept its terms at "
            f"https://huggingface.co/datasets/{hub} and run `hf auth login`; if the Hub is out "
            f"of reach, run `hf download {hub} --repo-type dataset` to its end beforehand, or set "
            "`root` or `path` to a local copy, or `hub` to another id or a folder"
        ) from error


def _resolve(cell: Any, feature: Any) -> Any:
    """Replace class numbers with their names, and fetch media that a row only points to."""
    import fsspec

    match cell:
        case {"bytes": None, "path": str(path)}:
            with fsspec.open(path) as file:
                return {"bytes": file.read(), "path": path}
        case dict() if isinstance(feature, dict):
            return {key: _resolve(value, feature.get(key)) for key, value in cell.items()}
        case list():
            return [_resolve(item, getattr(feature, "feature", None)) for item in cell]
        case int() if cell >= 0 and hasattr(feature, "int2str"):
            return feature.int2str(cell)
    return cell


def _store_media(row: Row, cache_dir: Path) -> dict[str, Path]:
    return {
        column: store_medium(cache_dir, cell["bytes"], Path(cell.get("path") or "").suffix)
        for column, cell in row.cells.items()
        if isinstance(cell, dict) and cell.get("bytes") is not None
    }
