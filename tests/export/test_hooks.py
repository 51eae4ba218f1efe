"""Hooks on a plain model run or raise an error, also under torch.compile and in threads."""

import copy
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from torch.testing import assert_close
from transformers.modeling_outputs import BaseModelOutput

import steerexp
from steerexp import SteerexpError
from steerexp.models.attach import attach, contrast_direction
from steerexp.steering.plans import Branch, Plan, Steering
from steerexp.steering.setting import Setting
from steerexp.steering.sites import AttentionHeads, BlockOutput, MlpOutput, Site
from tests.engine.helpers import QUESTIONS, plan_of, some_vector
from tests.engine.test_attach import one_branch


class UnusedModule(Site):
    def hook(self, decoder, layer, change):
        return torch.nn.Identity().register_forward_hook(lambda _, args, output: change(output))


class EncoderBlock(Site):
    key = "encoder_block"

    def __init__(self, encoder):
        self.encoder = encoder

    def hook(self, decoder, layer, change):
        def edit_output(block, args, output):
            return change(output.flatten(0, 1)).view_as(output)

        return self.encoder.layers[0].register_forward_hook(edit_output)


class AdapterOnly(Site):
    def hook(self, decoder, layer, change):
        return decoder.net.register_forward_hook(change)


class OddBlocks(BlockOutput):
    def hook(self, decoder, layer, change):
        return super().hook(decoder, layer, change if layer % 2 else lambda state: state)


@pytest.fixture
def whisper(checkpoint):
    yield transformers.WhisperForConditionalGeneration.from_pretrained(checkpoint("whisper"))
    torch.compiler.reset()


def create_plan(model, site, layers=None):
    strengths = [float(layers is None or layer in layers) for layer in range(model.depth)]
    return Plan((Branch.steered(Steering(some_vector(model), strengths, site=site)),))


@torch.no_grad()
def compute_logits(net, call=None):
    frames = BaseModelOutput(torch.ones(1, 4, net.config.d_model))
    inputs = {"encoder_outputs": frames, "decoder_input_ids": torch.tensor([[1, 2, 3]])}
    return (net if call is None else call)(**inputs, use_cache=False).logits


def compile_forward(net):
    net.forward = torch.compile(net.forward, backend="eager", fullgraph=True)


def compile_decoder(net):
    net.get_decoder().compile(backend="eager")


def compile_blocks(net):
    for block in net.get_decoder().layers:
        block.compile(backend="eager")


def compile_caller(net):
    return torch.compile(lambda **inputs: net(**inputs), backend="eager")


def compile_wrapper(net):
    return torch.compile(net, backend="eager")


def count_hooks(net):
    return [
        len(module._forward_hooks) + len(module._forward_pre_hooks) + ("forward" in vars(module))
        for module in net.modules()
    ]


def test_site_that_never_runs_is_an_error(tiny, whisper):
    plan = create_plan(tiny("whisper"), UnusedModule())
    with attach(whisper, plan), pytest.raises(SteerexpError, match="UnusedModule did not run"):
        compute_logits(whisper)


def test_site_outside_decoder_is_an_error(tiny, reference, whisper, media):
    model = tiny("whisper")
    inputs = reference("whisper").inputs(model.read(media["audio"][0]), "")
    plan = create_plan(model, EncoderBlock(whisper.get_encoder()))
    with attach(whisper, plan), pytest.raises(SteerexpError, match="site EncoderBlock"):
        whisper(**inputs)
    with pytest.raises(SteerexpError, match="UnusedModule did not run"):
        contrast_direction(whisper, inputs, inputs, UnusedModule())


def test_site_that_needs_an_adapter_is_refused_and_leaves_no_hooks(tiny, whisper):
    expected = count_hooks(whisper)
    with pytest.raises(SteerexpError, match=r"AdapterOnly reads decoder\.net"):
        attach(whisper, create_plan(tiny("whisper"), AdapterOnly()))
    assert count_hooks(whisper) == expected


def test_user_site_may_skip_layers(tiny, whisper):
    model = tiny("whisper")
    with attach(whisper, create_plan(model, BlockOutput(), range(1, model.depth, 2))):
        expected = compute_logits(whisper)
    with attach(whisper, create_plan(model, OddBlocks())):
        assert_close(compute_logits(whisper), expected)


def test_attachments_close_in_any_order(tiny, whisper):
    expected, plan = count_hooks(whisper), create_plan(tiny("whisper"), BlockOutput())
    for hooks in [attach(whisper, plan), attach(whisper, plan)]:
        hooks.close()
    assert count_hooks(whisper) == expected


@pytest.mark.parametrize(
    "compile_model",
    [compile_forward, compile_decoder, compile_blocks, compile_caller, compile_wrapper],
)
def test_already_compiled_model_is_steered(tiny, whisper, tmp_path, compile_model):
    del whisper.get_decoder().layers[1:]  # tracing time is proportional to the layer count
    vector = steerexp.Vector(some_vector(tiny("whisper")).direction[:1])
    plan = Plan((Branch.steered(Steering(vector, (1.0,), site=MlpOutput())),))
    Setting(plan).save(path := tmp_path / "file")
    with steerexp.apply(whisper, path, check_weights=False):
        expected = compute_logits(whisper)
    call = compile_model(whisper)
    baseline = compute_logits(whisper, call)  # traces the graph without hooks
    target = call if isinstance(call, torch.nn.Module) else whisper
    with steerexp.apply(target, path, check_weights=False):
        assert_close(compute_logits(whisper, call), expected)
    assert_close(compute_logits(whisper, call), baseline)
    assert not torch.allclose(expected, baseline)


def test_hook_that_a_traced_graph_ignores_is_an_error(tiny, whisper):
    compile_forward(whisper.get_decoder().layers[2].self_attn)
    compute_logits(whisper)
    plan = create_plan(tiny("whisper"), AttentionHeads())
    with attach(whisper, plan), pytest.raises(SteerexpError, match="did not run in block 2"):
        compute_logits(whisper)


@pytest.mark.parametrize("method", ["steer", "amplify"])
def test_concurrent_batches_give_serial_results(tiny, reference, media, method):
    model, net = tiny("llava"), reference("llava").net
    images = [medium.image() for medium in media["image"][:3]]
    texts = [model.render(question, 1) for question in QUESTIONS]
    options = {"padding": True, "padding_side": "left", "return_tensors": "pt"}
    batches = [
        model.processor(images=images[rows], text=texts[rows], **options)
        for rows in (slice(1), slice(1, 3))
    ]
    barrier = threading.Barrier(len(batches), timeout=30)

    def generate_logits(inputs):
        lengths = {"min_new_tokens": 3, "max_new_tokens": 3}
        return net.generate(
            **inputs, **lengths, output_logits=True, return_dict_in_generate=True
        ).logits

    def interleave_threads(block, args):
        barrier.wait()

    with attach(net, one_branch(model, method, "generated")):
        expected = list(map(generate_logits, batches))
        block = net.get_decoder().layers[1]
        with block.register_forward_pre_hook(interleave_threads), ThreadPoolExecutor(2) as pool:
            assert_close(list(pool.map(generate_logits, batches)), expected)


@torch.no_grad()
def test_media_mask_follows_its_cache(tiny, reference, media):
    model, slow = tiny("llava"), reference("llava")
    first, second = (slow.inputs(media["image"][0].image(), text) for text in QUESTIONS[:2])
    next_ids, unsteered_cache = torch.tensor([[30]]), slow.net(**first).cache
    with attach(slow.net, one_branch(model, "amplify", "all")):
        cache = slow.net(**second).cache
        expected = slow.net(next_ids, cache=copy.deepcopy(cache)).logits
        slow.net(**first)
        assert_close(slow.net(next_ids, cache=cache).logits, expected)
        with pytest.raises(SteerexpError, match="cached ones included"):
            slow.net(next_ids, cache=unsteered_cache)


def test_hooks_outlive_a_discarded_handle(tiny, whisper):
    plan = one_branch(tiny("whisper"), "amplify", "all")
    with attach(whisper, plan):
        expected = compute_logits(whisper)
    attach(whisper, plan)
    gc.collect()
    assert_close(compute_logits(whisper), expected)


def test_gradient_checkpointing_gives_the_same_gradient(tiny, whisper):
    model = tiny("whisper")
    frames = BaseModelOutput(torch.ones(1, 4, model.width))

    def compute_gradient():
        direction = some_vector(model).direction.requires_grad_()
        with attach(whisper, plan_of(model, "steer", lambda_=0.3), direction):
            output = whisper(
                encoder_outputs=frames, decoder_input_ids=torch.tensor([[1, 2]]), use_cache=False
            )
            return torch.autograd.grad(output.logits[0, -1, 5], direction)

    expected = compute_gradient()
    whisper.train().activation_checkpointing_enable()
    assert_close(compute_gradient(), expected)
