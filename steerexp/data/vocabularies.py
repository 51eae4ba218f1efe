"""Find the objects that a text names, by CHAIR's rules: whole words, synonyms and plurals."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from steerexp.core.groups import grouped
from steerexp.data.downloads import download
from steerexp.data.plurals import plurals, singular
from steerexp.data.tables import read_text

SYNONYMS_URL = (
    "https://raw.githubusercontent.com/LisaAnne/Hallucination/"
    "6e4d33c4bedf6dfcd24c61bf527f40714717be47/data/synonyms.txt"
)
SYNONYMS_SHA256 = "b685537b36fe21b791c87151b96a991ceb582edff19f3da204dcc7a7905502f2"

WORD = re.compile(r"[^\W_]+(?:[-/.][^\W_]+)*")  # "cat-like" is one word, and no cat
SEPARATOR = re.compile(r'[,;|\t"]')  # of synonyms, as typed or as a spreadsheet saves them
ANIMALS = "bird cat dog horse sheep cow elephant bear zebra giraffe animal cub".split()  # noqa: SIM905
# Phrases that name only the word given here, though their other words are objects too.
COMPOUNDS = {f"{age} {animal}": animal for age in ("baby", "adult") for animal in ANIMALS} | {
    "passenger jet": "jet",
    "passenger train": "train",
    "toilet seat": "toilet",
    "home plate": "",
    "train track": "",
}
# CHAIR's table lists their singulars, but stored figures and calibrations do not count them.
UNCOUNTED_PLURALS = {"gentlemen", "grandchildren", "thieves"}


@dataclass(frozen=True)
class Mention:
    name: str  # of the class
    start: int
    end: int


class Vocabulary:
    """Classes of objects, each with the words that name it."""

    def __init__(self, synonyms: Mapping[str, Iterable[str]], origin: str = "the labels") -> None:
        self.origin = origin  # for a reader of the metrics
        self._classes = {plain(word): plain(name) for name in synonyms for word in synonyms[name]}
        self._classes |= {plain(name): plain(name) for name in synonyms}

    def __contains__(self, word: object) -> bool:
        return word in self._classes

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self._classes, sort_keys=True).encode()).hexdigest()

    def synonyms(self) -> dict[str, list[str]]:
        return grouped(self._classes, self._classes.__getitem__)

    def name(self, label: str) -> str:
        """The class of a label or of its singular; one that is not listed is its own."""
        word = plain(label)
        return self._classes.get(word) or self._classes.get(singular(word, self), word)

    def including(self, labels: Iterable[str], as_written: bool = False) -> "Vocabulary":
        """With a class for each label that has none, and the singular of each plural.

        Classes are named in the singular. `as_written` keeps a plural where nobody wrote the
        singular, as suits sounds such as "sea waves".
        """
        classes = dict(self._classes)
        for word, name in self._classes.items():
            classes.setdefault(singular(word), name)
        written = set(map(plain, labels))
        known = written | classes.keys()
        singulars = {label: singular(label, known) for label in sorted(written - classes.keys())}
        for label, word in singulars.items():
            classes.setdefault(word, word if word in written else label)
            if label not in plurals(word) - UNCOUNTED_PLURALS:
                classes[label] = classes[word]

        def class_name(word: str) -> str:
            name = classes[word]
            return name if as_written or name == "skis" else singular(name)  # as COCO names it

        return Vocabulary(grouped(classes, class_name), self.origin)

    def overlapping(self, name: str) -> set[str]:
        """The classes that a thing of this class may also belong to, itself included."""
        return {name}

    def mentions(self, text: str, truth: Collection[str] | None = None) -> list[Mention]:
        """Every mention in order, repeats included. The longest phrase wins.

        Where a word fits several classes, it names one in `truth`, the objects that are there.
        Without `truth`, such a word is left out.
        """
        spans = [word.span() for word in WORD.finditer(text)]
        found, resume = [], 0
        for index, (start, first_end) in enumerate(spans):
            longest = self._longest.get(text[start:first_end].lower(), 0) if start >= resume else 0
            for _, end in reversed(spans[index : index + longest]):
                if (form := " ".join(text[start:end].lower().split())) in self._forms:
                    found.append((form, Mention(self._forms[form], start, end)))
                    resume = end
                    break
        toilet = any(form.startswith("toilet") for form, _ in found)  # whose seat is no chair
        return [
            mention
            for form, mention in found
            if mention.name and not (toilet and form in ("seat", "seats"))
        ]

    @cached_property
    def _forms(self) -> dict[str, str]:
        """Maps singulars and plurals to classes. Singularising the text would turn bus into bu."""
        singulars = {phrase: self._classes.get(word, "") for phrase, word in COMPOUNDS.items()}
        singulars |= self._classes
        forms = {
            plural: name
            for word, name in singulars.items()
            for plural in plurals(word) - UNCOUNTED_PLURALS
        }
        return forms | singulars

    @cached_property
    def _longest(self) -> dict[str, int]:
        """For each word that starts a phrase, the most words that such a phrase has."""
        phrases = sorted(filter(None, map(WORD.findall, self._forms)), key=len)
        return {phrase[0]: len(phrase) for phrase in phrases}


def plain(label: str) -> str:
    words = unicodedata.normalize("NFKC", label).replace("_", " ").lower().split()
    return " ".join(words).rstrip(".")


def read_synonyms(path: Path, origin: str | None = None) -> Vocabulary:
    """CHAIR's format: a line for each class, with its name first and then its other words."""
    lines = [
        list(filter(None, map(plain, SEPARATOR.split(line))))
        for line in read_text(path).splitlines()
        if not line.startswith(("#", "```", "sep="))
    ]
    # CHAIR lists this phrase but joins two words at most, and so counts a stove and an oven.
    synonyms = {line[0]: sorted(set(line) - {"stove top oven"}) for line in lines if line}
    return Vocabulary(synonyms, origin or f"the labels and {path.name}")


def coco_vocabulary(synonyms: Path | None, cache_dir: Path) -> Vocabulary:
    """CHAIR's table of COCO's 80 classes, downloaded once unless `synonyms` names a copy."""
    if synonyms:
        return read_synonyms(synonyms)
    file = cache_dir / "chair" / "synonyms.txt"
    advice = "set benchmark.synonyms or calibration.synonyms to that file"
    table = download(SYNONYMS_URL, SYNONYMS_SHA256, file, "CHAIR's synonym table", advice)
    return read_synonyms(table, "CHAIR's synonym table")
