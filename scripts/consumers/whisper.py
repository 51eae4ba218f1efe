"""A folded Whisper beside the stock one, in transformers' pipeline and in faster-whisper.

    python -m scripts.consumers.whisper FOLDED CLIPS [--stock openai/whisper-tiny] [--limit N]

CLIPS is a folder with a metadata.jsonl, in which a sound's text is empty. Each program gets every
clip, and one long recording that is made of them and is half noise.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import jiwer
import numpy as np
import transformers
from ctranslate2.converters import TransformersConverter
from faster_whisper import WhisperModel

from steerexp.benchmarks import read_table
from steerexp.data.mixing import RATE
from steerexp.media import MAX_CLIP_SECONDS, Medium
from steerexp.scoring.transcripts import has_words, normalise

Transcriber = Callable[[np.ndarray], str]


class Clip(NamedTuple):
    samples: np.ndarray
    text: str


def read_clips(folder: Path) -> list[Clip]:
    return [
        Clip(
            Medium("audio", folder / row.text("file_name")).waveform(RATE, MAX_CLIP_SECONDS),
            row.optional("text"),
        )
        for row in read_table(folder / "metadata.jsonl", "file_name", "text")
    ]


def in_pipeline(path: str) -> Transcriber:
    pipeline = transformers.pipeline("automatic-speech-recognition", path, device="cpu")
    return lambda samples: pipeline(samples.copy(), return_timestamps=True)["text"]


def in_faster_whisper(path: str, scratch: Path, vad: bool = False) -> Transcriber:
    files = ["tokenizer.json", "preprocessor_config.json"]
    model = WhisperModel(
        TransformersConverter(path, copy_files=files).convert(str(scratch), force=True), "cpu"
    )
    return lambda samples: "".join(s.text for s in model.transcribe(samples, vad_filter=vad)[0])


def half_noise(clips: Sequence[Clip], seconds: float) -> list[Clip]:
    """Runs of one to five utterances, each followed by as much noise as keeps the two even."""
    random, parts, surplus = Random(0), list[Clip](), 0
    speech, sounds = [c for c in clips if c.text], [c for c in clips if not c.text]
    random.shuffle(speech)
    while speech and sum(len(part.samples) for part in parts) < seconds * RATE:
        for _ in range(min(random.randint(1, 5), len(speech))):
            parts.append(speech.pop())
            surplus += len(parts[-1].samples)
        while surplus > 0:
            parts.append(random.choice(sounds))
            surplus -= len(parts[-1].samples)
    return parts


def on_clips(transcribe: Transcriber, clips: Sequence[Clip]) -> dict[str, float]:
    heard = [(clip.text, transcribe(clip.samples)) for clip in clips]
    spoken = [(text, said) for text, said in heard if text]
    references, transcripts = ([_words(pair[n]) for pair in spoken] for n in (0, 1))
    return {
        "sounds with words": sum(has_words(said) for text, said in heard if not text),
        "dropped": sum(not has_words(said) for _, said in spoken),
        "WER": 100 * jiwer.wer(references, transcripts),
    }


def on_recording(transcribe: Transcriber, parts: Sequence[Clip]) -> dict[str, float]:
    """An utterance is lost if the alignment deletes more than half of its words."""
    utterances = [_words(part.text) for part in parts if part.text]
    said = transcribe(np.concatenate([part.samples for part in parts]))
    edits = jiwer.process_words(" ".join(utterances), _words(said))
    ends = np.cumsum([len(utterance.split()) for utterance in utterances])
    is_deleted = np.zeros(ends[-1], bool)
    for chunk in edits.alignments[0]:
        is_deleted[chunk.ref_start_idx : chunk.ref_end_idx] = chunk.type == "delete"
    lost = sum(int(words.mean() > 0.5) for words in np.split(is_deleted, ends[:-1]))
    return {"lost": lost, "of": len(ends), "inserted": edits.insertions, "WER": 100 * edits.wer}


def _words(text: str) -> str:
    return normalise(text, "english")


def transcribers(stock: str, folded: str, scratch: Path) -> Iterator[tuple[str, Transcriber]]:
    yield "faster-whisper, folded", in_faster_whisper(folded, scratch)
    yield "pipeline, folded", in_pipeline(folded)
    yield "faster-whisper, stock with VAD", in_faster_whisper(stock, scratch, vad=True)
    yield "faster-whisper, stock", in_faster_whisper(stock, scratch)
    yield "pipeline, stock", in_pipeline(stock)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folded")
    parser.add_argument("clips", type=Path)
    parser.add_argument("--stock", default="openai/whisper-tiny")
    parser.add_argument("--limit", type=int, help="a seeded draw of this many clips")
    parser.add_argument("--minutes", type=float, default=10)
    options = parser.parse_args()
    clips = read_clips(options.clips)
    parts = half_noise(clips, 60 * options.minutes)
    clips = Random(0).sample(clips, options.limit or len(clips))
    print(f"{sum(not clip.text for clip in clips)} sounds among {len(clips)} clips")
    with tempfile.TemporaryDirectory() as scratch:
        for name, transcribe in transcribers(options.stock, options.folded, Path(scratch)):
            print(name, on_clips(transcribe, clips), on_recording(transcribe, parts), flush=True)


if __name__ == "__main__":
    main()
