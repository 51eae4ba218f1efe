"""Made-up models: runs whose answers have a known quality."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

import steerexp.__main__  # noqa: F401 (it registers the config's resolver)
from steerexp.benchmarks import Answer
from steerexp.core.presets import CONF
from steerexp.experiment.config import Config
from steerexp.experiment.results import Result, write_result
from steerexp.sweeps.summary import SweepRow

OBJECTS = ["dog", "cat", "bus", "kite", "cup", "sofa", "horse", "clock", "boat", "apple"]
OWN_NAME = "my_R&D #2 50% {λ} é~^\\ 猫"
FIELD = [
    *("vs", "avs", "vcd", "vdd", "aad", "m3id", "dola", "deco", "pai", "vista", "vti", "nullu"),
    *(OWN_NAME, "fitted", "asd"),
]


@cache
def configured(*overrides):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        composed = compose("config", [*overrides, "wandb.enabled=false"])
    return Config.from_resolved(OmegaConf.to_container(composed, resolve=True))


def with_schedule(config, **values):
    return config.model_copy(update={"schedule": config.schedule.model_copy(update=values)})


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def yes_no_config(folder, num_media=40, each=6, overrides=()):
    """Alternate questions should be answered yes. The photos do not exist."""
    rows = [
        {
            "image": f"{n}.png",
            "question": f"Is there a {OBJECTS[k]}?",
            "answer": ["yes", "no"][k % 2],
        }
        for n in range(num_media)
        for k in range(each)
    ]
    path = write_rows(folder / "questions.jsonl", rows)
    return configured("benchmark=custom", f"benchmark.path={path}", *overrides)


def guesses(samples, skill, bias=0.0, seed=0):
    """Margins of `bias` plus or minus `skill`, with unit noise."""
    signs = np.array([1 if sample.answer == "yes" else -1 for sample in samples])
    margins = bias + skill * signs + np.random.default_rng(seed).normal(size=len(samples))
    return [
        Answer(sample, "Yes." if margin > 0 else "No.", False, margin)
        for sample, margin in zip(samples, margins.tolist(), strict=True)
    ]


def chair_config(folder, num_media=60, overrides=()):
    random = np.random.default_rng(0)
    rows = [
        {"file_name": f"{n}.png", "objects": random.choice(OBJECTS, 5, replace=False).tolist()}
        for n in range(num_media)
    ]
    path = write_rows(folder / "labels.jsonl", rows)
    return configured("benchmark=chair", f"benchmark.path={path}", "method=asd", *overrides)


def captions(samples, recall, invention, seed=0):
    """Names each present object with the chance `recall`, then each absent one with `invention`."""
    random, answers = np.random.default_rng(seed), []
    for sample in samples:
        chances = dict.fromkeys(sample.answer, recall)
        chances |= {name: invention for name in OBJECTS if name not in chances}
        named = [name for name, chance in chances.items() if random.random() < chance]
        text = "A photo taken by day." + "".join(f" One {name} shows." for name in named)
        answers.append(Answer(sample, text, False))
    return answers


def as_method(config, name, seed=0):
    method = config.method.model_copy(update={"name": name})
    return config.model_copy(update={"method": method, "seed": seed})


def shuffled(answers):
    """The sentences in another order, so that shorter captions still invent some objects."""
    random = np.random.default_rng(0)
    return [replace(a, text=". ".join(random.permutation(a.text.split(". ")))) for a in answers]


def saying(answers, text):
    return [replace(answer, text=text) for answer in answers]


def field(folder, kind, seeds=(0,), num_media=40):
    """A sweep's rows for 15 methods, of which the last is degenerate and looks perfect."""
    is_captions = kind == "chair"
    config = (chair_config if is_captions else yes_no_config)(folder, num_media)
    samples, rows = config.benchmark.samples(), []
    baseline = shuffled(captions(samples, 0.7, 0.2)) if is_captions else guesses(samples, 0.7)
    for n, name in enumerate(FIELD):
        for seed in seeds:
            noise = 1 + n + 100 * seed
            if is_captions:
                answers = captions(samples, 0.55 + n % 5 / 16, 0.26 - n / 70, noise)
            else:
                answers = guesses(samples, 0.5 + n / 16, (n % 5 - 2) / 4, noise)
            if name == FIELD[-1]:
                answers = saying(answers, "a " * 50 if is_captions else "Yes.")
            swept = {"method": name, "seed": seed}
            rows.append(sweep_row(folder, as_method(config, name, seed), swept, answers, baseline))
    return rows


def sweep_row(folder, config, swept, answers, baseline):
    name = "-".join(map(str, swept.values()))
    result = Result(config, folder / "points" / name, answers, baseline)
    return SweepRow(swept, result, write_result(result))
