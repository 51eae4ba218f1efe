"""What the engine is timed against: plain transformers, as researchers use it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from more_itertools import chunked
from PIL import Image
from torch import Tensor

from steerexp.core.groups import grouped
from steerexp.engine.jobs import Request
from steerexp.media import Media, Question
from steerexp.models.base import Decoded, Features
from steerexp.models.onednn import pack_linear_layers
from steerexp.models.spec import ModelSpec
from steerexp.steering.edits import AddAndRescale
from steerexp.steering.plans import Contrast, Plan

Tokens = tuple[int, ...]


class Loops:
    """The model exactly as `from_pretrained` returns it, steered by hooks around `generate`.

    Both loops run ASD's two branches as one batch, which flatters them.
    """

    def __init__(self, spec: ModelSpec, on_onednn: bool = False, net: Any = None) -> None:
        self.model: Any = spec.open()
        self.model.net = self.net = net or self.model.load_net().eval()
        if on_onednn:
            head = self.net.get_output_embeddings()
            pack_linear_layers(self.net, head, decodes_long=not self.model.transcribes)
        self.is_whisper = bool(self.model.encoder_frames)

    @torch.inference_mode()
    def usual(self, request: Request) -> Tokens:
        """One question at a time, from the file on, sharing nothing."""
        media = [self.model.read(medium) for medium in request.media]
        real, directions = self._process(media, request.prompt), None
        task = {"decoder_input_ids": self._whisper_task(real)} if self.is_whisper else {}
        if _has_contrast(request.plan):
            blank = self._process(_blanks(media), request.prompt)
            directions = self._last_states(real | task) - self._last_states(blank | task)
        with ExitStack() as hooks:
            if request.output_hidden_states:  # calibration keeps every generated token's state
                hooks.enter_context(self._recording([]))
            return self._generate(real | task, request, directions)[0]

    def one_by_one(self, requests: Sequence[Request]) -> list[Tokens]:
        return list(map(self.usual, requests))

    @torch.inference_mode()
    def tuned(self, requests: Sequence[Request], batch_size: int) -> list[Tokens]:
        """Left-padded batches of distinct questions, with each medium encoded once."""
        model = self.model
        encode = cache(lambda features: model.encode(features).embeddings)
        blanks: dict[str, Features] = {}

        @cache
        def features(media: Media, blank: bool) -> Features:
            decoded = [model.read(medium) for medium in media]
            found = model.preprocess(_blanks(decoded) if blank else decoded)
            return blanks.setdefault(found.digest, found) if blank else found

        @contextmanager
        def inputs(batch: list[Question], blank: bool) -> Iterator[dict[str, Tensor]]:
            heads = [features(media, blank) for media, _ in batch]
            rows = [
                np.concatenate([head.ids, model.prompt_ids(prompt, head.closing)]).tolist()
                for head, (_, prompt) in zip(heads, batch, strict=True)
            ]
            padded = model.tokenizer.pad(
                {"input_ids": rows}, padding_side="left", return_tensors="pt"
            )
            encoded = [encode(head) for head in heads]

            def splice(decoder: Any, args: Any, kwargs: dict[str, Any]) -> None:
                embeddings = kwargs["inputs_embeds"]
                for n in range(len(embeddings) if embeddings.shape[1] > 1 else 0):
                    start = embeddings.shape[1] - len(rows[n % len(rows)])
                    media = encoded[n % len(rows)]
                    embeddings[n, start : start + len(media)] = media

            with model.decoder.register_forward_pre_hook(splice, with_kwargs=True):
                yield dict(padded.to(self.net.device))

        answers: dict[Request, Tokens] = {}
        for plan, distinct in grouped(
            dict.fromkeys(requests), lambda request: request.plan
        ).items():
            for batch in chunked(distinct, batch_size):
                questions, directions = [(request.media, request.prompt) for request in batch], None
                if _has_contrast(plan):
                    with inputs(questions, blank=False) as real:
                        directions = self._last_states(real)
                    with inputs(questions, blank=True) as blank:
                        directions = directions - self._last_states(blank)
                with inputs(questions, blank=False) as real:
                    found = self._generate(real, batch[0], directions)
                answers.update(zip(batch, found, strict=True))
        return [answers[request] for request in requests]

    def _process(self, media: list[Decoded], prompt: str) -> dict[str, Tensor]:
        if self.is_whisper:
            inputs = self.model.processor(audio=media, sampling_rate=16000, return_tensors="pt")
        else:
            inputs = self.model.process(media, prompt, return_tensors="pt")
        return dict(inputs.to(self.net.device, self.model.dtype))

    def _last_states(self, inputs: dict[str, Tensor]) -> Tensor:
        """[batch, layers, width]. It skips the output head, which these states do not need."""
        if not self.is_whisper:
            positions = (inputs["attention_mask"].cumsum(1) - 1).clamp_min(0)
            inputs = inputs | {"position_ids": positions}
        states: list[Tensor] = []
        with self._recording(states):
            self.net.model(**inputs, use_cache=False)
        return torch.stack(states, dim=1)

    def _whisper_task(self, inputs: dict[str, Tensor]) -> Tensor:
        """[1, tokens], with the language that the unsteered model hears, unless it is named."""
        ids = torch.tensor(self.model.prompt_ids("")[None], device=self.net.device)
        if self.model.prompt_follows_media:
            ids[0, 1] = self.net.detect_language(inputs["input_features"]).item()
        return ids

    def _generate(
        self, inputs: dict[str, Tensor], request: Request, directions: Tensor | None
    ) -> list[Tokens]:
        plan, device = request.plan, self.net.device
        size, copies = len(next(iter(inputs.values()))), len(plan.branches)
        steerings = [next(iter(branch.steering), None) for branch in plan.branches]
        shifts = torch.zeros(copies, size, self.model.depth, self.model.width, device=device)
        for shift, steering in zip(shifts, steerings, strict=True):
            if steering:
                direction: Any = getattr(steering.direction, "direction", directions)
                shift += torch.tensor(steering.strengths, device=device)[:, None] * direction.to(
                    device
                )
        shifts, active = shifts.flatten(0, 1), next(filter(None, steerings), None)
        weights = torch.tensor(plan.weights, device=device)[:, None, None]

        def edit(layer: int, hidden: Tensor) -> None:
            assert active is not None
            hidden = hidden if active.positions == "all" else hidden[:, -1:]
            moved = hidden.float() + shifts[:, layer, None]
            if isinstance(active.edit, AddAndRescale):
                norms = hidden.float().norm(dim=-1, keepdim=True)
                moved = torch.nn.functional.normalize(moved, dim=-1) * norms
            hidden.copy_(moved)

        def contrast(ids: Tensor, scores: Tensor) -> Tensor:
            return (weights * scores.view(copies, size, -1)).sum(0).repeat(copies, 1)

        options: dict[str, Any] = {
            "max_new_tokens": request.decoding.max_new_tokens,
            "do_sample": False,
        }
        if self.is_whisper:
            language = int(inputs.pop("decoder_input_ids")[0, 1])
            names = {token: name for name, token in self.net.generation_config.lang_to_id.items()}
            options |= {"language": names[language], "task": "transcribe"}
        else:
            options["eos_token_id"] = sorted(self.model.stop_ids)
        if copies > 1:
            inputs = {name: torch.cat([tensor] * copies) for name, tensor in inputs.items()}
            options["logits_processor"] = [contrast]
        with self._hooked(edit) if active else ExitStack():
            output = self.net.generate(**inputs, **options)[:size]
        new = output if self.is_whisper else output[:, inputs["input_ids"].shape[1] :]
        return [self._until_stop(tokens) for tokens in new.tolist()]

    def _until_stop(self, tokens: list[int]) -> Tokens:
        stops = (n for n, token in enumerate(tokens) if token in self.model.stop_ids)
        return tuple(tokens[: next(stops, len(tokens))])

    def _recording(self, states: list[Tensor]) -> Any:
        return self._hooked(lambda layer, hidden: states.append(hidden[:, -1].float().clone()))

    @contextmanager
    def _hooked(self, hook: Callable[[int, Tensor], None]) -> Iterator[None]:
        def call(layer: int, block: Any, args: Any, output: Tensor) -> None:
            hook(layer, output[0] if output.ndim == 4 else output)  # Gemma's active stream

        with ExitStack() as hooks:
            for layer, block in enumerate(self.model.blocks):
                hooks.enter_context(block.register_forward_hook(partial(call, layer)))
            yield


def _has_contrast(plan: Plan) -> bool:
    return any(isinstance(steering.direction, Contrast) for steering in plan.steering)


def _blanks(media: list[Decoded]) -> list[Decoded]:
    return [
        medium * 0 if isinstance(medium, np.ndarray) else Image.new("RGB", medium.size)
        for medium in media
    ]
