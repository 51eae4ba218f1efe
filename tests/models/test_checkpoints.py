"""Checkpoints as users have them: fine-tuned, damaged, out of reach, in half precision, split."""

import json
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
import transformers

from scripts.random_models import Shape, save_random_model
from steerexp.engine.jobs import Decoding, Request
from steerexp.models.placement import parts_beside
from steerexp.steering.schedules import Schedule
from steerexp.steering.vectors import Vector
from tests.conftest import open_model
from tests.engine.helpers import FAMILIES, plan_of, respond, some_vector, tokens_of
from tests.models.helpers import answer, edit_json, refusal


def steered_jobs(model, media, **decoding):
    plans = [plan_of(model, method, lambda_=0.5) for method in ("none", "avs", "asd", "vdd")]
    settings = Decoding(max_new_tokens=6, **decoding)
    return [
        Request((media[model.modality][0],), "Is there a dog?", plan, settings) for plan in plans
    ]


@pytest.mark.parametrize(
    ("family", "config", "increase"),
    [
        ("qwen2_audio", transformers.Qwen2AudioConfig, range(14, 30)),
        ("gemma", transformers.Gemma3nConfig, range(16, 33)),
    ],
)
def test_the_default_rule_gives_the_papers_layers(tmp_path, family, config, increase):
    """These classes' defaults have the published depths."""
    config().save_pretrained(tmp_path)
    strengths = Schedule().adaptive(open_model(family, path=str(tmp_path)).depth)
    assert [layer for layer, value in enumerate(strengths) if value > 0.05] == list(increase)


def test_a_fine_tuned_folder_answers_with_its_own_weights(evaluate, checkpoint, copy_of):
    folder = copy_of("llava")
    before = evaluate("llava", folder, "image")
    net = transformers.LlavaForConditionalGeneration.from_pretrained(checkpoint("llava", seed=1))
    (folder / "model.safetensors").unlink()
    net.save_pretrained(folder, max_shard_size="100KB")
    after = evaluate("llava", folder, "image")  # the same path and the same stored responses
    assert after != before
    assert after == evaluate("llava", checkpoint("llava", seed=1), "image", "cache_dir=other")


def test_a_vector_may_be_kept_in_its_models_folder(evaluate, copy_of):
    folder = copy_of("llava")
    model = open_model("llava", path=str(folder))
    metadata = {"weights": model.checkpoint.weights_digest}
    Vector(some_vector(model).direction, metadata).save(folder / "vector.safetensors")
    steer = "method=steer", f"method.vector='{folder}/vector.safetensors'", "schedule.lambda=5"
    rows = evaluate("llava", folder, "image", *steer)
    assert any(row["response"] != row["baseline_response"] for row in rows)


def remove(pattern):
    return lambda folder: [file.unlink() for file in folder.glob(pattern)]


def truncate(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:-99])


def change_decoder(**changes):
    def change(folder):
        text_config = json.loads((folder / "config.json").read_text())["text_config"]
        edit_json(folder / "config.json", text_config=text_config | changes)

    return change


def lose_a_shard(folder):
    net = transformers.AutoModelForMultimodalLM.from_pretrained(folder)
    net.save_pretrained(folder / "shards", max_shard_size="100KB")
    (folder / "model.safetensors").unlink()
    for file in sorted(folder.glob("shards/model*"))[1:]:
        file.rename(folder / file.name)


@pytest.mark.parametrize(
    ("family", "damage", "advice"),
    [
        ("llava", remove("config.json"), "has no config.json"),
        ("llava", truncate("config.json"), "cannot load the config"),
        ("llava", remove("*.safetensors"), "has no model*.safetensors weights"),
        ("llava", truncate("model.safetensors"), "cannot load the weights"),
        ("llava", lose_a_shard, "model-00001-of"),
        ("llava", change_decoder(num_hidden_layers=7), "layers.6"),
        ("llava", change_decoder(intermediate_size=8), "lacks weights that fit"),
        ("llava", remove("processor_config.json"), "cannot load the processor"),
        ("llava", remove("tokenizer*"), "cannot load the processor"),
        ("qwen2_5_vl", remove("tokenizer*"), "lacks <|image_pad|>"),
        ("qwen2_audio", remove("tokenizer*"), "lacks <|AUDIO|>"),
        ("smolvlm", remove("chat_template*"), "no chat template"),
        ("qwen_vl", remove("qwen.tiktoken"), "qwen.tiktoken"),
    ],
)
def test_an_incomplete_folder_gives_one_line(evaluate, copy_of, family, damage, advice):
    folder = copy_of(family)
    damage(folder)
    with pytest.raises(SystemExit) as stopped:
        evaluate(family, folder, "audio" if family == "qwen2_audio" else "image")
    message = str(stopped.value)
    assert "\n" not in message
    assert str(folder) in message
    assert advice in message


def test_another_familys_folder_or_a_wrong_path_gives_one_line(checkpoint, tmp_path):
    message = refusal(lambda: open_model("llava", path=str(checkpoint("smolvlm"))))
    assert "is of type idefics3, but model=llava loads llava" in message
    assert "is no folder" in refusal(lambda: open_model("llava", path=str(tmp_path / "typo")))


@pytest.mark.parametrize(
    ("status", "code", "advice"),
    [
        (401, "GatedRepo", "is gated: accept its terms"),
        (404, "RepoNotFound", "check the name"),
        (404, "RevisionNotFound", "RevisionNotFoundError"),
        (None, None, "set model.path to a local folder"),
    ],
)
def test_a_model_that_the_hub_withholds_gives_one_line(monkeypatch, tmp_path, status, code, advice):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            if status:  # and otherwise it hangs up
                self.send_response(status)
                self.send_header("X-Error-Code", code)
                self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        options = {"endpoint": f"http://127.0.0.1:{server.server_port}", "token": False}
        download = partial(huggingface_hub.snapshot_download, cache_dir=tmp_path, **options)
        monkeypatch.setattr("steerexp.models.checkpoint.snapshot_download", download)
        try:
            message = refusal(lambda: open_model("gemma"))
        finally:
            server.shutdown()
    assert "google/gemma-3n-E4B-it" in message
    assert advice in message


@pytest.mark.parametrize("family", ["qwen2_audio", "qwen2_5_vl", "whisper"])
@pytest.mark.parametrize("temperature", [0, 1])
def test_generation_defaults_change_nothing(tiny, copy_of, media, family, temperature):
    folder = copy_of(family)
    edit_json(
        folder / "generation_config.json",
        do_sample=True, temperature=0.01, top_k=1, top_p=0.1, repetition_penalty=50.0,
        no_repeat_ngram_size=1, num_beams=3, max_new_tokens=2,
    )  # fmt: skip
    requests = steered_jobs(tiny(family), media, temperature=temperature)
    assert tokens_of(open_model(family, path=str(folder)), requests) == tokens_of(
        tiny(family), requests
    )


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_stays_close_to_float32(tmp_path, media, family, dtype):
    folder = str(save_random_model(family, tmp_path, Shape(depth=4, init=0.05), dtype))
    half, full = (open_model(family, path=folder, dtype=kind) for kind in (dtype, "float32"))
    found, expected = (
        answer(model, media[model.modality][0]).hidden_states[0] for model in (half, full)
    )
    assert found.dtype == getattr(torch, dtype)
    assert (found - expected).norm() < 0.05 * expected.norm()
    assert all(response.margin is not None for response in respond(half, steered_jobs(half, media)))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_split_by_accelerate_gives_the_same_tokens(
    tiny, media, monkeypatch, tmp_path, family
):
    """Memory and disk stand in for two GPUs: the same hooks move tensors between them."""
    whole = tiny(family)
    split, net_class = open_model(family, path=whole.spec.path), whole.net_class
    blocks = [name for name, module in whole.net.named_modules() if module in set(whole.blocks)]
    places = dict.fromkeys([*parts_beside(whole.net, blocks), *blocks[:2]], "cpu")
    placement = {
        "device_map": places | dict.fromkeys(blocks[2:], "disk"),
        "offload_folder": tmp_path,
    }
    requests = steered_jobs(whole, media)
    expected = tokens_of(whole, requests)

    def load(folder, **options):
        return net_class.from_pretrained(folder, **options | placement)

    monkeypatch.setattr(type(split), "net_class", SimpleNamespace(from_pretrained=load))
    assert tokens_of(split, requests) == expected
    offloaded = [next(block.parameters()).is_meta for block in split.blocks]
    assert offloaded == [False, False, True, True, True, True]
