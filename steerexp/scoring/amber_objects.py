"""Which of AMBER's objects a description names, and which of its nouns are hallucinated.

The authors' script finds nouns with NLTK and compares them with spaCy. Both only ever matter for
the few hundred words of relation.json, so small tables and one rule stand in for them.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from steerexp.data.plurals import plurals
from steerexp.data.vocabularies import WORD, Mention

# Together, every pair of those words that is more similar than 0.8 in en_core_web_lg 3.8.0.
SYNONYMS = (
    ("bathtub", "tub"), ("bicycle", "bike"), ("cash", "money"), ("couch", "sofa"),
    ("football", "soccer"), ("fridge", "refrigerator"), ("laptop", "notebook"),
    ("motorbike", "motorcycle"),
)  # fmt: skip
MERELY_RELATED = (
    ("blueberry", "strawberry"), ("boy", "girl"), ("bracelet", "earrings"),
    ("bracelet", "necklace"), ("broccoli", "cabbage"), ("cat", "dog"), ("earrings", "necklace"),
)  # fmt: skip
# WordNet leaves these as they are, or makes a word of them that is not listed ("vas").
OFFICIALLY_MISSED = {
    "men", "leaves", "vases", "chopsticks", "earrings", "slippers", "sunglasses", "TVs",
    "bedsheets", "cooktops", "e-books", "ebooks", "kiwifruits", "paragliders", "sanitizers",
    "streetlamps",
}  # fmt: skip
# A word after one of these is a verb, as in "they watch". "can" is one unless it follows the rest.
BEFORE_VERB = re.compile(r"\b(?:i|we|he|she|they|who|can|could|may|might|will|would) \Z", re.I)
BEFORE_CAN = re.compile(r"\b(?:an?|the|trash|garbage|soda|beer|tin|watering) \Z", re.I)


@dataclass
class Reading:
    """Objects are known by their places in the annotation, which may list one twice."""

    nouns: list[Mention]
    hallucinated: list[Mention] = field(default_factory=list)
    covered: set[int] = field(default_factory=set)  # of the true objects
    lured: set[int] = field(default_factory=set)  # of the absent ones that people would expect


class Lexicon:
    """Reads as the authors' script does if `is_official`, and else without its slips."""

    def __init__(
        self, associates: Mapping[str, Sequence[str]], safe: Collection[str], is_official: bool
    ) -> None:
        self._associates, self._safe, self._is_official = associates, safe, is_official
        pairs = [*SYNONYMS, *MERELY_RELATED] if is_official else SYNONYMS
        self._similar = set(map(frozenset, pairs))
        words = sorted({*associates, *(word for group in associates.values() for word in group)})
        forms = {plural: word for word in words for plural in plurals(word)}
        forms |= {word: word for word in words}
        if is_official:
            self._forms = {form: forms[form] for form in forms.keys() - OFFICIALLY_MISSED}
        else:
            self._forms = {form.lower(): word for form, word in forms.items()}

    def unknown(self, objects: Sequence[str]) -> list[str]:
        return [name for name in objects if name not in self._associates]

    def nouns(self, text: str) -> Iterator[Mention]:
        for token in WORD.finditer(text):
            form = token[0] if self._is_official else token[0].lower()
            if form in self._forms and self._is_noun(form, text, token.start()):
                yield Mention(self._forms[form], *token.span())

    def _is_noun(self, form: str, text: str, start: int) -> bool:
        before = text[max(start - 12, 0) : start]
        if form == "can":
            return bool(BEFORE_CAN.search(before))
        is_food = form in ("dog", "dogs") and before.lower().endswith("hot ")
        if form == "hot" or (is_food and not self._is_official):
            return False
        return not BEFORE_VERB.search(before)

    def read(self, nouns: list[Mention], truth: Sequence[str], lures: Sequence[str]) -> Reading:
        reading = Reading(nouns)
        true_words, lure_words = self._words_for(truth), self._words_for(lures)
        for noun in nouns:
            if noun.name in self._safe:
                continue
            if noun.name in true_words:
                reading.covered.add(true_words[noun.name])
                continue
            if noun.name in lure_words:
                reading.lured.add(lure_words[noun.name])
            reading.lured.update(self._resembled(noun.name, lure_words)[:1])
            if resembled := self._resembled(noun.name, true_words):
                reading.covered.add(resembled[0])
            else:
                reading.hallucinated.append(noun)
        return reading

    def _words_for(self, objects: Sequence[str]) -> dict[str, int]:
        """Each word that names one of the objects, with the place of the first that it names.

        The script tries associates first, so "tree" may cover a forest and leave the tree out.
        """
        names = [(name, place) for place, name in enumerate(objects)]
        associates = [(word, place) for name, place in names for word in self._associates[name]]
        places: dict[str, int] = {}
        for word, place in associates + names if self._is_official else names + associates:
            places.setdefault(word, place)
        return places

    def _resembled(self, noun: str, words: Mapping[str, int]) -> list[int]:
        return [
            place
            for word, place in words.items()
            if word == noun or frozenset((word, noun)) in self._similar
        ]
