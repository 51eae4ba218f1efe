import json
import math
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steerexp.core.journal import Entry, Journal
from steerexp.engine.jobs import RequestOutput
from steerexp.experiment.store import ResponseStore

A, B = "a" * 32, "b" * 32


class Note(Entry):
    text: str


def line(key, **changes):
    fields = {"text": "No.", "tokens": [7], "cut_off": False, "margin": -math.inf} | changes
    return json.dumps({"key": key, **fields}).encode()


@pytest.mark.parametrize(
    "damaged",
    [
        line(A)[:-9],
        line(A).replace(b"No", b"N\xff"),
        line(A).replace(b"No", b"\0\0"),
        b"\0" * 4096,
        json.dumps({"key": A}).encode(),
        line(A, text=None),
        line(A, tokens="7"),
        line(A, tokens=None),
        line(A, cut_off="no"),
        line(A, margin="1"),
        b"[1]",
    ],
)
def test_a_damaged_line_hides_neither_its_neighbour_nor_its_replacement(tmp_path, damaged):
    store, response = ResponseStore(tmp_path, "model"), RequestOutput("No.", (7,), False, -math.inf)
    (store.folder / "unreadable.jsonl").mkdir(parents=True)
    (store.folder / "0.jsonl").write_bytes(damaged + b"\n" + line(B) + b"\n")
    assert store.find([A, B]) == {B: response}
    (store.folder / "1.jsonl").write_bytes(line(A) + b"\n")
    assert store.find([A]) == {A: response}


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.text(), max_size=5), st.integers(0, 300))
def test_a_torn_file_gives_exactly_its_whole_lines(texts, size):
    notes = [Note(key=f"{n:x}", text=text) for n, text in enumerate(texts)]
    with TemporaryDirectory() as folder:
        journal = Journal(Path(folder), Note, format=1)
        with journal.appending() as append:
            for note in notes:
                append(note)
        (file,) = Path(folder).iterdir()
        content = file.read_bytes()
        file.write_bytes(content[:size])
        whole = content[: size + 1].count(b"\n")
        assert list(journal.read(note.key for note in notes)) == notes[:whole]


def test_lines_of_other_keys_or_formats_are_not_parsed(tmp_path, monkeypatch):
    for version, key in (1, A), (1, B), (2, A):
        with Journal(tmp_path, Note, format=version).appending() as append:
            append(Note(key=key, text=""))
    monkeypatch.setattr(Note, "model_validate_json", bytes.decode)
    assert list(Journal(tmp_path, Note, format=1).read([A])) == [
        f'{{"format": 1, "key": "{A}", "text": ""}}\n'
    ]
