"""Whether a model can take some input."""

from collections.abc import Iterable, Mapping

from steerexp.core.errors import SteerexpError, listing
from steerexp.media import Medium
from steerexp.models.base import Model
from steerexp.models.whisper import Whisper
from steerexp.steering.sites import RESIDUAL_SITES
from steerexp.steering.vectors import Vector

_MAX_TOKEN_CHARACTERS = 100  # lets a text far too long be refused without tokenising it
_MIN_NO_SPEECH = 0.01  # a model below this on silence and noise has not kept that prediction


def check_vector(model: Model, vector: Vector, name: object, num_directions: int) -> None:
    path, made_for = model.spec.path, vector.metadata.get("model", "another model")
    shape, width = list(vector.direction.shape), num_directions * model.width
    has_other_width = vector.site not in (None, *RESIDUAL_SITES)  # the engine checks that one
    if shape != [model.depth, shape[1] if has_other_width else width]:
        raise SteerexpError(
            f"{name} is for {made_for}: its shape is {shape}, "
            f"and {path} needs [{model.depth}, {width}]"
        )
    check_weights(model, vector.metadata, name)


def check_weights(model: Model, metadata: Mapping[str, str], name: object) -> None:
    """That a vector or a setting was made for this model, if it says."""
    path, made_for = model.spec.path, metadata.get("model", "another model")
    if "weights" in metadata:
        fits = metadata["weights"] == model.checkpoint.weights_digest
    else:
        fits = metadata.get("model", path) in (path, model.spec.name)
    if not fits:
        raise SteerexpError(f"{name} is for {made_for}, whose weights are not those of {path}")


def check_prompt(
    model: Model, prompt: str, max_new_tokens: int, name: str = "the question"
) -> None:
    if len(prompt) > _MAX_TOKEN_CHARACTERS * model.context_length:
        raise SteerexpError(
            f"{name} has {len(prompt):,} characters, "
            f"but {model.spec.name} holds {model.context_length} tokens in all"
        )
    if found := model.control_tokens.search(prompt):
        raise SteerexpError(
            f"{name} holds {found[0]}, which {model.spec.name} would read as a control token"
        )
    check_length(model, len(model.prompt_ids(prompt)), max_new_tokens, name)


def check_length(model: Model, num_tokens: int, max_new_tokens: int, name: str) -> None:
    if num_tokens + max_new_tokens > model.context_length:
        raise SteerexpError(
            f"{name} takes {num_tokens} tokens and decoding.max_new_tokens is "
            f"{max_new_tokens}, but {model.spec.name} holds {model.context_length} in all"
        )


def check_no_speech_threshold(model: Model, threshold: float, method_name: str) -> None:
    """Unlike the other checks, this one loads the weights."""
    if not isinstance(model, Whisper):
        raise SteerexpError(f"method={method_name} is for Whisper, not for {model.spec.name}")
    if (probability := model.max_no_speech_probability) < min(threshold, _MIN_NO_SPEECH):
        raise SteerexpError(
            f"method={method_name} cannot work on {model.spec.path}: even on silence and noise, "
            f"its probability of no speech is at most {probability:.1e}; use method=fitted"
        )


def is_long(model: Model, media: Iterable[Medium]) -> bool:
    """Whether any is a clip that the model cannot hear at once."""
    return any(m.modality == "audio" and m.duration() > model.max_clip_seconds for m in media)


def takes_windows(model: Model, media: Iterable[Medium], may_cut: bool) -> bool:
    return model.transcribes and not may_cut and is_long(model, media)


def check_clips(model: Model, media: Iterable[Medium], may_cut: bool, option: str = "") -> int:
    """The number of clips that will be cut to the encoder's window."""
    long = [clip for clip in dict.fromkeys(media) if is_long(model, [clip])]
    if long and not may_cut:
        raise SteerexpError(
            f"{model.spec.name} hears only the first {model.max_clip_seconds} s of "
            f"{listing(long)}: split the audio{option and f', or allow the cut with {option}'}"
        )
    return len(long)
