"""Harder speech and more kinds of sound, made from the clips at hand."""

from collections.abc import Callable, Sequence
from random import Random

import numpy as np
import soxr

from steerexp.media import MAX_CLIP_SECONDS

RATE = 16_000
Draw = Callable[[], np.ndarray]  # a sound without speech


def hard_speech(
    speech: np.ndarray,
    sound: Draw,
    random: Random,
    kinds: Sequence[str] = ("short", "late", "early", "noisy", "quiet"),
) -> np.ndarray:
    """With one of these kinds of fault, and sometimes two."""
    faults = set(random.sample(kinds, random.choice([1, 1, 2])))
    level = _level(speech)
    if "short" in faults:
        speech = _loudest(speech, random.uniform(0.6, 2))
    if "late" in faults:
        room = max(MAX_CLIP_SECONDS - len(speech) / RATE, 0)
        lead = _lasting(sound, min(random.choice([3, 5, 5, 8, 12, 25]), room))
        speech = np.concatenate([_at(lead, level * _gain(random, -25, 8)), speech])
    if "early" in faults:
        tail = _lasting(
            sound, max(MAX_CLIP_SECONDS - len(speech) / RATE, 0) * random.uniform(0.3, 1)
        )
        speech = np.concatenate([speech, _at(tail, level * _gain(random, -25, 8))])
    if "noisy" in faults:
        noise = _lasting(sound, len(speech) / RATE + 1)[: len(speech)]
        speech = speech + _at(noise, level * _gain(random, -15, 2))
    if "quiet" in faults:
        speech = speech * _gain(random, -45, -20)
    return speech


def varied_sound(clip: np.ndarray, sound: Draw, random: Random) -> np.ndarray:
    """At another pitch, length and level, alone or with others."""
    if random.random() < 0.6:
        clip = soxr.resample(clip, RATE, RATE * 2 ** random.uniform(-1, 1))
    if random.random() < 0.25:
        clip = clip[::-1]
    if random.random() < 0.3:
        clip = np.concatenate([clip, _lasting(sound, random.uniform(1, MAX_CLIP_SECONDS))])
    elif random.random() < 0.2:
        clip = _loudest(clip, random.uniform(0.5, 3))
    if random.random() < 0.3:
        other = _lasting(sound, len(clip) / RATE + 1)[: len(clip)]
        clip = clip + _at(other, _level(clip) * _gain(random, -30, 0))
    return clip * _gain(random, -30, 3)


def synthetic_sound(random: Random) -> np.ndarray:
    """Silence, coloured noise, a hum or a tune: what a few recordings may lack."""
    numbers = np.random.default_rng(random.getrandbits(32))
    time = np.arange(round(RATE * random.uniform(1, 12))) / RATE
    kind = random.choice(["silence", "noise", "noise", "noise", "tones", "tones"])
    if kind == "silence":
        return np.zeros(len(time), np.float32)
    if kind == "noise":
        spectrum = np.fft.rfft(numbers.normal(size=len(time)))
        slope = np.arange(1, len(spectrum) + 1) ** -random.uniform(0, 1)
        wave = np.fft.irfft(spectrum * slope, len(time))
    else:
        notes = random.uniform(50, 1500) * 2 ** (numbers.integers(-7, 8, 99) / 12)
        pitch = notes[(time * random.choice([0, 1, 2, 4, 8])).astype(int)]
        phase = 2 * np.pi * pitch.cumsum() / RATE
        wave = np.sum([np.sin(k * phase) / k for k in range(1, random.randint(2, 7))], axis=0)
    swell = 1 + random.choice([0, 0, 1]) * np.sin(2 * np.pi * random.uniform(0.2, 5) * time)
    return _at(wave * swell, _gain(random, -60, -12)).astype(np.float32)


def synthetic_calls(random: Random) -> np.ndarray:
    """Pitched sounds that come and go: like an animal, a siren, a bell or a chord."""
    time = np.arange(round(RATE * random.uniform(2, 10))) / RATE
    phase = time * random.uniform(0.3, 4) % 1  # within each call
    arch = np.sin(np.pi * np.minimum(phase / random.uniform(0.3, 1), 1))
    is_struck, lowest = random.random() < 0.4, 2 ** random.uniform(6.5, 11)
    pitch = lowest * 2 ** (arch * (0 if is_struck else random.uniform(-0.7, 0.7)))
    ratios = sorted(random.sample(range(2, 24), 6)) if is_struck else range(2, 30, 2)
    resonance, angle = random.uniform(300, 3000), np.pi * pitch.cumsum() / RATE
    wave = np.zeros(len(time))
    for ratio in ratios:
        hertz = pitch * ratio / 2
        wave += np.sin(ratio * angle) * (hertz < RATE / 2) / (1 + ((hertz - resonance) / 600) ** 2)
    loudness = np.exp(-5 * phase) if is_struck else arch
    return _at(wave * loudness, _gain(random, -40, -12)).astype(np.float32)


def _lasting(sound: Draw, seconds: float) -> np.ndarray:
    size, parts = round(seconds * RATE), [sound()]
    while sum(map(len, parts)) < size:
        parts.append(sound())
    return np.concatenate(parts)[:size]


def _loudest(clip: np.ndarray, seconds: float) -> np.ndarray:
    size = min(round(seconds * RATE), len(clip))
    energy = np.concatenate([[0], np.square(clip, dtype=float).cumsum()])
    start = int((energy[size:] - energy[:-size]).argmax())
    return clip[start : start + size]


def _level(clip: np.ndarray) -> float:
    """The root mean square of its loudest second, which pauses do not lower."""
    return float(np.sqrt(np.square(_loudest(clip, 1)).mean())) if len(clip) else 0.0


def _at(clip: np.ndarray, level: float) -> np.ndarray:
    return clip * (level / max(_level(clip), 1e-6))


def _gain(random: Random, least_decibels: float, most_decibels: float) -> float:
    return 10 ** (random.uniform(least_decibels, most_decibels) / 20)
