"""Decoder-heavy models with random weights. This needs no data and no download."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from scripts.random_models import Shape, build_random_model, save_random_model
from scripts.timing.compare import Contest, Row
from steerexp.core.presets import preset
from steerexp.engine.jobs import Decoding, Request
from steerexp.media import Medium, Modality, audio
from steerexp.models.base import Model
from steerexp.models.spec import ModelSpec
from steerexp.steering.methods import ActivationSteeringDecoding, AdaptiveVectorSteering
from steerexp.steering.plans import Plan
from steerexp.steering.schedules import Positions, Schedule
from steerexp.steering.vectors import Vector

_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_7B = Shape(depth=32, width=4096, heads=32, kv_heads=32, mlp=11008, init=0.02)
FULL_SIZE = {
    "llava": replace(_7B, vocab=32064, tower_depth=24, tower_width=1024, image_side=336),
    "qwen2_audio": replace(_7B, vocab=156032, tower_depth=32, tower_width=1280),
    "gemma": Shape(
        depth=35, width=2048, heads=8, kv_heads=2, mlp=16384, vocab=262400,
        tower_depth=12, tower_width=1536, window=512, init=0.02,
    ),
}  # fmt: skip
THINGS = "dog", "cat", "car", "chair", "person", "bird", "bell", "train", "engine", "sound"
ASD_STRENGTHS = 0.0, 0.1, 0.2, 0.3, 0.4, 0.5


def shrunk(shape: Shape, factor: int) -> Shape:
    """Every width divided by `factor`; depths and media token counts stay as they are."""
    return replace(
        shape,
        width=shape.width // factor,
        mlp=shape.mlp // factor,
        vocab=(shape.vocab or 0) // factor,
        tower_width=shape.tower_width // factor // 32 * 32 or 32,
        heads=max(shape.heads // factor, 4),
        kv_heads=max(shape.kv_heads // factor, 1 if shape.kv_heads < shape.heads else 4),
    )


def asd_grid(depth: int, vector: Vector) -> list[Plan]:
    schedules = [Schedule(lambda_pos=a, lambda_neg=b) for a in ASD_STRENGTHS for b in ASD_STRENGTHS]
    return [ActivationSteeringDecoding().plan(schedule, depth, vector) for schedule in schedules]


def made_up_media(
    modality: Modality, count: int, folder: Path, seconds: float = 10
) -> list[Medium]:
    random, media = np.random.default_rng(0), []
    for n in range(count):
        file = folder / f"{n}.{'png' if modality == 'image' else 'wav'}"
        if modality == "image":
            blocks = Image.fromarray(random.integers(0, 256, (12, 16, 3), np.uint8))
            blocks.resize((640, 480)).save(file)
        else:
            noise = random.normal(0, 0.1, (int(16000 * seconds), 1)).astype(np.float32)
            file.write_bytes(audio.encode(noise, 16000, "wav", "pcm_s16le"))
        media.append(Medium(modality, file))
    return media


def save_random_contest(family: str, shape: Shape, directory: Path) -> Contest:
    """Write a random checkpoint, which the engine and the loops each load."""
    spec = _get_spec(family, directory)
    with torch.device(_DEVICE):
        save_random_model(family, Path(spec.path), shape, spec.dtype)
    return Contest(spec)


def create_random_contest(family: str, shape: Shape, directory: Path) -> Contest:
    """Create random weights on the device, which the engine and the loops share. None is saved."""
    spec = _get_spec(family, directory)
    torch.manual_seed(0)
    with torch.device(_DEVICE):
        net, processor = build_random_model(family, shape, spec.dtype)
    for part in net.config, processor:
        part.save_pretrained(spec.path)
    return Contest(spec, net.eval().requires_grad_(False))


def _get_spec(family: str, directory: Path) -> ModelSpec:
    settings = preset("model", family) | {"path": str(directory / "model"), "device": _DEVICE}
    return ModelSpec.parse(settings | ({"dtype": "float32"} if _DEVICE == "cpu" else {}))


def build_yes_no_prompts(model: Model) -> list[str]:
    """Return 18 questions of which 10 are distinct, as for a POPE image."""
    ending = f"in the {model.modality}? Answer the question using a single word or phrase."
    return [f"Is there a {thing} {ending}" for thing in (THINGS * 2)[:18]]


def build_avs_plan(model: Model, positions: Positions = "all") -> Plan:
    return AdaptiveVectorSteering().plan(Schedule(positions=positions), model.depth, None)


def random_vector(model: Model) -> Vector:
    seeded = torch.Generator().manual_seed(0)
    return Vector(0.05 * torch.randn(model.depth, model.width, generator=seeded))


def time_shape(family: str, factor: int, num_media: int) -> Iterator[Row]:
    """18 questions on each medium, 10 of them distinct, with 3-token answers."""
    with tempfile.TemporaryDirectory() as scratch:
        shape = shrunk(FULL_SIZE[family], factor)
        contest = save_random_contest(family, shape, folder := Path(scratch))
        model, decoding = contest.model, Decoding(max_new_tokens=3)
        prompts = build_yes_no_prompts(model)
        media = made_up_media(model.modality, num_media, folder)

        def build_requests(plans: list[Plan]) -> list[Request]:
            return [
                Request((m,), text, p, decoding) for m in media for text in prompts for p in plans
            ]

        name = f"{family} shape at 1/{factor} width"
        for positions in ("all", "generated"):
            plan = build_avs_plan(model, positions)
            work = f"{name}, avs, positions={positions}"
            tuned_media = 2 if positions == "all" else 0
            yield contest.run(work, build_requests([plan]), 6, tuned_media, tuned_sizes=(2, 10))
        grid = asd_grid(model.depth, random_vector(model))
        yield contest.run(f"{name}, 36-point asd grid", build_requests(grid), 8)
