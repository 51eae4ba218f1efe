"""What AMBER's two tasks share: the photos, the authors' files, and one answer file for both."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import ClassVar

from steerexp.benchmarks.base import Prompt, Sample
from steerexp.benchmarks.conventions import Conventions
from steerexp.benchmarks.hub import Published
from steerexp.core.errors import SteerexpError
from steerexp.core.settings import UserPath
from steerexp.data.downloads import Annotations
from steerexp.data.files import MediaFolder, folder_with
from steerexp.data.tables import Row, read_table
from steerexp.media import Media, Modality

QUERIES = "query/query_all.json"
ANNOTATIONS = Annotations(
    "AMBER",
    "https://raw.githubusercontent.com/junyangwang0410/AMBER/"
    "534babf6bbfcce2e735c26289dedfb21cef3c939/data",
    {
        QUERIES: "127680ae61f7d4a92d2f7f07a8deaec07f0689b194d2c7c0f41ead7bd2c5bcf5",
        "annotations.json": "db22a436c4836fbb295e60b4e80d519573077579fb7032f01b193c1bd022b797",
        "relation.json": "c4c1491e9bbc3209abc1888c12a1bf8413bdbab8a0d8be04b990a2e7680cf23e",
        "safe_words.txt": "f92cf1123f4578a2630832fac3e6ac4de36212ea55859d3bed4fd233723f4043",
    },
)
IMAGE_FOLDERS = ("image", "images", "data/image", "data/images", "")


class AmberTask(Published):
    modality: ClassVar[Modality] = "image"
    is_generative: ClassVar[bool]

    annotations: UserPath | None = None
    images: UserPath | None = None
    prompt: Prompt

    @property
    def conventions(self) -> Conventions:
        return Conventions(question_columns=("query",), own_rows=self._without_other_task)

    def _without_other_task(self, rows: list[Row]) -> list[Row]:
        labels = self._labels()
        others = {id_ for id_ in labels if not self._is_own(labels[id_])}
        return [row for row in rows if row.optional("id|question_id") not in others]

    def _is_own(self, label: Row) -> bool:
        return (label.text("type") == "generative") == self.is_generative

    def _bases(self) -> list[Path]:
        """A query file lies two folders below the root of the authors' repository."""
        above_path = self.path.parents[:3] if self.path else ()
        return [self.root] if self.root else list(above_path)

    def _file(self, name: str) -> Path:
        near = [folder for base in self._bases() for folder in (base / "data", base)]
        return ANNOTATIONS.file(name, self.annotations, near, self.cache_dir)

    def _labels(self) -> dict[str, Row]:
        rows = read_table(self._file("annotations.json"), "id", "type", "truth")
        return {row.text("id"): row for row in rows}

    def _questions(self) -> Iterator[tuple[Sample, Row]]:
        """This task's samples, as yet without answers, each with its row of annotations.json."""
        if self.root and not self.root.is_dir():
            raise SteerexpError(f"there is no folder {self.root}")
        queries = read_table(self.path or self._file(QUERIES), "id", "image", "query")
        labels = self._labels()
        photo = self._photos(queries[0].text("image"), labels)
        for row in queries:
            id_, image, question = row.text("id"), row.text("image"), row.text("query")
            if id_ not in labels:
                raise row.fault(f"annotations.json has no question with id {id_}")
            if self._is_own(labels[id_]):
                prompt = self.prompt.replace("{question}", question)
                details = {"question": question, "image": image}
                yield Sample(id_, photo(image), prompt, details=details), labels[id_]

    def _photos(self, first: str, labels: dict[str, Row]) -> Callable[[str], Media]:
        """From a photo's name to its media."""
        folders = [base / folder for base in self._bases() for folder in IMAGE_FOLDERS]
        if self.images or folders:
            return MediaFolder("image", self.images or folder_with(first, folders)).__getitem__
        # The Hub's copy has the generative task, whose question N is about AMBER_N.jpg.
        rows, images = self.from_hub("question_id", "image", "truth")
        photos = {}
        for row in rows:
            id_ = row.text("question_id")
            if id_ not in labels or set(row.items("truth")) != set(labels[id_].items("truth")):
                raise row.fault(f"its objects are not those of id {id_} in annotations.json")
            photos[f"AMBER_{id_}.jpg"] = images[row.text("image")]

        def photo(name: str) -> Media:
            if name not in photos:
                raise SteerexpError(f"{self.hub} lacks {name}; set benchmark.images")
            return photos[name]

        return photo
