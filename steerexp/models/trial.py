"""What the self-check needs of an adapter: whether it is due, a medium, and a way to refuse."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image

from steerexp.core.errors import SteerexpError
from steerexp.media import Medium, Modality
from steerexp.models.checkpoint import first_sentence
from steerexp.models.spec import ModelSpec

# The stored names of the adapters that the tests compare with a slow reference. A subclass
# inherits none of that evidence.
TESTED_ADAPTERS = frozenset(
    {
        "steerexp.models.chat:AudioFlamingo3",
        "steerexp.models.chat:Gemma3",
        "steerexp.models.chat:Llava",
        "steerexp.models.chat:Qwen2Audio",
        "steerexp.models.chat:SmolVLM",
        "steerexp.models.gemma:Gemma3n",
        "steerexp.models.qwen2_5_omni:Qwen25Omni",
        "steerexp.models.qwen2_5_vl:Qwen25VL",
        "steerexp.models.qwen3_vl:Qwen3VL",
        "steerexp.models.qwen_vl:QwenVL",
        "steerexp.models.whisper:Whisper",
    }
)


class UnsupportedError(Exception):
    """A known reason for a refusal."""


@contextmanager
def refusing(spec: ModelSpec) -> Iterator[None]:
    """An unknown architecture can fail in any way. Each comes out as one line."""
    try:
        yield
    except SteerexpError:
        raise
    except Exception as error:
        reason = error if isinstance(error, UnsupportedError) else first_sentence(error)
        raise SteerexpError(f"model={spec.name} cannot run {spec.path}: {reason}") from error


def trial_medium(modality: Modality) -> Medium:
    random, file = np.random.default_rng(0), io.BytesIO()
    if modality == "audio":
        return Medium.from_samples(random.uniform(-0.3, 0.3, 32000), 16000)
    blocks = Image.fromarray(random.integers(0, 256, (4, 8, 3), np.uint8))
    blocks.resize((448, 224)).save(file, "PNG")
    return Medium(modality, file.getvalue())
