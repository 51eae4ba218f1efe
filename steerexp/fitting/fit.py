"""One fit: learn on most of the media, and stop and choose the strength on the rest."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from random import Random

import numpy as np
import torch
from more_itertools import chunked
from torch import Tensor

from steerexp.core.digests import digest, seed_from
from steerexp.core.errors import SteerexpError
from steerexp.core.groups import choose
from steerexp.core.progress import console, progress
from steerexp.directions import provenance, storage
from steerexp.directions.corpus import Calibration
from steerexp.engine.engine import Engine
from steerexp.fitting.curriculum import Curriculum
from steerexp.fitting.encodings import Encodings
from steerexp.fitting.objective import Setup
from steerexp.fitting.packing import PackedLessons
from steerexp.fitting.settings import FitSettings, objective
from steerexp.fitting.speech import load_speech
from steerexp.fitting.trainer import Trainer, plan_of, state_scale
from steerexp.media import Medium, check_media
from steerexp.models.checks import check_clips, check_prompt
from steerexp.models.loading import loading
from steerexp.models.preprocessing import describe_preprocessing
from steerexp.stats.bootstrap import resampled_sums, with_interval
from steerexp.stats.verdict import MIN_CHANGED
from steerexp.steering.plans import Plan
from steerexp.steering.sites import BlockOutput
from steerexp.steering.vectors import Vector

FORMAT_VERSION = 3  # of the stored state, and of our objectives
ROUND = 64  # media that are answered under one vector, then learnt from; the state is then saved
PATIENCE = 2  # epochs without a lower held-out loss; one may be the noise of a high rate
MIN_HELD_OUT = 2 * MIN_CHANGED

State = dict[str, Tensor]


class Fit:
    """A `Calibrator`. It leaves out the media whose digests are in `tested`."""

    def __init__(
        self,
        engine: Engine,
        calibration: Calibration,
        settings: FitSettings,
        cache_dir: Path,
        tested: frozenset[str] = frozenset(),
    ) -> None:
        self._engine, self._settings, self._cache_dir = engine, settings, cache_dir
        self._seed, model = calibration.seed, engine.model
        if calibration.embedded or not calibration.has_source:
            raise SteerexpError("fitting needs labelled media: set calibration.root or .path")
        if transcribes := model.transcribes:
            sources = calibration.model_dump(include={"root", "path", "speech", "sounds"})
            labelled = load_speech(
                **sources, limit=calibration.limit, seed=self._seed, without=tested
            )
        else:
            labelled = calibration.labelled(model.modality, cache_dir, without=tested)
        usual = ["transcription"] if transcribes else ["descriptions", "presence", "guard"]
        self._objectives = settings.objectives or tuple(map(objective, usual))
        self.media = list(labelled.objects)
        self._held_out, learnt = self._split()
        prompt, limit = calibration.prompt_for(model.modality), calibration.token_limit
        self._setup = Setup(model, labelled, learnt, prompt, limit)
        check_media(self.media)
        if not transcribes:  # its clips are cut as they are mixed
            check_prompt(model, prompt, limit, "calibration.prompt")
            check_clips(model, self.media, may_cut=False)

    @cached_property
    def file(self) -> Path:
        setup, labelled = self._setup, self._setup.labelled
        data = labelled.truths, labelled.vocabulary.digest, setup.prompt, setup.max_new_tokens
        unread = {"objectives", "keep_unclear", "prefer_shipped"}
        recipe = self._settings.model_dump(exclude=unread), self._seed
        keys = [part.key for part in self._objectives]
        name = digest("fit", FORMAT_VERSION, setup.model.digest, data, recipe, keys)
        return self._cache_dir / "calibration" / f"{name}.safetensors"

    def is_stored(self) -> bool:
        return "costs" in storage.read(self.file)

    def vector(self) -> Vector:
        """It holds its strength, so it is used at λ = 1. It is zero if nothing helped."""
        state, model = self._final_state, self._setup.model
        costs = state["costs"].numpy()
        strength, advice = self._choice(costs)
        means = zip((0, *self._settings.lambdas), costs.mean(0), strict=True)
        metadata = {
            "site": BlockOutput.name,
            "model": model.spec.path,
            "weights": model.checkpoint.weights_digest,
            "preprocessing": describe_preprocessing(model),
            "estimator": "fitted",
            "objectives": " ".join(part.key for part in self._objectives),
            "basis": f"{len(self._setup.media)} media, with {len(self._held_out)} more held out",
            "media": str(len(self.media)),
            "lambda": str(strength),
            "advice": f"{advice}. Held-out cost by λ: "
            + ", ".join(f"{mean:.2f} at {tried:g}" for tried, mean in means),
            **provenance.record(self.media),
        }
        return Vector(strength * state["best"], metadata)

    def history(self) -> Iterator[dict[str, float]]:
        """The mean loss of each round, and the held-out loss at the end of each epoch."""
        state, rounds = self._final_state, len(self._rounds(0))
        for number, loss in enumerate(state["losses"].tolist(), 1):
            row = {"fit/epoch": number / rounds, "fit/loss": loss}
            if number % rounds == 0:
                row["fit/held_out_loss"] = float(state["held_out_losses"][number // rounds - 1])
            yield row

    def _split(self) -> tuple[list[Medium], list[Medium]]:
        if not self.media:
            raise provenance.none_left()
        size = max(round(self._settings.held_out * len(self.media)), MIN_HELD_OUT)
        if len(self.media) < size + MIN_HELD_OUT:
            raise SteerexpError(
                f"fitting holds out {size} media and learns from at least {MIN_HELD_OUT} others, "
                f"but has {len(self.media)} in all; a few hundred do well"
            )
        held_out = choose(self.media, size, seed_from("held out", self._seed))
        return [m for m in self.media if m in held_out], [
            m for m in self.media if m not in held_out
        ]

    def _rounds(self, epoch: int) -> list[list[Medium]]:
        media = self._setup.media
        order = Random(seed_from(self._seed, epoch)).sample(media, len(media))
        return list(chunked(order, ROUND))

    @cached_property
    def _final_state(self) -> State:
        if "costs" not in (state := storage.read(self.file)):
            loading(self._setup.model)
            encodings = Encodings(self._setup.model, self._cache_dir)
            teacher = Curriculum(self._setup, self._objectives, self._engine, encodings, self._seed)
            with torch.inference_mode(False), torch.enable_grad():
                state = self._train(teacher, state)
            state["costs"] = self._held_out_costs(teacher, state["best"])
            self._setup.model.check_loaded_weights()
            storage.write(self.file, state, FORMAT_VERSION)
        return state

    def _train(self, teacher: Curriculum, state: State) -> State:
        """Goes on from `state`. It keeps the epoch with the lowest held-out loss."""
        model, settings = self._setup.model, self._settings
        if state:
            trainer = Trainer(model, state["scale"])
            trainer.restore(state)
        else:
            trainer = Trainer(model, state_scale(model, self._first_lessons(teacher)))
            state = {name: torch.empty(0) for name in ("losses", "held_out_losses")}
        rounds = [(e, media) for e in range(settings.epochs) for media in self._rounds(e)]
        sizes, done = [len(media) for _, media in rounds], len(state["losses"])
        with progress("Fitting", sum(sizes), sum(sizes[:done])) as advance:
            for number, (epoch, media) in islice(enumerate(rounds), done, None):
                if _epochs_since_best(state["held_out_losses"]) >= PATIENCE:
                    break
                shares = [sum(sizes[:end]) / sum(sizes) for end in (number, number + 1)]
                loss = self._learn(teacher, trainer, media, epoch, shares, advance)
                state["losses"] = _appended(state["losses"], loss)
                if (number + 1) % (len(rounds) // settings.epochs) == 0:
                    loss = self._held_out_loss(teacher, trainer)
                    console.print(f"Epoch {epoch + 1}: held-out loss {loss:.3f}")
                    state["held_out_losses"] = _appended(state["held_out_losses"], loss)
                    if not _epochs_since_best(state["held_out_losses"]):
                        state["best"] = trainer.direction.detach().cpu()
                self._setup.model.check_loaded_weights()
                storage.write(self.file, state | trainer.state(), FORMAT_VERSION)
        return {name: state[name] for name in ("losses", "held_out_losses", "best")}

    def _first_lessons(self, teacher: Curriculum) -> list[PackedLessons]:
        for media in chunked(self._setup.media, 4):
            if lessons := list(teacher.lessons(media, Plan(), epoch=0)):
                return lessons
        raise SteerexpError(
            "fit.objectives found nothing to teach in these media; "
            "presence needs a class that some of them have and others lack"
        )

    def _learn(
        self,
        teacher: Curriculum,
        trainer: Trainer,
        media: Sequence[Medium],
        epoch: int,
        shares: Sequence[float],
        advance: Callable[[int], None],
    ) -> float:
        """One round, which lies between two `shares` of the whole fit. Returns its mean loss."""
        size, total = self._settings.batch_size, 0.0
        rate = self._settings.rate or min(part.rate for part in self._objectives)
        lessons = teacher.lessons(media, plan_of(trainer.direction), epoch)
        for step, batch in enumerate(chunked(lessons, size)):
            share = np.interp(step * size, [0, len(media)], shares)
            total += trainer.step(batch, rate * min(1, 2 * (1 - share)))  # falls in the second half
            advance(len(batch))
        if not math.isfinite(total):
            raise SteerexpError("the loss is not finite: lower fit.rate, or widen model.dtype")
        return total / len(media)

    @torch.no_grad()
    def _held_out_loss(self, teacher: Curriculum, trainer: Trainer) -> float:
        """On the unsteered model's responses, so that every epoch meets the same lessons."""
        lessons = (
            packed
            for media in chunked(self._held_out, ROUND)
            for packed in teacher.lessons(media, Plan(), epoch=0)
        )
        return sum(trainer.loss(packed).item() for packed in lessons) / len(self._held_out)

    def _held_out_costs(self, teacher: Curriculum, direction: Tensor) -> Tensor:
        plans = [Plan(), *(plan_of(direction, strength) for strength in self._settings.lambdas)]
        costs = []
        with progress("Choosing λ", len(self._held_out)) as advance:
            for media in chunked(self._held_out, ROUND):
                costs.append(teacher.costs(media, plans))
                advance(len(media))
        return torch.from_numpy(np.concatenate(costs))

    def _choice(self, costs: np.ndarray) -> tuple[float, str]:
        """The cheapest λ, if clearly cheaper than none, and advice. costs: [media, 1 + lambdas]"""
        if not (best := int(costs.mean(0).argmin())):
            return 0.0, "Do not steer: nothing helped"
        strength = self._settings.lambdas[best - 1]
        changes = costs[:, best] - costs[:, 0]
        sums = resampled_sums(changes[:, None])
        is_clear = with_interval(changes.sum(), sums, len(changes)).high < 0
        if is_clear and np.count_nonzero(changes) >= MIN_CHANGED:
            return strength, f"Fitted at λ {strength:g}"
        if self._settings.keep_unclear:
            return strength, f"Fitted at λ {strength:g}, whose held-out gain is not clear"
        return 0.0, (
            f"Do not steer: nothing clearly helped. To test λ {strength:g} on more media, "
            "add fit.keep_unclear=true, which does not fit again"
        )


def _appended(values: Tensor, value: float) -> Tensor:
    return torch.cat([values, torch.tensor([value])])


def _epochs_since_best(held_out_losses: Tensor) -> int:
    return int(held_out_losses.flip(0).argmin()) if len(held_out_losses) else 0
