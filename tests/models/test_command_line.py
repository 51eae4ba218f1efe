import pytest
from hydra import compose, initialize_config_dir

from steerexp.core.presets import CONF
from steerexp.engine.jobs import Decoding, Request
from steerexp.media import Medium
from steerexp.steering.plans import Plan
from tests.engine.helpers import (
    FAMILIES,
    IMAGE_FAMILIES,
    METHODS,
    plan_of,
    respond,
    some_vector,
)

CASES = [
    (family, method)
    for family in FAMILIES
    for method in METHODS
    if method != "vcd" or family in IMAGE_FAMILIES
]


@pytest.mark.parametrize(("family", "method"), CASES)
def test_every_model_runs_every_method_that_fits(evaluate, tiny, media, family, method):
    model, overrides = tiny(family), [f"method={method}", "++model.strengths={}"]
    plan = plan_of(model, method, lambda_=0.7)
    if method in ("asd", "steer"):
        some_vector(model).save("vector.safetensors")
        overrides += ["method.vector=vector.safetensors"]
    if method in ("vs", "avs", "steer"):
        overrides += ["schedule.lambda=0.7"]
    elif method != "none":
        overrides += ["method.alpha=1", "schedule.lambda_pos=0.2", "schedule.lambda_neg=0.4"]
    rows = evaluate(family, model.spec.path, model.modality, *overrides)
    assert len(rows) == 2
    for row in rows:
        medium = Medium(model.modality, media[model.modality][0].source.parent / row["media"])
        requests = [
            Request((medium,), row["prompt"], p, Decoding(max_new_tokens=4)) for p in (plan, Plan())
        ]
        expected = [response.text for response in respond(model, requests)]
        assert [row["response"], row.get("baseline_response", row["response"])] == expected


@pytest.mark.parametrize(
    ("name", "benchmark"),
    [
        ("gemma", "mmau"),
        ("qwen2_audio", "mmau"),
        ("llava", "pope"),
        ("qwen_vl", "pope"),
        ("qwen2_5_vl", "pope"),
    ],
)
def test_a_model_picks_a_benchmark_on_the_hub(name, benchmark):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        config = compose("config", [f"model={name}"])
    assert config.benchmark.name == benchmark
    assert config.benchmark.hub
    assert config.benchmark.root is None
