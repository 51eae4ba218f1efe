"""Sound in and out of files, through FFmpeg."""

import hashlib
import io
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import groupby, islice
from operator import itemgetter
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np
import soxr
from more_itertools import constrained_batches, groupby_transform

from steerexp.media.containers import ByteRange, declared_mp3_frames, is_cut_short, mp3_parts
from steerexp.media.downmix import Downmixer
from steerexp.media.errors import UnreadableError

if TYPE_CHECKING:
    from av import AudioFrame, AudioStream
    from av.container import InputContainer

# Only formats that hold their own sound: a playlist would have FFmpeg open what it names.
_SELF_CONTAINED = {
    "format_whitelist": "wav,w64,aiff,au,caf,nistsphere,ircam,voc,flac,wv,ape,mp3,aac,ac3,eac3,"
    "amr,ogg,mov,matroska,asf,avi,flv,mpeg,mpegts",
    "protocol_whitelist": "none",
}
_DECLARE_DURATION = {"flac", "aiff", "caf", "ogg", "mov"}  # for others FFmpeg may give a guess
_HAVE_TIMESTAMPS = {"flac", "matroska"}  # in which FFmpeg skips what is damaged
_SLACK_SECONDS, _SLACK_SHARE = 0.15, 0.005  # for lossy codecs' padding and recorders' clocks
_MAX_SILENT_PEAK = 1e-3  # -60 dBFS
_PROBED_FRAME_COUNT = 20


class Clip(NamedTuple):
    """What decoding a whole file shows."""

    seconds: float
    is_exact: bool  # lossless and as long as its header says, so all decoders agree on it
    has_cancelling_channels: bool  # so the downmix differs from the mean of all channels
    track_index: int | None  # None where FFmpeg's default audio stream is read


def measure(file: BinaryIO) -> Clip:
    """Decode all of it, and keep none of it."""
    sample_counts: Counter[int] = Counter()
    track_index, downmixer = _select_track(file), Downmixer()
    with _opened(ByteRange(file), track_index=track_index) as (_, stream):
        declared = _declared_seconds(stream) if _is_lossless(stream) else None
    for rate, samples in _iterate_mono_blocks(file, track_index, downmixer):
        sample_counts[rate] += len(samples)
    seconds = sum(count / rate for rate, count in sample_counts.items())
    return Clip(seconds, seconds == declared, downmixer.has_excluded_channel, track_index)


def decode(file: BinaryIO, rate: int, max_seconds: float) -> np.ndarray:
    """The first `max_seconds` as mono float32 at `rate` samples a second."""
    pieces, seconds_left = [], max_seconds
    with closing(_iterate_mono_blocks(file, _select_track(file), Downmixer())) as mono_blocks:
        for source_rate, run in groupby_transform(mono_blocks, itemgetter(0), itemgetter(1)):
            required_count = max(1, round(seconds_left * source_rate))
            mono = _take_samples(run, required_count)
            pieces.append(mono if source_rate == rate else soxr.resample(mono, source_rate, rate))
            if len(mono) == required_count:
                break
            seconds_left -= len(mono) / source_rate
    return np.concatenate(pieces)[: round(max_seconds * rate)]


def blocks(file: BinaryIO, rate: int) -> Iterator[np.ndarray]:
    """All of it as mono float32 at `rate` samples a second, about a second at a time."""
    mono_blocks = _iterate_mono_blocks(file, _select_track(file), Downmixer())
    for source_rate, run in groupby_transform(mono_blocks, itemgetter(0), itemgetter(1)):
        resampler = soxr.ResampleStream(source_rate, rate, 1)
        yield from map(resampler.resample_chunk, run)
        yield resampler.resample_chunk(np.empty(0, np.float32), last=True)


def contains_audio(file: BinaryIO) -> bool:
    """Return whether the first packets decode. FFmpeg opens much binary data as an MP3 file."""
    try:
        with _opened(ByteRange(file)) as (container, stream):
            return bool(list(islice(container.decode(stream), _PROBED_FRAME_COUNT)))
    except UnreadableError:
        return False


def encode(samples: np.ndarray, rate: int, container: str, codec: str) -> bytes:
    """A file that holds float32 `samples` [time, channels]."""
    import av

    layout = {1: "mono", 2: "stereo"}.get(samples.shape[1], f"{samples.shape[1]} channels")
    frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", layout)
    frame.sample_rate, frame.pts = rate, 0
    file = io.BytesIO()
    with av.open(file, "w", container, {"fflags": "bitexact"}) as output:
        stream: Any = output.add_stream(codec, rate, layout=layout)
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def as_float(samples: np.ndarray) -> np.ndarray:
    """Float32, with an integer type's whole range as -1 to 1."""
    if samples.dtype.kind in "iu":
        samples = samples / 2.0 ** (8 * samples.itemsize - 1) - (samples.dtype.kind == "u")
    return np.ascontiguousarray(samples, np.float32)


def _select_track(file: BinaryIO) -> int | None:
    """Return the stream index of the one audible track, or None if that is FFmpeg's default.

    Copies of a track count once. Distinct audible tracks are refused, because they may be parts of
    one recording, such as two microphones, or alternatives, such as two languages.
    """
    with _opened(ByteRange(file)) as (container, default_stream):
        default_index = default_stream.index
        indices = [stream.index for stream in container.streams.audio if stream.codec_context]
    if len(indices) == 1:
        return None
    # max() returns the first of equal peaks, so the default track precedes its copies.
    indices.sort(key=lambda index: index != default_index)
    summaries = {index: _summarize_track(file, index) for index in indices}
    if len({digest for peak, digest in summaries.values() if peak > _MAX_SILENT_PEAK}) > 1:
        raise UnreadableError(
            f"has {len(indices)} audio tracks with different content: extract one with "
            "`ffmpeg -i FILE -map 0:a:0 out.flac`, or mix them with "
            f"`ffmpeg -i FILE -filter_complex amix=inputs={len(indices)} out.flac`"
        )
    loudest_index = max(indices, key=lambda index: summaries[index][0])
    return None if loudest_index == default_index else loudest_index


def _summarize_track(file: BinaryIO, track_index: int) -> tuple[float, bytes]:
    """Return the track's peak amplitude and the digest of its samples."""
    peak, sha256 = 0.0, hashlib.sha256()
    for _, samples in _iterate_blocks(file, track_index):
        peak = max(peak, float(np.abs(samples).max()))
        sha256.update(samples.tobytes())
    return peak, sha256.digest()


def _iterate_mono_blocks(
    file: BinaryIO, track_index: int | None, downmixer: Downmixer
) -> Generator[tuple[int, np.ndarray], None, None]:
    is_empty = True
    for rate, samples in _iterate_blocks(file, track_index):
        is_empty = False
        yield rate, downmixer.downmix_block(samples, rate)
    if is_empty:
        raise UnreadableError("holds no samples")


def _iterate_blocks(file: BinaryIO, track_index: int | None) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the sampling rate and float32 samples [time, channels] of about one second each."""
    with _opened(ByteRange(file), track_index=track_index) as (container, stream):
        is_mp3 = _kind(stream) == "mp3"
        frames = _mp3_frames(file) if is_mp3 else _stream_frames(file, container, stream)
        for (rate, *_), run in groupby(frames, _get_frame_format):
            batches = constrained_batches(map(_get_samples, run), rate, strict=False)
            for batch in filter(None, batches):
                samples = as_float(np.concatenate(batch))
                if not np.isfinite(samples).all():
                    raise UnreadableError("holds samples that are not numbers")
                yield rate, samples


def _get_frame_format(frame: "AudioFrame") -> tuple[int, int, str]:
    return frame.sample_rate, frame.layout.nb_channels, frame.format.name


def _get_samples(frame: "AudioFrame") -> np.ndarray:
    """Return the frame as [time, channels], in its stored dtype."""
    stored = frame.to_ndarray()
    return stored.T if frame.format.is_planar else stored.reshape(frame.samples, -1)


def _take_samples(mono_blocks: Iterator[np.ndarray], count: int) -> np.ndarray:
    pieces, missing_count = [], count
    for block in mono_blocks:
        pieces.append(block)
        if (missing_count := missing_count - len(block)) <= 0:
            break
    return np.concatenate(pieces)[:count]


@contextmanager
def _opened(
    part: ByteRange, kind: str | None = None, track_index: int | None = None
) -> Iterator[tuple["InputContainer", Any]]:
    import av

    try:
        container = av.open(part, "r", kind, container_options=_SELF_CONTAINED)
    except av.FFmpegError as error:
        raise UnreadableError("is no audio of a known format, or is cut short") from error
    with container:
        streams = container.streams
        stream = streams.best("audio") if track_index is None else streams[track_index]
        if stream is None or stream.codec_context is None:
            raise UnreadableError("holds no sound that can be decoded")
        try:
            yield container, stream
        except av.FFmpegError as error:
            raise UnreadableError(f"is damaged or cut short: {error.strerror}") from error


def _stream_frames(
    file: BinaryIO, container: "InputContainer", stream: "AudioStream"
) -> Iterator["AudioFrame"]:
    if is_cut_short(ByteRange(file)):
        raise UnreadableError("is cut short")
    kind, is_lossless = _kind(stream), _is_lossless(stream)
    if is_lossless:
        stream.codec_context.options = {"err_detect": "crccheck+explode"}
    seconds, start, end = 0.0, None, 0.0
    for packet in container.demux(stream):
        for frame in packet.decode():
            frame_seconds = frame.samples / frame.sample_rate
            seconds += frame_seconds
            if kind in _HAVE_TIMESTAMPS and frame.time is not None:
                start, end = frame.time if start is None else start, frame.time + frame_seconds
            yield frame
    declared = _declared_seconds(stream) if kind in _DECLARE_DURATION else 0.0
    expected = max(declared, end - (start or 0.0))
    is_counted = is_lossless and kind != "matroska"  # which rounds its times
    if expected - seconds > (1e-4 if is_counted else _SLACK_SECONDS + _SLACK_SHARE * expected):
        raise UnreadableError(
            f"is damaged or cut short: only {seconds:.2f} of its {expected:.2f} s can be decoded"
        )


def _mp3_frames(file: BinaryIO) -> Iterator["AudioFrame"]:
    import av

    for part in mp3_parts(file):
        num_frames, has_failed = 0, False
        with _opened(part, "mp3") as (container, stream):
            for packet in container.demux(stream):
                try:
                    frames = packet.decode()
                except av.InvalidDataError:
                    has_failed = True  # which is no fault at the end, where taggers put lyrics
                    continue
                if frames and has_failed:
                    raise UnreadableError("is damaged: some of its frames cannot be decoded")
                num_frames += 1
                yield from frames
        # Encoders differ on whether the header counts itself.
        if num_frames < (declared := declared_mp3_frames(part)) - 1:
            raise UnreadableError(f"is cut short: it has {num_frames} of its {declared} frames")


def _kind(stream: "AudioStream") -> str:
    return stream.container.format.name.partition(",")[0]


def _is_lossless(stream: "AudioStream") -> bool:
    return stream.codec_context.name.startswith(("pcm_", "flac"))


def _declared_seconds(stream: "AudioStream") -> float:
    return float((stream.duration or 0) * (stream.time_base or 0))
