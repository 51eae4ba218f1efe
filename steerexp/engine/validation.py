"""Compares the engine with the model's own forward pass, for an adapter that has no tests."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from steerexp.engine.jobs import Decoding, Request, RequestOutput
from steerexp.models.attention import restoring_attention
from steerexp.models.base import Model
from steerexp.models.trial import UnsupportedError, refusing, trial_medium
from steerexp.steering.plans import Plan

# They share a prefix and then fork, which exposes a decoder that mixes tokens outside attention.
_QUESTIONS = "Please count the things in it.", "Please describe it in detail."
_DECODING = Decoding(max_new_tokens=4)

# The largest relative errors. Rounding accumulates over the layers, to 3% for SmolVLM in bfloat16,
# and differs between the two passes. Both output heads receive the same input.
_STATE_TOLERANCE = {torch.float32: 1e-3, torch.float16: 0.01, torch.bfloat16: 0.075}
_LOGIT_TOLERANCE = {torch.float32: 1e-4, torch.float16: 1e-3, torch.bfloat16: 8e-3}


@dataclass
class _ReferenceOutput:
    """From the last prompt token on."""

    states: Tensor  # [num_tokens, num_layers, hidden_size]
    logits: Tensor  # [num_tokens, vocab_size]
    adapter_logits: Tensor  # from the same final states, as the engine makes them


def validate_adapter(
    model: Model, generate: Callable[[list[Request]], Iterable[tuple[Request, RequestOutput]]]
) -> None:
    """Compare the decoder's inputs, every block's output from the last prompt token, and logits."""
    with refusing(model.spec):
        media = (trial_medium(model.modality),)
        requests = [
            Request(media, question, Plan(), _DECODING, output_hidden_states=True)
            for question in _QUESTIONS
        ]
        with restoring_attention(model.decoder), _record_decoder_inputs(model) as engine_inputs:
            response = dict(generate(requests))[requests[-1]]
        assert response.hidden_states is not None
        with _record_decoder_inputs(model) as reference_inputs:
            reference = _run_reference(model, requests[-1], response.tokens)
        if not model.media_attend_ahead:
            _check_causal(reference_inputs.get("attention_mask"))
        _check_inputs_complete(model, engine_inputs, reference_inputs)
        _assert_close(
            "hidden states", response.hidden_states, reference.states, _STATE_TOLERANCE[model.dtype]
        )
        _assert_close(
            "logits", reference.adapter_logits, reference.logits, _LOGIT_TOLERANCE[model.dtype]
        )
    model.needs_check = False


@contextmanager
def _record_decoder_inputs(model: Model) -> Iterator[dict[str, Any]]:
    """Yield a dict that receives the decoder's tensor-valued arguments, by name."""
    inputs: dict[str, Any] = {}

    def record_inputs(decoder: Any, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        arguments = dict(zip(_get_parameter_names(decoder), args, strict=False)) | kwargs
        inputs.update((name, value) for name, value in arguments.items() if _collect_tensors(value))

    with model.decoder.register_forward_hook(record_inputs, with_kwargs=True):
        yield inputs


def _get_parameter_names(module: Any) -> list[str]:
    return list(inspect.signature(module.forward).parameters)


def _collect_tensors(value: Any) -> list[Tensor]:
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return [tensor for part in parts for tensor in _collect_tensors(part)]
    return [value] if isinstance(value, Tensor) else []


@torch.inference_mode()
def _run_reference(model: Model, request: Request, tokens: tuple[int, ...]) -> _ReferenceOutput:
    inputs = model.plain_inputs([model.read(medium) for medium in request.media], request.prompt)
    ids_name = "decoder_input_ids" if "decoder_input_ids" in inputs else "input_ids"
    shape, last = inputs[ids_name].shape, slice(-1 - len(tokens), None)
    for name, values in inputs.items():
        if getattr(values, "shape", None) == shape:  # one value for each token
            inputs[name] = functional.pad(values, (0, len(tokens)), value=name == "attention_mask")
    inputs[ids_name][0, shape[1] :] = torch.tensor(tokens)
    states, final = [], []

    def record_block_output(block: Any, args: Any, output: Any) -> None:
        states.append(model.residual(output)[last].cpu().clone())

    def record_decoder_output(decoder: Any, args: Any, output: Any) -> None:
        final.append(output.last_hidden_state[0, last])

    with ExitStack() as hooks:
        hooks.enter_context(model.decoder.register_forward_hook(record_decoder_output))
        for block in model.blocks:
            hooks.enter_context(block.register_forward_hook(record_block_output))
        logits = model.net(**inputs.to(model.device, model.dtype), use_cache=False).logits
    return _ReferenceOutput(torch.stack(states, dim=1), logits[0, last], model.logits(final[0]))


def _check_causal(masks: Any) -> None:
    """In half precision, rounding could hide the effect of a non-causal mask on the last token."""
    for mask in _collect_tensors(masks):
        visible = mask if mask.dtype == torch.bool else mask == 0
        if mask.ndim == 4 and visible.triu(1).any():
            raise UnsupportedError(
                "its tokens attend to later ones, which this adapter does not expect"
            )


def _check_inputs_complete(
    model: Model, engine_inputs: dict[str, Any], reference_inputs: dict[str, Any]
) -> None:
    """An omitted input can be negligible on the short test prompts and matter on real ones."""
    # Processors' other outputs also reach the decoder, in **kwargs that nothing reads.
    declared = {
        name for module in (model.decoder, *model.blocks) for name in _get_parameter_names(module)
    }
    omitted = (reference_inputs.keys() & declared) - engine_inputs.keys()
    omitted.discard("input_ids")  # the engine passes their embeddings
    if omitted:
        names = " and ".join(sorted(omitted))
        raise UnsupportedError(f"its decoder takes {names}, which the engine would leave out")


def _assert_close(name: str, actual: Tensor, expected: Tensor, tolerance: float) -> None:
    actual, expected = actual.float().cpu(), expected.float().cpu()
    error = ((actual - expected).norm(dim=-1) / expected.norm(dim=-1)).max()
    if not error <= tolerance:  # NaN fails too
        raise UnsupportedError(
            f"the engine's {name} differ from those of a plain forward pass by {error:.1%}, "
            f"where rounding explains {tolerance:.2%}"
        )
