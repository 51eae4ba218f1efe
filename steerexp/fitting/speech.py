"""Clips that are known to hold speech, or none. No transcript is needed."""

from collections.abc import Iterator
from pathlib import Path

from steerexp.benchmarks.asr import TEXT
from steerexp.core.errors import SteerexpError
from steerexp.data.files import MediaFolder
from steerexp.data.label_files import FILE, LABEL_FILE_NAMES, LabelEntry, label_file
from steerexp.data.labelled import Labelled, assemble
from steerexp.data.scanning import media_files
from steerexp.data.tables import read_table
from steerexp.data.vocabularies import Vocabulary
from steerexp.media import Medium
from steerexp.scoring.transcripts import has_speech

SPEECH = "speech"  # the only label
MIN_CLIPS = 16


def load_speech(
    *,
    root: Path | None,
    path: Path | None,
    speech: Path | None,
    sounds: Path | None,
    limit: int | None,
    seed: int,
    without: frozenset[str],
) -> Labelled:
    """From a folder of each kind, or a table in which a sound's text is empty, or both."""
    entries = [*_from_folder(speech, [SPEECH]), *_from_folder(sounds, [])]
    if table := label_file(root, path):
        clips = MediaFolder("audio", root or table.parent)
        entries += [
            (row.text(FILE), clips[row.text(FILE)][0], [SPEECH] * has_speech(row.verbatim(TEXT)))
            for row in read_table(table, FILE, TEXT)
        ]
    labelled = assemble(entries, Vocabulary({}), limit, seed, without)
    num_speech = sum(map(bool, labelled.objects.values()))
    if min(num_speech, num_sounds := len(labelled.objects) - num_speech) < MIN_CLIPS:
        raise SteerexpError(
            f"fitting Whisper takes at least {MIN_CLIPS} clips of speech and as many of other "
            f"sounds, besides any that are being tested, but has {num_speech} and {num_sounds}: "
            "set calibration.speech and calibration.sounds to a folder of each, or "
            "calibration.path to a table of clips in which a sound's text is empty, or "
            f"calibration.root to a directory with such a table named {LABEL_FILE_NAMES}"
        )
    return labelled


def _from_folder(folder: Path | None, labels: list[str]) -> Iterator[LabelEntry]:
    for file in media_files(folder, "audio") if folder else ():
        yield str(file), Medium("audio", file), labels
