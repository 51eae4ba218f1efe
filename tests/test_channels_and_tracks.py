"""The downmix cancels no signal, and no audible track is ignored."""

import io

import av
import numpy as np
import pytest
import soundfile

from steerexp.core.errors import SteerexpError
from steerexp.media import Medium

RATE = 16000


def create_tone(frequency=440, seconds=3):
    time = np.arange(seconds * RATE) / RATE
    return (0.3 * np.sin(2 * np.pi * frequency * time)).astype(np.float32)


def create_noise(level, seed):
    return np.random.default_rng(seed).normal(0, level, 3 * RATE).astype(np.float32)


def measure_amplitude(samples, frequency=440):
    phasor = np.exp(2j * np.pi * frequency * np.arange(len(samples)) / RATE)
    return 2 * abs((samples * phasor).mean())


def encode_channels(channels, file_format="WAV", subtype="FLOAT"):
    file = io.BytesIO()
    soundfile.write(file, np.stack(channels, axis=1), RATE, subtype, format=file_format)
    return Medium("audio", file.getvalue())


def encode_tracks(tracks, container="matroska", codec="flac"):
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        streams = [output.add_stream(codec, RATE, layout="mono") for _ in tracks]
        for stream, samples in zip(streams, tracks, strict=True):
            if len(samples):
                frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
                frame.sample_rate, frame.pts = RATE, 0
                output.mux([*stream.encode(frame), *stream.encode(None)])
    return Medium("audio", file.getvalue())


TONE, SILENCE = create_tone(), np.zeros(3 * RATE, np.float32)


@pytest.mark.parametrize(
    ("channels", "min_amplitude"),
    [
        pytest.param([TONE, -TONE], 0.29, id="inverted"),
        pytest.param([TONE, -0.7 * TONE], 0.29, id="weaker_right"),
        pytest.param([-0.5 * TONE, TONE], 0.29, id="weaker_left"),
        pytest.param([TONE + 0.4, 0.4 - TONE], 0.29, id="dc_offset"),
        pytest.param([TONE + create_noise(0.1, 0), create_noise(0.1, 1) - TONE], 0.29, id="noisy"),
        pytest.param([TONE, -TONE, TONE, -TONE], 0.29, id="two_pairs"),
        pytest.param([create_noise(0.3, 0), TONE, -TONE], 0.14, id="beside_louder_channel"),
        pytest.param([TONE / 300, -TONE / 300], 0.0009, id="quiet"),
        pytest.param(
            [TONE + 3 * create_tone(50), TONE - 3 * create_tone(50)], 0.29, id="inverted_hum"
        ),
    ],
)
def test_opposite_polarity_keeps_signal_and_changes_key(channels, min_amplitude):
    for medium in encode_channels(channels), Medium.from_samples(channels, RATE):
        waveform = medium.waveform(RATE, 30)
        assert measure_amplitude(waveform) > min_amplitude
        assert np.array_equal(np.concatenate(list(medium.windows(RATE, 30))), waveform)
        assert medium.key == f"{medium.digest}-downmix"


@pytest.mark.parametrize("file_format", ["MP3", "OGG"])
def test_opposite_polarity_in_lossy_format(file_format):
    medium = encode_channels([TONE, -TONE], file_format, None)
    assert measure_amplitude(medium.waveform(RATE, 30)) == pytest.approx(0.3, rel=0.1)
    assert medium.key == f"{medium.digest}-ffmpeg-downmix"


def test_polarity_may_change_within_recording():
    left = np.tile(TONE, 5)
    medium = encode_channels([left, np.concatenate([TONE, TONE, -TONE, TONE, TONE])])
    sections = np.split(medium.waveform(RATE, 30), 5)
    assert min(map(measure_amplitude, sections)) > 0.2
    assert medium.key != medium.digest


@pytest.mark.parametrize(
    "channels",
    [
        pytest.param([TONE, TONE], id="equal"),
        pytest.param([SILENCE, TONE], id="one_silent"),
        pytest.param([SILENCE, SILENCE], id="both_silent"),
        pytest.param([TONE, create_tone(700)], id="two_speakers"),
        pytest.param([-0.05 * TONE, TONE], id="inverted_crosstalk"),
    ],
)
def test_other_stereo_keeps_mean_and_key(channels):
    medium = encode_channels(channels)
    assert np.array_equal(medium.waveform(RATE, 30), np.mean(channels, axis=0))
    assert medium.key == medium.digest


@pytest.mark.parametrize(
    ("container", "codec"), [("matroska", "flac"), ("mp4", "aac"), ("mpegts", "aac")]
)
def test_only_audible_track_is_read_at_any_index(container, codec):
    for index in range(3):
        tracks = [SILENCE, create_noise(5e-5, 0)]
        tracks.insert(index, TONE)
        medium = encode_tracks(tracks, container, codec)
        assert measure_amplitude(medium.waveform(RATE, 30)) > 0.25
        assert measure_amplitude(next(medium.windows(RATE, 30))) > 0.25
        with av.open(io.BytesIO(medium.source)) as opened:
            is_default = opened.streams.best("audio").index == index
        assert medium.key == f"{medium.digest}-ffmpeg" + ("" if is_default else f"-track{index}")


@pytest.mark.parametrize("second_track", [TONE, TONE[:0]], ids=["copy", "empty"])
def test_redundant_track_keeps_key(second_track):
    medium = encode_tracks([TONE, second_track])
    assert measure_amplitude(medium.waveform(RATE, 30)) == pytest.approx(0.3, rel=0.01)
    assert medium.key == f"{medium.digest}-ffmpeg"


def test_distinct_audible_tracks_are_refused():
    late_speaker = np.concatenate([SILENCE, create_tone(700) / 20])
    medium = encode_tracks([np.tile(TONE, 2), late_speaker])
    assert "2 audio tracks with different content" in medium.fault()
    with pytest.raises(SteerexpError, match="amix=inputs=2"):
        medium.waveform(RATE, 1)
