import random

import torch

from steerexp.core.presets import preset
from steerexp.core.settings import instantiate
from steerexp.engine.engine import Engine
from steerexp.engine.jobs import Decoding, EngineConfig, Request
from steerexp.steering.methods import Method
from steerexp.steering.schedules import Schedule
from steerexp.steering.vectors import Vector

IMAGE_FAMILIES = ["smolvlm", "llava", "qwen_vl", "qwen2_5_vl", "qwen3_vl", "gemma3"]
AUDIO_FAMILIES = ["qwen2_audio", "gemma", "whisper", "qwen2_5_omni", "audio_flamingo3"]
FAMILIES = [*IMAGE_FAMILIES, *AUDIO_FAMILIES]
KERNEL_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"  # in the interpreter
METHODS = ["none", "vs", "avs", "steer", "asd", "vcd", "vdd", "aad"]
GREEDY = Decoding(max_new_tokens=6)
SAMPLED = Decoding(max_new_tokens=9, temperature=0.9, top_k=40, top_p=0.95)
QUESTIONS = [
    "Is there a dog?",
    "Is there a train or an engine? Answer with only yes or no.",
    "Why?",
]


def methods_for(model):
    return [method for method in METHODS if method != "vcd" or model.modality == "image"]


def some_vector(model, scale=1.0, seed=0, width=None):
    generator = torch.Generator().manual_seed(seed)
    return Vector(scale * torch.randn(model.depth, width or model.width, generator=generator))


def plan_of(model, name, vector=None, alpha=1.0, **schedule):
    values = preset("method", name)
    values |= {"alpha": alpha} if "alpha" in values else {}
    values = {key: value for key, value in values.items() if "${" not in str(value)}
    method = instantiate(Method, values, "method")
    width = model.width * method.num_directions
    vector = (vector or some_vector(model, width=width)) if method.needs_vector else None
    return method.plan(Schedule(**schedule), model.depth, vector)


def respond(model, requests, **config):
    responses = dict(Engine(model, EngineConfig(**config)).generate(requests))
    return [responses[request] for request in requests]


def tokens_of(model, requests, **config):
    return [response.tokens for response in respond(model, requests, **config)]


def create_mixed_requests(model, media, count, seed):
    draw = random.Random(seed)
    return [
        Request(
            (draw.choice(media[model.modality]),),
            draw.choice(QUESTIONS),
            plan_of(
                model,
                draw.choice(methods_for(model)),
                some_vector(model, seed=draw.randrange(2)),
                lambda_=draw.choice([0.02, 0.5]),
                lambda_pos=draw.choice([0, 0.02, 0.3]),
                layers=draw.choice(["all", "1..3"]),
                positions=draw.choice(["all", "generated"]),
            ),
            draw.choice([GREEDY, SAMPLED]),
            seed=draw.randrange(2),
        )
        for _ in range(count)
    ]
