"""Tables of media and their labels: a user's file, or a data set on the Hub."""

from collections.abc import Iterable
from pathlib import Path

from steerexp.core.errors import SteerexpError
from steerexp.data.files import MediaFolder
from steerexp.data.hub import read_hub
from steerexp.data.tables import SUFFIXES, Row, read_table
from steerexp.data.vocabularies import plain
from steerexp.media import Medium, Modality, detect_modality

FILE = "file_name|filename|image|audio|file"

OBJECTS = "objects|object|labels|label|gt_object"

LABEL_FILE_NAMES = f"metadata.* or labels.* ({', '.join(SUFFIXES)})"  # for error messages

LabelEntry = tuple[str, Medium, Iterable[str]]  # id, medium, labels


def label_file(root: Path | None, path: Path | None) -> Path | None:
    if path or not root:
        return path
    tables = (root / f"{stem}{suffix}" for stem in ("metadata", "labels") for suffix in SUFFIXES)
    return next((table for table in tables if table.is_file()), None)


def read_label_file(table: Path, folder: Path, modality: Modality | None) -> list[LabelEntry]:
    rows = read_table(table, FILE, OBJECTS)
    is_audio = detect_modality(folder / rows[0].text(FILE)) == "audio"
    if is_audio and modality == "image":
        raise SteerexpError(f"{table} labels audio clips, but images are needed")
    media = MediaFolder(modality or ("audio" if is_audio else "image"), folder)
    return [(row.text(FILE), media[row.text(FILE)][0], _labels(row)) for row in rows]


def read_hub_labels(
    hub: str, split: str, limit: int | None, seed: int, cache_dir: Path
) -> list[LabelEntry]:
    columns = ["image_id|question_id", "image", OBJECTS]
    rows = read_hub(hub, split, columns, cache_dir, limit=limit, seed=seed)
    images = MediaFolder("image", cache_dir)

    def labels(row: Row) -> list[str]:
        """A list of names, or detection records: one struct of lists, or a list of structs."""
        match row[OBJECTS]:
            case {"category": list(names)}:
                return list(map(str, names))
            case [{"category": _}, *_] as records:
                return [str(record["category"]) for record in records]
        return _labels(row)

    return [(row.text(columns[0]), images[row.text("image")][0], labels(row)) for row in rows]


def _labels(row: Row) -> list[str]:
    return list(filter(plain, row.items(OBJECTS, separators="|;,\n")))
