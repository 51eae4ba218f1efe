"""What every benchmark provides: samples in, metrics out. A benchmark knows no model."""

import hashlib
import json
import re
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, PositiveInt

from steerexp.benchmarks.conventions import Conventions
from steerexp.core.errors import SteerexpError, listing
from steerexp.core.groups import choose, grouped, repeats
from steerexp.core.settings import Settings, UserPath
from steerexp.data.copies import find_originals
from steerexp.media import Media, Modality
from steerexp.scoring.cuts import Cuts
from steerexp.scoring.fluency import count_fluency, fluency_rates
from steerexp.scoring.metrics import Curve, Declarations, Headline, Metric
from steerexp.scoring.standard_metrics import completed

Counts = Mapping[str, float]
_ROUTINE_NOTES = "parser", "positive_class"


def template(slot: str) -> AfterValidator:
    """Marks a setting as text that must hold `slot`."""

    def check(text: str) -> str:
        if slot not in text:
            raise ValueError(f"it must contain {slot}")
        return text

    return AfterValidator(check)


Prompt = Annotated[str, template("{question}")]


def fill(prompt: str, **slots: str) -> str:
    """Fill the named slots in one pass. Other braces, and those in the values, stay as they are."""
    return re.sub(r"\{(\w+)\}", lambda slot: slots.get(slot[1], slot[0]), prompt)


@dataclass(frozen=True)
class Sample:
    """One question. `prompt` is the whole text that the model is asked."""

    id: str
    media: Media
    prompt: str
    answer: Any = None  # the truth, as JSON can hold it; None where it is withheld
    details: Mapping[str, Any] = field(default_factory=dict)  # for scoring: choices, category...
    subsets: tuple[str, ...] = ()  # it also counts towards `<subset>/<metric>`
    anchor: Media | None = None  # the media of another sample that it is scored with, or copies

    @property
    def cluster(self) -> Media:
        """Samples with the same cluster are drawn, tallied and held out together."""
        return self.anchor or self.media


@dataclass(frozen=True)
class Answer:
    """A response to a sample. Only `text` is known of responses that come from elsewhere."""

    sample: Sample
    text: str
    cut_off: bool | None = None  # it ran into the token limit
    margin: float | None = None  # logit of "yes" minus logit of "no" at its first token
    clip_cut: bool | None = None  # the model heard only the start of the clip


@dataclass(frozen=True)
class Mark:
    """How one answer fared, for showing it to a person."""

    score: float | None  # from 0 (wrong) to 1 (right); None where it cannot be scored
    hallucinated: tuple[tuple[int, int], ...] = ()  # character spans of the text


class Benchmark(Settings):
    """A subclass's fields are the keys of its YAML file.

    Metrics are functions of counts that add up over media. That lets a bootstrap resample whole
    images or clips, and a sweep split them, without reading any answer twice. A subclass writes
    `declared_metrics`, `read`, `count`, `rates` and `grade`, and the last three see labelled
    samples only.
    """

    name: str
    root: UserPath | None = None
    path: UserPath | None = None
    limit: PositiveInt | None = None
    seed: int = 0  # of the draw; a run's own `seed` never changes the questions
    max_new_tokens: PositiveInt  # the default of decoding.max_new_tokens
    cut_long_audio: bool = False
    cache_dir: UserPath

    @property
    @abstractmethod
    def modality(self) -> Modality: ...

    @property
    def declared_metrics(self) -> Sequence[Metric]:
        """What its metrics mean. One that is left out is a standard metric, or a plain share."""
        return ()

    @property
    def headline(self) -> Headline:
        """The metrics to compare runs by, the deciding one first, and which way is better.

        `metrics` lacks them where nothing can be scored: withheld answers, or no judge.
        """
        return {m.name: m.better for m in self.declared_metrics if m.is_headline and m.better}

    @property
    def declarations(self) -> Declarations:
        """Of every metric that it may report, the signs of degenerate output included."""
        return completed(self.declared_metrics, self.headline)

    @property
    def scoring_digest(self) -> str | None:
        """Of whatever decides a score besides the samples and the settings."""
        return None

    @property
    def conventions(self) -> Conventions:
        """How other programs, and `export`, save the answers that `task=score` is to read."""
        return Conventions()

    @abstractmethod
    def read(self) -> list[Sample]:
        """Every sample, in the data set's order. Local media files need not exist."""

    @abstractmethod
    def count(self, answers: Sequence[Answer]) -> Counts:
        """Count what `rates` needs in answers of one cluster and the same subsets."""

    @abstractmethod
    def rates(self, totals: Counts) -> dict[str, float]:
        """The metrics of one subset, or of the whole. `totals["scored"]` counts its answers."""

    @abstractmethod
    def grade(self, answer: Answer) -> Mark: ...

    def prepare(self, answers: Sequence[Answer]) -> None:
        """Do what scoring needs done in bulk, such as asking a judge, before `tally` or `mark`."""

    def export(self, answers: Sequence[Answer], folder: Path) -> list[Path]:
        """Write the files that the authors' evaluator takes, if it takes any."""
        return []

    def notes(self) -> dict[str, str]:
        """What a reader must know to compare the metrics with others', such as the judge."""
        return {}

    def caveats(self) -> dict[str, str]:
        """The notes that a report shows beside its verdict."""
        return {name: note for name, note in self.notes().items() if name not in _ROUTINE_NOTES}

    def length_curve(self, answers: Sequence[Answer]) -> Curve:
        """Metrics of the responses cut after so many `WORDS`, where saying less would gain."""
        cuts = self.length_counts(answers)
        return cuts.curve() if cuts else {}

    def length_counts(self, answers: Sequence[Answer]) -> Cuts | None:
        """The counts behind `length_curve`, which give a comparison with it an interval."""
        return None

    def samples(self, seed: int | None = None) -> list[Sample]:
        """The questions of a test. They are drawn with `self.seed` unless another is given."""
        samples = self.read()
        origin = self.path or self.root or f"benchmark={self.name}"
        if not samples:
            raise SteerexpError(f"{origin} holds no questions")
        if repeated := repeats(sample.id for sample in samples):
            raise SteerexpError(f"{origin} has more than one question with id {listing(repeated)}")
        if not self.declarations.headline:
            raise SteerexpError(f"benchmark={self.name} has no headline metric in declared_metrics")
        # A subclass may have a `seed` of its own that is None, which would draw anew each time.
        return draw(samples, self.limit, (self.seed or 0) if seed is None else seed)

    def mark(self, answer: Answer) -> Mark:
        return Mark(None) if answer.sample.answer is None else self.grade(answer)

    def fluency(self, answers: Sequence[Answer]) -> Counts:
        """Count the signs of degenerate output. Override it where saying nothing can be right."""
        return count_fluency([(answer.text, answer.cut_off) for answer in answers])

    def tally(self, answers: Sequence[Answer]) -> Counts:
        """Count what `metrics` needs in all the answers about one medium."""
        tally = Counter(self.fluency(answers))
        labelled = [answer for answer in answers if answer.sample.answer is not None]
        for subsets, group in grouped(labelled, lambda answer: answer.sample.subsets).items():
            counts = {"scored": len(group), **self.count(group)}
            for subset in ("", *subsets):
                tally.update({f"{subset}|{name}": value for name, value in counts.items()})
        return tally

    def metrics(self, totals: Counts) -> dict[str, float]:
        """Flat metrics, rates as fractions, from summed tallies. An absent count reads as 0."""
        parts: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for key, value in totals.items():
            subset, bar, name = key.rpartition("|")
            if bar:
                parts[subset][name] = value
        metrics = self.rates(parts.pop("")) if "" in parts else {}
        metrics |= fluency_rates(totals)
        for subset in sorted(parts):
            for name, value in self.rates(parts[subset]).items():
                script, slash, metric = name.rpartition("/")  # official/f1: official/random/f1
                metrics[f"{script}{slash}{subset}/{metric}"] = value
        return metrics

    def tallies(self, answers: Sequence[Answer]) -> list[Counts]:
        """One tally for each cluster (nearly always one medium), in order of first appearance."""
        self.prepare(answers)
        clusters = grouped(answers, lambda answer: answer.sample.cluster)
        return [self.tally(group) for group in clusters.values()]

    def score(self, answers: Sequence[Answer]) -> dict[str, float]:
        return self.metrics(total(self.tallies(answers)))


def total(tallies: Iterable[Counts]) -> Counts:
    totals: Counter[str] = Counter()
    for tally in tallies:
        totals.update(tally)
    return totals


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


SampleT = TypeVar("SampleT", bound=Sample)


def join_copies(samples: list[SampleT]) -> list[SampleT]:
    """Puts the samples about copies of a file in the cluster that comes first."""
    clusters = dict.fromkeys(sample.cluster for sample in samples)
    originals = find_originals(medium for cluster in clusters for medium in cluster)
    if not originals:
        return samples
    same = grouped(clusters, lambda media: tuple(originals.get(medium, medium) for medium in media))
    anchors = {copy: first for first, *copies in same.values() for copy in copies}
    return [
        replace(sample, anchor=anchors[sample.cluster]) if sample.cluster in anchors else sample
        for sample in samples
    ]


def draw(samples: list[SampleT], limit: int | None, seed: int) -> list[SampleT]:
    """A seeded draw of `limit` media with all their samples. A larger draw holds a smaller one."""
    joined = join_copies(samples)
    if limit is None:
        return joined
    # Copies are shuffled too and then passed over, so the draw hardly depends on finding them.
    distinct = {sample.cluster for sample in joined}
    chosen = choose((sample.cluster for sample in samples), limit, seed, distinct.__contains__)
    return [sample for sample in joined if sample.cluster in chosen]


def data_digest(samples: Iterable[Sample]) -> str:
    """Tells apart editions of a data set by their ids, prompts and answers, on any machine."""
    rows = [(sample.id, sample.prompt, sample.answer) for sample in samples]
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16]
