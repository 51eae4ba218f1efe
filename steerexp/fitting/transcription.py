"""Whisper writes nothing where nobody speaks, and all that it did before where somebody does."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import NamedTuple

import jiwer
import numpy as np
from torch import Tensor

from steerexp.core.stored_names import register_stored_name
from steerexp.data import mixing
from steerexp.engine.jobs import Decoding, RequestOutput
from steerexp.fitting.objective import (
    Exercise,
    Lesson,
    Objective,
    Setup,
    divergence,
    once_per_setup,
)
from steerexp.fitting.speech import SPEECH
from steerexp.media import MAX_CLIP_SECONDS, Medium
from steerexp.scoring.transcripts import has_words, normalise

# In a long recording, Whisper is prompted with what it wrote before.
_PREVIOUS_TEXTS = (
    " So that is where we stand, and next week we will go through the numbers.",
    " Thank you all for coming.",
    " She opened the gate and walked slowly down to the river, where the others were waiting for",
    " Okay. Yeah, I think so. Can you hear me now?",
    " The second thing you need is flour, about two cups, and a little salt.",
    " Und damit kommen wir zum Wetter von morgen.",
    " Bueno, eso es todo por hoy, y ahora vamos a ver las preguntas.",
    " Il est parti sans rien dire à personne.",
    " 我们下面来看第二个问题。",
)
_TIMESTAMP_SECONDS = 0.02
_DROPPED_COST = 4.0  # against 1 for words on a sound
_TRANSCRIPT = Decoding(max_new_tokens=64)
_LOOP_TOKENS = 8  # fewer repeats than this may really have been said


class _Clip(NamedTuple):
    is_speech: bool
    seconds: float


@register_stored_name("steerexp.fitting.transcription:TranscriptionObjective")
@dataclass(frozen=True)
class TranscriptionObjective(Objective):
    """Each clip is taught with and without timestamps, and sometimes after previous text.

    Silence is the timestamp 0.00 and then the end. That decodes to nothing, and it is the
    shortest answer that is allowed, since Whisper's decoders forbid the end as a first token.
    """

    rate = 0.03

    beta: float = 2.0  # the weight of the divergence from the unsteered model, on speech
    dropping: float = 12.0  # the weight of silence on speech, against words on a sound
    looping: float = 0.5  # and that of going on in a loop

    def exercises(self, setup: Setup, medium: Medium, random: Random) -> Iterator[Exercise]:
        def sound() -> np.ndarray:
            if random.random() < 0.25:
                return _synthetic(random)
            return random.choice(_sounds(setup)).waveform(mixing.RATE, MAX_CLIP_SECONDS)

        is_speech, draw = SPEECH in setup.labelled.objects[medium], random.random()
        clip = medium.waveform(mixing.RATE, MAX_CLIP_SECONDS)
        if draw > 0.3:
            if is_speech:
                clip = mixing.hard_speech(clip, sound, random)
            else:
                clip = _synthetic(random) if draw > 0.87 else clip
                clip = mixing.varied_sound(clip, sound, random)
            clip = clip[: MAX_CLIP_SECONDS * mixing.RATE].clip(-1, 1).astype(np.float32)
            medium = Medium.from_samples(clip, mixing.RATE)
        truth = _Clip(is_speech, len(clip) / mixing.RATE)
        prompt = _foreign_task(setup, random) if is_speech and random.random() < 0.35 else ""
        yield Exercise(medium, prompt, _TRANSCRIPT, truth, needs_response=is_speech)

    def lessons(
        self,
        setup: Setup,
        exercise: Exercise,
        prompt_ids: list[int],
        response: Sequence[int],
        random: Random,
    ) -> Iterator[Lesson]:
        model, (*task, no_timestamps) = setup.model, prompt_ids
        end, zero = model.tokenizer.eos_token_id, no_timestamps + 1  # timestamps come last
        languages = sorted(_languages(setup).values())
        if len(task) > 1 and not exercise.truth.is_speech and random.random() < 0.3:
            task[1] = random.choice([languages[0], random.choice(languages)])  # English or any
        first = len(task)  # the position that decides whether there is anything to write

        def on_sound(opening: int, steered: Tensor, unsteered: Tensor) -> Tensor:
            # Over all tokens, also forbidden ones: transformers' beam search ranks by these.
            return -steered[-2, zero] - steered[-1, end]

        def on_speech(opening: int, looped: int, steered: Tensor, unsteered: Tensor) -> Tensor:
            if opening == zero:  # no second timestamp may follow
                forbidden, silence = [*model.suppressed_ids(1), *range(zero, len(steered[0]))], end
            else:
                forbidden, silence = model.suppressed_ids(0), zero
            allowed = steered[first].index_fill(0, steered.new_tensor(forbidden).long(), -1e4)
            speaks = allowed.index_fill(0, steered.new_tensor([silence]).long(), -1e4)
            dropping = allowed.logsumexp(0) - speaks.logsumexp(0)
            # The decoder is told whether to write timestamps, so the model's wish is free to move.
            times = (arm[first - 1, zero:].log_softmax(0) for arm in (unsteered, steered))
            kept = [place for place in range(len(steered) - looped) if place != first - 1]
            change = divergence(unsteered[kept], steered[kept]) + divergence(*times)
            looping = -steered[-1, end] if looped else 0.0
            return self.beta * change + self.dropping * dropping + self.looping * looping

        def lesson(answer: list[int], loss: Callable[..., Tensor], *given: int) -> Lesson:
            ids = [*self._previous_text(setup, random), *task, *answer]
            return Lesson(ids, len(task) + len(answer), partial(loss, answer[0], *given))

        if not exercise.truth.is_speech:
            yield lesson([no_timestamps, zero], on_sound)
            yield lesson([zero], on_sound)
            return
        text, looped = until_loop([token for token in response if token < end])
        if looped or random.random() < 0.6:  # the whole text is dear, so one form reads it
            yield lesson([no_timestamps, *text], on_speech, looped)
            yield lesson([zero, *text[:1]], on_speech, 0)
        else:
            closing = zero + int(exercise.truth.seconds / _TIMESTAMP_SECONDS)
            closing = min(closing, model.text_config.vocab_size - 1)
            yield lesson([no_timestamps, *text[:1]], on_speech, 0)
            yield lesson([zero, *text, closing], on_speech, 0)

    def cost(
        self, setup: Setup, exercise: Exercise, response: RequestOutput, unsteered: RequestOutput
    ) -> float:
        if not exercise.truth.is_speech:
            return float(has_words(response.text))
        before, after = (normalise(arm.text, "multilingual") for arm in (unsteered, response))
        if before and not after:
            return _DROPPED_COST
        # On hard speech the unsteered words are often wrong too, so a change is a small fault.
        return min(jiwer.wer(before, after), 1.0) / 4 if before else 0.0

    @staticmethod
    def _previous_text(setup: Setup, random: Random) -> list[int]:
        start = getattr(setup.model.generation_config, "prev_sot_token_id", None)
        if start is None or random.random() > 0.3:
            return []
        text = "".join(random.sample(_PREVIOUS_TEXTS, random.randint(1, 3)))
        return [start, *setup.model.tokenizer.encode(text, add_special_tokens=False)[-100:]]


@once_per_setup
def _sounds(setup: Setup) -> list[Medium]:
    return [medium for medium in setup.media if SPEECH not in setup.labelled.objects[medium]]


def _synthetic(random: Random) -> np.ndarray:
    return random.choice([mixing.synthetic_sound, mixing.synthetic_calls])(random)


def _languages(setup: Setup) -> dict[str, int]:
    return getattr(setup.model.generation_config, "lang_to_id", {})


def _foreign_task(setup: Setup, random: Random) -> str:
    """Told the wrong language, Whisper writes in that one. This guards what the data lacks."""
    languages = _languages(setup)
    if len(languages) < 2:
        return ""
    # Their tokens are in the order of how much of each Whisper was trained on.
    others = sorted(languages, key=languages.__getitem__)[1:]
    language = random.choice(others[: random.choice([9, 9, 30])])
    return f"<|startoftranscript|>{language}<|transcribe|><|notimestamps|>"


def until_loop(tokens: list[int]) -> tuple[list[int], int]:
    """The tokens up to where they clearly go round, and how many of those are repeats."""
    for stop in range(_LOOP_TOKENS, len(tokens) + 1):
        for period in range(1, stop // 3 + 1):
            repeats = max(2 * period, _LOOP_TOKENS)
            start = stop - repeats
            if start >= period and tokens[start:stop] == tokens[start - period : stop - period]:
                return tokens[:stop], repeats
    return tokens, 0
