"""The engine on the `cuda` backend: on a GPU if there is one, else in Triton's interpreter."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from scripts.random_models import Shape, save_random_model
from steerexp.core.errors import SteerexpError
from steerexp.core.presets import CONF
from steerexp.engine.attention import select_backend
from steerexp.engine.attention.backend import BatchAttention
from steerexp.engine.attention.cpu import CpuBackend
from steerexp.engine.jobs import Decoding, Request
from steerexp.engine.sequence import BLOCK_SIZE
from steerexp.steering.plans import Branch, Plan, Steering
from steerexp.steering.sites import Site
from tests.conftest import open_model
from tests.engine.helpers import (
    FAMILIES,
    KERNEL_DEVICE,
    methods_for,
    plan_of,
    respond,
    some_vector,
    tokens_of,
)
from tests.models.gpus import pretend_gpus
from tests.reference import Reference

kernels = pytest.importorskip("steerexp.engine.attention.kernels")
pointwise = pytest.importorskip("steerexp.models.kernels")
CudaBackend = pytest.importorskip("steerexp.engine.attention.cuda").CudaBackend

# `exported` runs the plan of another method.
PRESETS = sorted({file.stem for file in CONF.glob("method/*.yaml")} - {"exported"})
DECODING = Decoding(max_new_tokens=3)


@pytest.fixture(autouse=True)
def _skip_overflow_checks(monkeypatch):
    """The interpreter spends a third of its time computing checks that only debug mode asserts."""
    builder = pytest.importorskip("triton.runtime.interpreter").interpreter_builder
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))


@pytest.fixture(scope="module")
def llava(checkpoint):
    return open_model("llava", path=str(checkpoint("llava")), device=KERNEL_DEVICE)


@pytest.fixture
def launches(monkeypatch):
    """The number of launches of each Triton kernel."""
    counts, launch_kernel = Counter(), pointwise.launch_kernel

    def count_launch(kernel, *args, **options):
        counts[kernel.fn.__name__] += 1
        launch_kernel(kernel, *args, **options)

    for module in kernels, pointwise:
        monkeypatch.setattr(module, "launch_kernel", count_launch)
    return counts


@pytest.mark.parametrize("family", FAMILIES)
def test_every_method_gives_the_reference_tokens(tmp_path, media, family):
    """The papers' methods are compared with the slow reference, and all with the CPU backend."""
    # The interpreter's time grows with layers times KV heads. Gemma needs 6 for all layer types.
    shape = Shape(depth=6 if "gemma" in family else 3, heads=2, kv_heads=1)
    if family == "whisper":  # which has no grouped queries
        shape = replace(shape, heads=1)
    path = str(save_random_model(family, tmp_path, shape, seed=1))
    model = open_model(family, path=path, device=KERNEL_DEVICE)
    cpu_model = open_model(family, path=path)
    reference = Reference(family, cpu_model)
    medium, paper_methods = media[model.modality][0], methods_for(model)
    requests = {}
    for name in PRESETS:
        if name != "vcd" or name in paper_methods:
            positions = "all" if name == "avs" else "generated"
            plan = plan_of(model, name, lambda_=0.5, positions=positions)
            requests[name] = Request((medium,), "Why?", plan, DECODING), positions
    batch = [request for request, _ in requests.values()]
    outputs = dict(zip(requests, respond(model, batch, attention_backend="cuda"), strict=True))
    for actual, expected in zip(outputs.values(), respond(cpu_model, batch), strict=True):
        assert actual.tokens == expected.tokens
        assert actual.margin == pytest.approx(expected.margin, abs=5e-3, rel=1e-3)
    for name in paper_methods:
        request, positions = requests[name]
        assert outputs[name].tokens == reference.answer(
            model.read(medium), "Why?", name, DECODING.max_new_tokens, lam=0.5,
            positions=positions, vector=some_vector(model).direction,
            noise_seed=request.question_seed,
        )  # fmt: skip
    assert len({output.tokens for output in outputs.values()}) >= 3


@pytest.mark.parametrize("family", ["llava", "qwen3_vl", "gemma3", "gemma"])
def test_fused_modules_equal_the_originals_with_uneven_gains(checkpoint, media, launches, family):
    model = open_model(family, path=str(checkpoint(family)), device=KERNEL_DEVICE)
    torch.manual_seed(0)
    for name, weight in model.decoder.named_parameters():
        if "norm" in name:
            weight.uniform_(0.2, 2.0)
    plan = plan_of(model, "steer", lambda_=0.3)
    medium = media[model.modality][0]
    request = Request((medium,), "Why?", plan, DECODING, output_hidden_states=True)
    respond(model, [request], attention_backend="cuda")  # the first use checks the kernels
    launches.clear()
    (actual,) = respond(model, [request], attention_backend="cuda")
    assert {"rotary_kernel", "gate_activation_kernel", "add_direction_kernel"} <= launches.keys()
    assert not any("forward" in vars(module) for module in model.decoder.modules())
    launches.clear()
    (expected,) = respond(model, [request], attention_backend="cpu")
    assert not launches
    torch.testing.assert_close(actual.hidden_states, expected.hidden_states, atol=5e-3, rtol=2e-3)


def test_a_site_on_the_activation_is_not_bypassed(llava, media):
    class Activation(Site):
        key = "activation"

        def hook(self, decoder, layer, change):
            activation = decoder.blocks[layer].mlp.act_fn
            return activation.register_forward_hook(lambda _, args, out: change(out[0])[None])

    model = llava
    vector = some_vector(model, width=model.text_config.intermediate_size)
    steering = Steering(vector, (1.0,) * model.depth, site=Activation())
    plans = Plan(), Plan((Branch.steered(steering),))
    requests = [Request((media["image"][0],), "Why?", plan, DECODING) for plan in plans]
    unsteered, steered = tokens_of(model, requests, attention_backend="cuda")
    assert [unsteered, steered] == tokens_of(model, requests, attention_backend="cpu")
    assert unsteered != steered


def test_decode_attention_launches_at_most_four_operations_a_layer(
    llava, media, launches, monkeypatch
):
    model, counts, attend = llava, [], BatchAttention.attend
    operations = []

    class RecordOperations(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function.namespace != "steerexp" and not function.is_view:
                operations.append(function)
            return function(*args, **kwargs or {})

    def count_operations(attention, module, query, *args):
        launches.clear()
        operations.clear()
        with RecordOperations():
            output = attend(attention, module, query, *args)
        if query.shape[2] == 1:
            counts.append(len(operations) + launches.total())
        return output

    monkeypatch.setattr(BatchAttention, "attend", count_operations)
    monkeypatch.setattr(kernels, "get_num_splits", lambda *args: 2)  # the worst case
    request = Request((media["image"][0],), "Why?", Plan(), DECODING)
    respond(model, [request], attention_backend="cuda", cuda_graphs=False)
    assert counts == [3] * 2 * model.depth


def test_a_token_of_llava_7b_takes_524_kb():
    config = SimpleNamespace(num_attention_heads=32)
    model = SimpleNamespace(text_config=config, depth=32, width=4096, dtype=torch.float16)
    model.cache_layer = lambda layer: layer
    assert CudaBackend.kv_cache_class.get_block_bytes(model) == 524_288 * BLOCK_SIZE
    cache, keys = CudaBackend.kv_cache_class(), torch.ones(32, 1, 128, device=KERNEL_DEVICE).half()
    cache.resize(1)
    cache.write(0, torch.zeros(1, dtype=torch.int32, device=KERNEL_DEVICE), keys, keys)
    assert 32 * sum(blocks.nbytes for blocks in cache.layers[0]) == 524_288 * BLOCK_SIZE


def create_model_stub(device_type, dtype=torch.float32):
    return SimpleNamespace(
        device_type=device_type, dtype=dtype, spec=SimpleNamespace(device="auto")
    )


@pytest.mark.parametrize(
    ("device_type", "capability", "name", "expected"),
    [
        ("cuda", (9, 0), "auto", CudaBackend),
        ("cuda", (8, 0), "auto", CudaBackend),
        ("cuda", (7, 5), "auto", CpuBackend),
        ("cuda", (9, 0), "cpu", CpuBackend),
        ("cpu", (9, 0), "auto", CpuBackend),
    ],
)
def test_the_kernels_are_the_default_on_cuda(monkeypatch, device_type, capability, name, expected):
    pretend_gpus(monkeypatch, [80], capability)
    assert select_backend(create_model_stub(device_type), name) is expected


@pytest.mark.parametrize(
    ("model", "interpret", "reason"),
    [
        (create_model_stub("cuda"), "0", "compute capability 8.0"),
        (create_model_stub("cpu"), "0", "requires a CUDA device.*TRITON_INTERPRET=1"),
        (create_model_stub("cpu", torch.bfloat16), "1", "bfloat16 in Triton's interpreter"),
    ],
)
def test_an_unusable_cuda_backend_is_an_error(monkeypatch, model, interpret, reason):
    pretend_gpus(monkeypatch, [16], (7, 5))
    monkeypatch.setenv("TRITON_INTERPRET", interpret)
    with pytest.raises(SteerexpError, match=f"engine.attention_backend=cuda .*{reason}"):
        select_backend(model, "cuda")
