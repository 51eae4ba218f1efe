"""One image or clip, and the check of many."""

import hashlib
import io
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from PIL import Image

from steerexp.core.errors import SteerexpError, listing
from steerexp.media import audio, images
from steerexp.media.errors import UnreadableError
from steerexp.media.pauses import cut_at_pauses

Modality = Literal["image", "audio"]

MAX_CLIP_SECONDS = 30  # Whisper's window, which most audio encoders share
_MAX_THREADS = 8  # each may hold a whole decoded image
_MAX_NAMED = 20  # where every file fails the cause is a shared one, and a few names show it


@dataclass(frozen=True)
class Medium:
    """One image or clip: a file, or the bytes of one."""

    modality: Modality
    source: Path | bytes

    @classmethod
    def from_samples(cls, samples: Any, rate: float) -> Self:
        """A clip as a lossless file in memory. `samples` may hold channels, first or last."""
        samples = np.asarray(samples)
        is_sound = samples.dtype.kind == "f" or samples.dtype in ("uint8", "int16", "int32")
        if not (is_sound and samples.ndim in (1, 2) and samples.size):
            raise SteerexpError(
                "a clip's samples must be float, int16, int32 or uint8, in one or two dimensions, "
                f"not {samples.dtype} of shape {list(samples.shape)}"
            )
        if not (isinstance(rate, Real) and rate >= 1):
            raise SteerexpError(f"a clip's sampling rate must be a positive number, not {rate!r}")
        table = samples.reshape(len(samples), -1)
        by_time = table.T if table.shape[0] < table.shape[1] else table
        return cls("audio", audio.encode(audio.as_float(by_time), round(rate), "wav", "pcm_f32le"))

    def __str__(self) -> str:
        return str(self.source) if isinstance(self.source, Path) else f"<{self.modality} in memory>"

    @cached_property
    def digest(self) -> str:
        with self._open() as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @cached_property
    def key(self) -> str:
        """The cache key: the digest, and a suffix for each decoding step that can vary."""
        if self.modality == "image":
            return self.digest
        clip = self._measure()
        suffixes = {
            "-ffmpeg": not clip.is_exact,
            "-downmix": clip.has_cancelling_channels,
            f"-track{clip.track_index}": clip.track_index is not None,
        }
        return self.digest + "".join(suffix for suffix, applies in suffixes.items() if applies)

    def image(self) -> Image.Image:
        """Upright 8-bit RGB, with anything transparent laid on white."""
        with self._open() as file:
            return images.decode(file)

    def duration(self) -> float:
        """Seconds of sound, counted by decoding all of it once."""
        return self._measure().seconds

    def waveform(self, rate: int, max_seconds: float) -> np.ndarray:
        """The first `max_seconds` as mono float32 at `rate` samples a second."""
        with self._open() as file:
            return audio.decode(file, rate, max_seconds)

    def windows(self, rate: int, max_seconds: float) -> Iterator[np.ndarray]:
        """All of it, as `waveform` gives it, in parts that are cut at pauses and read in turn."""
        with self._open() as file:
            yield from cut_at_pauses(audio.blocks(file, rate), rate, max_seconds)

    def mp3(self, rate: int, max_seconds: float) -> bytes:
        """`waveform` as a small file that any browser plays."""
        samples = self.waveform(rate, max_seconds).clip(-1, 1)
        return audio.encode(samples[:, None], rate, "mp3", "libmp3lame")

    def fault(self) -> str | None:
        """Why it cannot be read to its end, with its name; None if it can."""
        try:
            if self.modality == "audio":
                self._measure()
            else:
                with self._open() as file:
                    images.check(file)
        except SteerexpError as error:
            return str(error)
        return None

    def _measure(self) -> audio.Clip:
        # Before Python 3.12, `cached_property` would let only one thread at a time decode.
        known = vars(self)
        if "_clip" not in known:
            with self._open() as file:
                known["_clip"] = audio.measure(file)
        return known["_clip"]

    @contextmanager
    def _open(self) -> Iterator[io.BufferedReader | io.BytesIO]:
        source = self.source
        try:
            with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
                yield file
        except UnreadableError as error:
            raise SteerexpError(f"{self} {error}") from error
        except OSError as error:
            raise SteerexpError(f"cannot read {self}: {error.strerror or error}") from error


# What one question is about: usually one image or clip, sometimes several images.
Media = tuple[Medium, ...]
Question = tuple[Media, str]  # with its prompt


def check_media(media: Iterable[Medium]) -> None:
    """Name every missing and every unreadable file at once, so one round of mending is enough."""
    is_present = {
        medium: isinstance(medium.source, bytes) or medium.source.is_file() for medium in media
    }
    missing = [str(medium) for medium in is_present if not is_present[medium]]
    with ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as threads:
        faults = threads.map(Medium.fault, filter(is_present.get, is_present))
        unreadable = [fault for fault in faults if fault]
    sentences = [
        f"{len(found)} of {len(is_present)} media files are {state}: "
        + listing(found, most=_MAX_NAMED if len(found) == len(is_present) else len(found))
        for state, found in (("missing", missing), ("unreadable", unreadable))
        if found
    ]
    if sentences:
        raise SteerexpError("; ".join(sentences))
