"""Split CHAIR's classes into 60 to fit on and 20 to leave out.

    python scripts/split_classes.py DATA OUT

OUT/seen and OUT/unseen each get a synonyms.txt, and the labels of DATA/photos/train and
DATA/photos/test with those classes alone.
"""

import json
import sys
from pathlib import Path

from steerexp.core.files import write_text


def main(data: Path, out: Path) -> None:
    lines = sorted(filter(str.strip, (data / "chair/synonyms.txt").read_text().splitlines()))
    unseen = lines[::4]  # every fourth by the alphabet, so that nobody chose them
    for part, chosen in (
        ("unseen", unseen),
        ("seen", [line for line in lines if line not in unseen]),
    ):
        write_text(out / part / "synonyms.txt", "\n".join(chosen) + "\n")
        classes = {line.split(",")[0].strip() for line in chosen}
        for split in "train", "test":
            labels = json.loads((data / "photos" / split / "labels.json").read_text())
            kept = {photo: sorted(classes.intersection(names)) for photo, names in labels.items()}
            write_text(out / part / f"{split}.json", json.dumps(kept))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
