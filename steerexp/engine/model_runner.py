"""Runs the decoder on scheduled tokens, with their interventions, over the KV cache."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from steerexp.engine.attention.backend import AttentionBackend, AttentionMetadata, BatchAttention
from steerexp.engine.cuda_graphs import CudaGraphRunner, get_padded_batch_size, supports_cuda_graphs
from steerexp.engine.interventions import (
    InterventionBatch,
    InterventionHooks,
    InterventionRegistry,
    LayerHookInput,
)
from steerexp.engine.jobs import EngineConfig
from steerexp.engine.model_inputs import (
    StaticBuffers,
    Uploader,
    build_decoder_inputs,
    build_prefill_inputs,
    upload,
)
from steerexp.engine.sequence import (
    BLOCK_SIZE,
    PADDING_ROW,
    Sequence,
    SequenceTable,
    Span,
    next_power_of_two,
)
from steerexp.models.attention import IMPLEMENTATION, media_token_ids
from steerexp.models.base import Model
from steerexp.steering.sites import Site

_COMPILED_BATCH_MULTIPLE = 4  # torch.compile would specialise on a batch of 1
_MIN_TABLE_LENGTH = 256  # positions; shorter slot tables would only add graphs


class StepOutput:
    """The hidden states at the last token of each span that was run in one step."""

    def __init__(self) -> None:
        # By site key, or None for the decoder's output: slots and states of each forward pass
        self._parts: dict[str | None, list[tuple[np.ndarray, Tensor]]] = defaultdict(list)

    def add_states(self, slots: np.ndarray, site_keys: Iterable[str], states: list[Tensor]) -> None:
        """`states` has the decoder's output and then one tensor for each site, maybe padded."""
        for key, tensor in zip([None, *site_keys], states, strict=True):
            self._parts[key].append((slots, tensor[: len(slots)]))

    def gather_states(self, slots: np.ndarray, site_key: str | None = None) -> Tensor:
        """Return [len(slots), num_layers, size] at a site, or else [len(slots), hidden_size]."""
        if len(parts := self._parts[site_key]) > 1:
            slot_parts, state_parts = zip(*parts, strict=True)
            parts[:] = [(np.concatenate(slot_parts), torch.cat(state_parts))]
        ((all_slots, states),) = parts
        order = all_slots.argsort()
        indices = order[all_slots.searchsorted(slots, sorter=order)]
        return states.index_select(0, upload(indices, states.device))


class ModelRunner:
    """Owns the KV cache and the hooks, and executes prefill and decode passes."""

    def __init__(
        self,
        model: Model,
        backend: AttentionBackend,
        table: SequenceTable,
        registry: InterventionRegistry,
        config: EngineConfig,
    ) -> None:
        self.model, self.backend, self.kv_cache = model, backend, backend.kv_cache
        self.table, self._registry, self._compiles = table, registry, config.compile
        self._hooks, self._is_attention_set = InterventionHooks(model), False
        self._decode = _compile_decode() if config.compile else _decode
        self._uses_graphs = (
            config.cuda_graphs and backend.uses_triton and supports_cuda_graphs(model)
        )
        self._graphs: CudaGraphRunner | None = None
        # Not a bound method: a reference cycle would keep the KV cache after the last request.
        self._upload: Uploader = lambda name, array: upload(array, model.device)
        self._buffers = StaticBuffers(model.device) if self._uses_graphs else self._upload
        # torch.compile fuses pointwise operations itself.
        self._fuses = backend.uses_triton and not config.compile
        self._enable_fusion: Callable[[], Any] = ExitStack
        if self._fuses:
            from steerexp.models.fusion import FusedForwards  # imports Triton

            self._enable_fusion = FusedForwards(model.decoder).enable
        static_shapes = self._uses_graphs or config.compile
        self._decode_interventions = InterventionBatch(registry, self._fuses, static_shapes)

    def resize_cache(self, num_blocks: int) -> None:
        self._graphs = CudaGraphRunner(self.model.device) if self._uses_graphs else None
        self.kv_cache.resize(num_blocks)

    def release_model(self, is_final: bool) -> None:
        """Let the caller use the model. A compiled step keeps its idle hooks until `is_final`."""
        self._is_attention_set = False
        if is_final or not self._compiles:
            self._hooks.remove()

    def write_cross_attention(self, sequences: Iterable[Sequence]) -> None:
        """Store the keys and values of the encoder frames that `sequences` attend to."""
        model = self.model
        for sequence in sequences if model.encoder_frames else ():
            slots = self.table.encoder_slots[sequence.row]
            self._ensure_capacity(slots)
            layers = zip(
                self.backend.layer_devices, sequence.media.pop_cross_attention(), strict=True
            )
            for layer, (device, keys_and_values) in enumerate(layers):
                self.kv_cache.write(layer, upload(slots, device), *keys_and_values.to(device))

    def run_prefill(
        self, spans: list[Span], read_sites: Mapping[str, Site], output: StepOutput
    ) -> None:
        """Compute `spans`, whose parents are cached or among them, and add to `output`."""
        model = self.model
        metadata, attention, hook_input = self._prepare_prefill(spans)
        self._ensure_capacity(metadata.slots)
        hook_inputs = [hook_input] * model.depth
        inputs = build_prefill_inputs(model, spans, metadata.positions)

        def narrow_inputs(attention: BatchAttention, block: Any, args: Any, kwargs: Any) -> Any:
            assert hook_input.output_tokens is not None
            narrowed = model.narrow(args, hook_input.output_tokens)
            return narrowed, kwargs | {"batch_attention": attention}

        def forward() -> Tensor:
            hidden = model.decoder(**inputs, batch_attention=attention).last_hidden_state[0]
            assert hook_inputs[-1].output_tokens is not None
            return hidden[hook_inputs[-1].output_tokens.to(hidden.device)]

        with ExitStack() as handles:
            # After the last layer that writes the KV cache, only each span's last token matters.
            num_writers = 1 + max(self.backend.cache_layers)
            if num_writers < model.depth and len(spans) < len(metadata.positions):
                last_tokens = [span._replace(start=span.stop - 1) for span in spans]
                _, last_attention, last_input = self._prepare_prefill(last_tokens)
                hook_inputs[num_writers:] = [last_input] * (model.depth - num_writers)
                hook = partial(narrow_inputs, last_attention)
                for block in model.blocks[num_writers:]:
                    handles.enter_context(block.register_forward_pre_hook(hook, with_kwargs=True))
            states = self._execute(forward, hook_inputs, read_sites)
        output.add_states(metadata.slots[metadata.token_offsets[1:] - 1], read_sites, states)

    def run_decode(
        self, rows: np.ndarray, read_sites: Mapping[str, Site], output: StepOutput
    ) -> None:
        """Compute the last token of each of the table's `rows`, and add to `output`."""
        model, table, slots = self.model, self.table, self.table.get_last_slots(rows)
        self._ensure_capacity(slots)
        if self._uses_graphs or self._compiles:
            size = get_padded_batch_size(len(rows)) if self._uses_graphs else len(rows)
            size += -size % _COMPILED_BATCH_MULTIPLE if self._compiles else 0
            rows = np.append(rows, np.full(size - len(rows), PADDING_ROW))
        stops, buffers = table.lengths[rows], self._buffers
        calls, score_edit_tokens = self._decode_interventions.prepare_calls(
            table.intervention_ids[rows], buffers
        )
        metadata = self._build_metadata(rows, stops - 1, stops, score_edit_tokens)
        attention = self.backend.prepare_decode(metadata, buffers)
        token_ids = buffers("token_ids", table.token_ids[rows, stops - 1][None].astype(np.int64))
        positions = np.tile(stops - 1 + table.position_offsets[rows], (model.position_axes, 1))
        forward = partial(
            self._decode, model, token_ids, buffers("positions", positions), attention
        )
        hook_inputs = [LayerHookInput(calls, output_tokens=None)] * model.depth
        step = partial(self._execute, forward, hook_inputs, read_sites)
        if self._graphs is None:
            states = step()
        else:
            shapes = metadata.slot_table.shape, *(call.signature for call in calls.values())
            edits = (component for call in calls.values() for component in (call.site, call.edit))
            components = *read_sites.values(), *edits
            states = self._graphs.run_step(step, (*calls, *read_sites), shapes, components)
        output.add_states(slots, read_sites, states)

    def _prepare_prefill(
        self, spans: list[Span]
    ) -> tuple[AttentionMetadata, BatchAttention, LayerHookInput]:
        rows, starts, stops, ids = np.array(
            [(span.sequence.row, span.start, span.stop, span.intervention_id) for span in spans]
        ).T
        calls, score_edit_tokens = InterventionBatch(self._registry, self._fuses).prepare_calls(
            ids.repeat(stops - starts), self._upload
        )
        metadata = self._build_metadata(rows, starts, stops, score_edit_tokens)
        if self.model.media_attend_ahead:
            metadata.bidirectional_ends = np.concatenate(
                [s.media.get_last_visible(np.arange(start, stop)) for s, start, stop in spans]
            )
        hook_input = LayerHookInput(calls, self._upload("output", metadata.token_offsets[1:] - 1))
        return metadata, self.backend.prepare_prefill(metadata, self._upload), hook_input

    def _build_metadata(
        self,
        rows: np.ndarray,
        starts: np.ndarray,
        stops: np.ndarray,
        score_edit_tokens: np.ndarray | None,
    ) -> AttentionMetadata:
        table, is_media = self.table, None
        length = max(next_power_of_two(stops.max()), _MIN_TABLE_LENGTH)
        if score_edit_tokens is not None and not self.model.encoder_frames:
            is_media = np.isin(table.token_ids[rows, :length], media_token_ids(self.model.config))
            is_media &= np.arange(is_media.shape[1]) < table.prefix_lengths[rows, None]
        slot_tables = table.slots[rows, :length], table.encoder_slots[rows]
        return AttentionMetadata(*slot_tables, starts, stops, None, score_edit_tokens, is_media)

    def _execute(
        self,
        forward: Callable[[], Tensor],
        hook_inputs: list[LayerHookInput],
        read_sites: Mapping[str, Site],
    ) -> list[Tensor]:
        """Return the result of `forward`, and then the stacked activations at each site."""
        if not self._is_attention_set:
            self.model.decoder.set_attn_implementation(IMPLEMENTATION)
            self._is_attention_set = True
        self._hooks.begin_pass(hook_inputs, read_sites)
        try:
            with self._enable_fusion():
                hidden = forward()
            self._hooks.check_hooks_ran()
            return [hidden, *(torch.stack(self._hooks.activations[k], dim=1) for k in read_sites)]
        finally:
            self._hooks.end_pass()

    def _ensure_capacity(self, slots: np.ndarray) -> None:
        """Only a request that is too large for the budget exceeds the reserved cache."""
        if (required := int(slots.max()) // BLOCK_SIZE + 1) > self.kv_cache.num_blocks:
            self.resize_cache(required + required // 8)


def _decode(
    model: Model, token_ids: Tensor, positions: Tensor, attention: BatchAttention
) -> Tensor:
    """The decode step. It has tensor operations only, so it compiles to one graph."""
    inputs = build_decoder_inputs(model, token_ids, model.embed(token_ids), positions)
    return model.decoder(**inputs, batch_attention=attention).last_hidden_state[0]


def _compile_decode() -> Callable[[Model, Tensor, Tensor, BatchAttention], Tensor]:
    """By default, Dynamo reuses a graph after hooks are added, and fails on a ninth recompile."""
    config = torch._dynamo.config.patch(skip_nnmodule_hook_guards=False, recompile_limit=256)
    return config(torch.compile(_decode, fullgraph=True))
