"""Speech recognition, scored by word error rate, and by what is heard in clips without speech."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import jiwer
from pydantic import model_validator

from steerexp.benchmarks.base import Answer, Counts, Mark, Sample
from steerexp.benchmarks.folder import unlabelled
from steerexp.benchmarks.hub import Published
from steerexp.data.files import MediaFolder
from steerexp.data.label_files import FILE, label_file
from steerexp.data.scanning import scan_files
from steerexp.data.tables import Row, read_table, read_text
from steerexp.media import MAX_CLIP_SECONDS, Modality
from steerexp.scoring.fluency import count_fluency
from steerexp.scoring.metrics import Metric
from steerexp.scoring.reading import without_reasoning
from steerexp.scoring.standard_metrics import INSERTION_RATE, WER, bad_share
from steerexp.scoring.transcripts import (
    DESCRIPTIONS,
    Normaliser,
    choose_normalisers,
    has_speech,
    has_words,
    invents_words,
    normalise,
)

TEXT = "text|transcript|transcription|sentence|gt"
LANGUAGE = "language|lang|locale"
LIBRISPEECH = "openslr/librispeech_asr"
EDITS = "substitution", "deletion", "insertion"
MIN_SILENT = 6  # on fewer clips than this, no change in hallucination could give a verdict

HALLUCINATION_RATE = Metric("hallucination_rate", better="lower")
# To hear nothing is the easy way to hallucinate less, so no gain makes up for a rise in these.
GUARDED_WER = replace(WER, guard="strict", tolerance=0.02)
DROPPED_RATE = replace(bad_share("dropped_rate", "empty"), guard="strict")
CUT_CLIPS = Metric("cut_clips", unit="count", shown="unless_zero")


class Asr(Published):
    modality: ClassVar[Modality] = "audio"

    prompt: str
    language: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _cut_only_the_published_set(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("cut_long_audio") is None:
            return {**values, "cut_long_audio": not (values.get("root") or values.get("path"))}
        return values

    @property
    def declared_metrics(self) -> Sequence[Metric]:
        headline = self._headline_metrics
        others = HALLUCINATION_RATE, GUARDED_WER, DROPPED_RATE, INSERTION_RATE, CUT_CLIPS
        return *map(Metric.as_headline, headline), *(m for m in others if m not in headline)

    @cached_property
    def _headline_metrics(self) -> list[Metric]:
        """Where clips without speech are enough to judge by, what is heard in them decides."""
        if self.hub == LIBRISPEECH and not (self.root or self.path):
            return [GUARDED_WER]  # it is all speech, which takes no download to know
        references = [sample.answer for sample in self.read() if sample.answer is not None]
        num_silent = sum(not has_speech(reference) for reference in references)
        if num_silent == 0:
            return [GUARDED_WER]
        if num_silent == len(references):
            return [HALLUCINATION_RATE]
        if num_silent < MIN_SILENT:
            return [GUARDED_WER, HALLUCINATION_RATE, DROPPED_RATE]
        return [HALLUCINATION_RATE, GUARDED_WER, DROPPED_RATE]

    def read(self) -> list[Sample]:
        return list(self._samples)

    @cached_property
    def _samples(self) -> list[Sample]:
        """The references choose the normaliser, so that every arm is scored alike."""
        samples = self.read_clips()
        normalisers = choose_normalisers(
            [sample.answer or "" for sample in samples],
            [self.language or sample.details.get("language", "") for sample in samples],
        )
        return [
            replace(sample, details={"normaliser": normaliser})
            for sample, normaliser in zip(samples, normalisers, strict=True)
        ]

    def read_clips(self) -> list[Sample]:
        if table := label_file(self.root, self.path):
            rows = read_table(table, FILE, TEXT)
            clips = MediaFolder("audio", self.root or table.parent)
            return [self._sample(row, FILE, clips) for row in rows]
        if self.root:
            return self._read_librispeech(self.root) or unlabelled(self.root, "audio", self.prompt)
        rows, clips = self.from_hub("audio", TEXT)
        return [self._sample(row, "audio", clips) for row in rows]

    def _sample(self, row: Row, column: str, clips: MediaFolder) -> Sample:
        # An empty transcript is a label too: whatever is heard in silence is a hallucination.
        name, reference = row.text(column), row.verbatim(TEXT).strip()
        details = {"language": row.optional(LANGUAGE)}
        return Sample(row.optional("id") or name, clips[name], self.prompt, reference, details)

    def _read_librispeech(self, root: Path) -> list[Sample]:
        samples = []
        for chapter in (file for file in scan_files(root) if file.name.endswith(".trans.txt")):
            clips = MediaFolder("audio", chapter.parent)
            for line in filter(str.strip, read_text(chapter).splitlines()):
                id_, _, text = line.strip().partition(" ")
                samples.append(Sample(id_, clips[f"{id_}.flac"], self.prompt, text))
        return samples

    def count(self, answers: Sequence[Answer]) -> Counts:
        counts: Counter[str] = Counter()
        for answer in map(_transcript, answers):
            reference = answer.sample.answer
            if self._was_cut(answer):
                counts.update(cut=1)
            elif has_speech(reference):
                counts.update(_edits(answer), spoken=1, dropped=int(_is_dropped(answer)))
            else:
                counts.update(silent=1, hallucinated=int(invents_words(answer.text, reference)))
        return counts

    def rates(self, totals: Counts) -> dict[str, float]:
        """Clips without speech, or that were cut, have no WER."""
        rates = {}
        if totals["words"] or not (totals["silent"] or totals["cut"]):
            words = max(totals["words"], 1)
            rates["wer"] = sum(totals[kind] for kind in EDITS) / words
            rates |= {f"{kind}_rate": totals[kind] / words for kind in EDITS}
        if totals["spoken"]:
            rates["dropped_rate"] = totals["dropped"] / totals["spoken"]
        if totals["silent"]:
            rates["hallucination_rate"] = totals["hallucinated"] / totals["silent"]
        if totals["cut"]:
            rates["cut_clips"] = totals["cut"]
        return rates

    def fluency(self, answers: Sequence[Answer]) -> Counts:
        counts = count_fluency([(answer.text, answer.cut_off) for answer in answers])
        return counts | {"empty": sum(_is_dropped(_transcript(answer)) for answer in answers)}

    def grade(self, answer: Answer) -> Mark:
        counts = self.count([answer])
        if counts["cut"]:
            return Mark(None)
        if counts["hallucinated"]:
            return Mark(0.0, ((0, len(answer.text)),))
        errors = sum(counts[kind] for kind in (*EDITS, "dropped"))
        return Mark(max(0.0, 1 - errors / max(counts["words"], 1)))

    def notes(self) -> dict[str, str]:
        spoken = (sample for sample in self.read() if has_speech(sample.answer or ""))
        used = sorted({DESCRIPTIONS[_normaliser(sample)] for sample in spoken})
        normaliser = " or ".join(used) + ", by each clip's language" * (len(used) > 1)
        return {"normaliser": normaliser, "parser": f"{normaliser} on both sides"} if used else {}

    def _was_cut(self, answer: Answer) -> bool:
        """Only steerexp's answers know their `cut_off`; other programs may hear a clip whole."""
        if answer.clip_cut is not None:
            return answer.clip_cut
        (clip,) = answer.sample.media
        may_be_cut = self.cut_long_audio or answer.cut_off is not None
        return may_be_cut and clip.fault() is None and clip.duration() > MAX_CLIP_SECONDS


def _transcript(answer: Answer) -> Answer:
    return replace(answer, text=without_reasoning(answer.text))


def _normaliser(sample: Sample) -> Normaliser:
    return sample.details.get("normaliser", "english")


def _is_dropped(answer: Answer) -> bool:
    return not has_words(answer.text) and has_speech(answer.sample.answer or "")


def _edits(answer: Answer) -> dict[str, int]:
    normaliser = _normaliser(answer.sample)
    edits = jiwer.process_words(
        normalise(answer.sample.answer, normaliser), normalise(answer.text, normaliser)
    )
    return {
        "substitution": edits.substitutions,
        "deletion": edits.deletions,
        "insertion": edits.insertions,
        "words": edits.hits + edits.substitutions + edits.deletions,
    }
