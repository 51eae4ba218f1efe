"""Images or clips with their true objects: what CHAIR, calibration and `presence` start from."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from steerexp.core.errors import SteerexpError
from steerexp.core.groups import choose
from steerexp.data.coco import read_coco
from steerexp.data.common_vocabulary import CommonVocabulary
from steerexp.data.copies import find_originals
from steerexp.data.files import find
from steerexp.data.label_files import (
    LABEL_FILE_NAMES,
    LabelEntry,
    label_file,
    read_hub_labels,
    read_label_file,
)
from steerexp.data.vocabularies import Vocabulary, coco_vocabulary, read_synonyms
from steerexp.media import Medium, Modality

COCO_HUB = "detection-datasets/coco"


@dataclass(frozen=True)
class Labelled:
    vocabulary: Vocabulary
    objects: dict[Medium, frozenset[str]]  # class names, in the data set's order
    ids: dict[Medium, str] = field(default_factory=dict)  # COCO's image id, or the file name

    @property
    def truths(self) -> list[tuple[str, list[str]]]:
        """As stored results know them."""
        return [(medium.key, sorted(names)) for medium, names in self.objects.items()]


def load_labelled(
    *,
    modality: Modality | None,
    root: Path | None,
    path: Path | None,
    split: str,
    synonyms: Path | None,
    hub: str | None,
    limit: int | None,
    seed: int,
    cache_dir: Path,
    without: frozenset[str] = frozenset(),
    keep_copies: bool = False,
) -> Labelled:
    """From a label file, else COCO's layout under `root`, else the Hub (COCO by default).

    With `modality=None`, a label file's names tell whether it holds images or clips. Media whose
    digests are in `without` are left out, and others take their places, except from the Hub.
    """
    if table := label_file(root, path):
        entries = read_label_file(table, root or table.parent, modality)
        if synonyms:
            vocabulary = read_synonyms(synonyms)
        else:
            vocabulary = Vocabulary({}) if _are_sounds(entries) else CommonVocabulary()
    elif modality == "audio":
        raise SteerexpError(
            "audio needs labelled clips: set `path` to a table of file names and their sounds, "
            f"or `root` to a directory with a label file named {LABEL_FILE_NAMES}"
        )
    elif root:
        if root.is_dir() and not any(root.glob(f"annotations/instances_{split}*.json")):
            raise SteerexpError(
                f"{root} has no labels: add a label file named {LABEL_FILE_NAMES}, such as "
                'labels.json with {"a.jpg": ["dog", "sofa"]} or metadata.jsonl with the columns '
                "file_name and objects; or set `path` to such a file; or use COCO's layout, with "
                f"annotations/instances_{split}*.json"
            )
        # Of several years, that of the papers' figures.
        instances = find(root, *(f"annotations/instances_{split}{y}.json" for y in ("2014", "*")))
        vocabulary, eligible = coco_vocabulary(synonyms, cache_dir), partial(_is_outside, without)
        entries, vocabulary = read_coco(instances, vocabulary, limit, seed, eligible)
    else:
        vocabulary = coco_vocabulary(synonyms, cache_dir)
        entries = read_hub_labels(hub or COCO_HUB, split, limit, seed, cache_dir)
    return assemble(entries, vocabulary, limit, seed, without, keep_copies)


def assemble(
    entries: Iterable[LabelEntry],
    vocabulary: Vocabulary,
    limit: int | None = None,
    seed: int = 0,
    without: frozenset[str] = frozenset(),
    keep_copies: bool = False,
) -> Labelled:
    """Entries for the same medium add up. The vocabulary gains every label, drawn or not.

    Copies of a file are one medium. `keep_copies` lists each under its own id all the same.
    """
    entries = list(entries)
    originals = find_originals(medium for _, medium, _ in entries)
    labels: dict[Medium, set[str]] = {}
    ids: dict[Medium, str] = {}
    for id_, medium, written in entries:
        labels.setdefault(originals.get(medium, medium), set()).update(written)
        ids.setdefault(medium, id_)
    vocabulary = vocabulary.including(set().union(*labels.values()), _are_sounds(entries))
    chosen = choose(
        ids, limit, seed, lambda medium: medium not in originals and _is_outside(without, medium)
    )
    class_of = cache(vocabulary.name)
    objects = {
        medium: frozenset(map(class_of, labels[original]))
        for medium in ids
        if (original := originals.get(medium, medium)) in chosen
        and (keep_copies or medium in chosen)
    }
    return Labelled(vocabulary, objects, {medium: ids[medium] for medium in objects})


def _are_sounds(entries: Iterable[LabelEntry]) -> bool:
    return any(medium.modality == "audio" for _, medium, _ in entries)


def _is_outside(digests: frozenset[str], medium: Medium) -> bool:
    """A missing file is, so that it is reported later, together with the others."""
    if not digests or (isinstance(medium.source, Path) and not medium.source.is_file()):
        return True
    return medium.digest not in digests
