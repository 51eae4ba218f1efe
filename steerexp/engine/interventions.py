"""Applies each token's edits in a forward pass, with one call for all tokens that share an edit."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from steerexp.core.errors import SteerexpError
from steerexp.engine.model_inputs import Uploader, upload
from steerexp.models.base import Model
from steerexp.steering.edits import Add, AddAndRescale, apply_edit
from steerexp.steering.plans import Steering
from steerexp.steering.sites import AttentionScores, Site

_SPARSE_RATIO = 4  # an edit on at most 1 / this of the tokens is computed for those alone
_MIN_CAPACITY = 4  # rows of an `_EditParameters`; 4 keeps each layer's strengths 16-byte aligned


@dataclass(eq=False)
class Direction:
    """A steering direction, hashed by identity."""

    values: Tensor | None = None  # [num_layers, size]; None until its contrast is resolved


@dataclass(eq=False)
class Intervention:
    """The ordered edits that a token receives. Id 0 has none."""

    id: int
    edits: Sequence[tuple[Steering, Direction]]


class InterventionRegistry:
    """Interns directions and interventions for as long as a sequence group refers to them."""

    def __init__(self) -> None:
        self._directions = WeakValueDictionary[Hashable, Direction]()
        self._by_key = WeakValueDictionary[Hashable, Intervention]()
        self._by_id = WeakValueDictionary[int, Intervention]()
        self._ids = count()
        self._unsteered = self.intern_intervention(())

    def __getitem__(self, intervention_id: int) -> Intervention:
        return self._by_id[intervention_id]

    def intern_direction(self, key: Hashable) -> Direction:
        return self._directions.setdefault(key, Direction())

    def intern_intervention(self, edits: Sequence[tuple[Steering, Direction]]) -> Intervention:
        """`Steering.positions` is not part of the key: it only selects the tokens that get this."""
        key = tuple((s.site.key, s.edit.key, s.strengths, direction) for s, direction in edits)
        if (intervention := self._by_key.get(key)) is None:
            intervention = self._by_key[key] = Intervention(next(self._ids), edits)
            self._by_id[intervention.id] = intervention
        return intervention


class EditKey(NamedTuple):
    """Identifies the edits that one call can apply. Keys sort in the order of application."""

    order: int  # the edit's index in its branch
    site_key: str
    edit_key: str
    direction_size: int


class _EditParameters:
    """The directions and strengths of one `EditKey` on the device, a row for each intervention.

    Row 0 has strength 0, for tokens without the edit. Rows are overwritten in place, so the
    tensors' addresses change only when `capacity` does.
    """

    def __init__(self, steering: Steering, direction: Tensor, is_fused: bool) -> None:
        self.site, self.edit, self.is_fused = steering.site, steering.edit, is_fused
        num_layers, size = direction.shape
        self.directions = direction.new_zeros(num_layers, _MIN_CAPACITY, size, dtype=torch.float32)
        self.strengths = self.directions.new_zeros(num_layers, _MIN_CAPACITY)
        self._ids = np.zeros(_MIN_CAPACITY, np.int64)  # of the interventions; 0 in a free row
        self._strengths = np.zeros((num_layers, _MIN_CAPACITY), np.float32)

    @property
    def capacity(self) -> int:
        return len(self._ids)

    def replace_rows(
        self, kept_ids: list[int], new: Sequence[tuple[int, Steering, Tensor]]
    ) -> None:
        """Free the rows of all but `kept_ids`, and load `new`: (id, steering, direction)."""
        self._ids[~np.isin(self._ids, kept_ids)] = 0
        if new:
            while np.count_nonzero(self._ids) + len(new) >= self.capacity:
                self._ids = np.pad(self._ids, (0, self.capacity))
            if growth := self.capacity - self._strengths.shape[1]:
                self._strengths = np.pad(self._strengths, ((0, 0), (0, growth)))
                self.strengths = self.strengths.new_empty(self._strengths.shape)
                self.directions = torch.nn.functional.pad(self.directions, (0, 0, 0, growth))
            ids, steerings, directions = zip(*new, strict=True)
            rows, device = np.flatnonzero(self._ids == 0)[1 : 1 + len(new)], self.strengths.device
            self._ids[rows] = ids
            self._strengths.T[rows] = [steering.strengths for steering in steerings]
            self.strengths.copy_(upload(self._strengths, device))
            self.directions.index_copy_(1, upload(rows, device), torch.stack(directions, 1).float())

    def find_layers(self, rows: np.ndarray) -> frozenset[int]:
        """Return the layers in which any of `rows` has a nonzero strength."""
        return frozenset(np.flatnonzero(self._strengths[:, rows].any(1)).tolist())

    def find_rows(self, ids: np.ndarray) -> np.ndarray:
        """Return the row of each of `ids`, or 0 where that intervention lacks this edit."""
        order = self._ids.argsort(stable=True)
        rows = order.take(self._ids.searchsorted(ids, sorter=order), mode="clip")
        return np.where(self._ids[rows] == ids, rows, 0)


class EditCall:
    """One edit at one site, for the tokens of one forward pass.

    Args:
        parameters: The loaded directions and strengths.
        rows: [num_tokens] each token's row in `parameters`.
        layers: The layers in which some token is edited.
        subset: The indices of the tokens to edit, or None to compute the edit for all.
    """

    def __init__(
        self,
        parameters: _EditParameters,
        rows: Tensor,
        layers: frozenset[int],
        subset: Tensor | None,
    ) -> None:
        self.site, self.edit, self.layers = parameters.site, parameters.edit, layers
        self._directions, self._strengths = parameters.directions, parameters.strengths
        self._is_fused, self._rows, self._subset = parameters.is_fused, rows, subset

    @property
    def signature(self) -> Hashable:
        """What a captured graph depends on, besides the number of tokens."""
        return self.layers, self._subset is None, self._strengths.shape

    def apply(self, layer: int, state: Tensor, tokens: Tensor | None = None) -> Tensor:
        """Return the edited `state`, which has a row for each token or for each of `tokens`."""
        directions, strengths, rows = self._directions[layer], self._strengths[layer], self._rows
        device = state.device
        if self._is_fused and state.shape == (len(rows), directions.shape[1]):
            from steerexp.models.kernels import add_direction  # imports Triton

            parameters = directions.to(device), strengths.to(device), rows.to(device)
            return add_direction(state, *parameters, rescale=type(self.edit) is AddAndRescale)
        subset = self._subset if tokens is None else None
        if (selected := subset if tokens is None else tokens.to(rows.device)) is not None:
            rows = rows[selected]
        before = state if subset is None else state.index_select(0, subset.to(device))
        direction, strength = (p.index_select(0, rows).to(device) for p in (directions, strengths))
        after = apply_edit(self.edit, before, direction, strength)
        after = torch.where(strength.view(-1, *[1] * (state.ndim - 1)) != 0, after, before)
        return after if subset is None else state.index_copy(0, subset.to(device), after)


class InterventionBatch:
    """Keeps the parameters of the interventions in use on the device, from pass to pass.

    Args:
        registry: Resolves intervention ids.
        fuse_edits: Whether `Add` and `AddAndRescale` run as one Triton kernel.
        static_shapes: Whether tensor shapes may depend on the number of tokens alone.
    """

    def __init__(
        self, registry: InterventionRegistry, fuse_edits: bool, static_shapes: bool = False
    ) -> None:
        self._registry, self._fuse_edits, self._static_shapes = registry, fuse_edits, static_shapes
        self._loaded_ids = set[int]()
        self._parameters: dict[EditKey, _EditParameters] = {}

    def prepare_calls(
        self, ids: np.ndarray, upload: Uploader
    ) -> tuple[dict[EditKey, EditCall], np.ndarray | None]:
        """Prepare the edits of a pass whose tokens have the intervention `ids` [num_tokens].

        Returns:
            The calls in their order of application, and the indices of the tokens whose attention
            scores may be edited, or None if no call edits scores.
        """
        if not self._loaded_ids.issuperset(id_list := ids.tolist()):
            self._load(set(id_list))
        calls, score_masks = {}, []
        for key, parameters in sorted(self._parameters.items()):
            rows = parameters.find_rows(ids)
            if not (layers := parameters.find_layers(rows)):
                continue
            subset = None if parameters.is_fused else self._select_subset(rows > 0)
            subset_tensor = None if subset is None else upload((key, "subset"), subset)
            calls[key] = EditCall(parameters, upload((key, "rows"), rows), layers, subset_tensor)
            if isinstance(parameters.site, AttentionScores):
                score_masks.append((rows > 0) | self._static_shapes)
        return calls, np.flatnonzero(np.any(score_masks, axis=0)) if score_masks else None

    def _load(self, ids: set[int]) -> None:
        """Replace the loaded interventions by `ids`, of which some may be loaded already."""
        new: dict[EditKey, list[tuple[int, Steering, Tensor]]] = {k: [] for k in self._parameters}
        for new_id in sorted(ids - self._loaded_ids):
            for order, (steering, direction) in enumerate(self._registry[new_id].edits):
                assert direction.values is not None
                values = direction.values
                key = EditKey(order, steering.site.key, steering.edit.key, values.shape[1])
                if key not in new:
                    is_fused = self._fuse_edits and type(steering.edit) in (Add, AddAndRescale)
                    self._parameters[key] = _EditParameters(steering, values, is_fused)
                new.setdefault(key, []).append((new_id, steering, values))
        for key, rows in new.items():
            self._parameters[key].replace_rows(list(ids), rows)
        self._loaded_ids = ids

    def _select_subset(self, has_edit: np.ndarray) -> np.ndarray | None:
        tokens, size = np.flatnonzero(has_edit), len(has_edit) // _SPARSE_RATIO
        if len(tokens) > size or size < 2:
            return None
        return np.pad(tokens, (0, size - len(tokens)), "edge") if self._static_shapes else tokens


@dataclass
class LayerHookInput:
    """What the hooks of one layer do in a forward pass."""

    calls: dict[EditKey, EditCall]
    output_tokens: Tensor | None  # the indices of the tokens whose states are read; None for all


class InterventionHooks:
    """Hooks that edit and read a decoder's states. They do nothing outside a forward pass."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._handles = ExitStack()
        self._edit_sites: dict[tuple[EditKey, int], Site] = {}  # by key and layer
        self._read_sites: dict[str, Site] = {}
        self._inputs: Sequence[LayerHookInput] = ()
        self._called_keys: set[EditKey] = set()
        # By site key, for each layer: [num_output_tokens, size]
        self.activations: dict[str, list[Tensor]] = {}

    def begin_pass(self, inputs: Sequence[LayerHookInput], read_sites: Mapping[str, Site]) -> None:
        """Register any missing hooks, given each layer's input and the sites to read by key."""
        edit_sites = {
            (key, layer): call.site
            for layer, layer_input in enumerate(inputs)
            for key, call in layer_input.calls.items()
            if layer in call.layers
        }
        if edit_sites.keys() - self._edit_sites or read_sites.keys() - self._read_sites:
            self._register(self._edit_sites | edit_sites, {**self._read_sites, **read_sites})
        self._inputs, self.activations = inputs, {key: [] for key in read_sites}

    def check_hooks_ran(self) -> None:
        """Raise a SteerexpError if a site of this pass has never edited, or missed a reading."""
        calls = self._inputs[0].calls
        idle_sites = [call.site for key, call in calls.items() if key not in self._called_keys]
        for site_key, activations in self.activations.items():
            if len(activations) != self._model.depth:
                idle_sites.append(self._read_sites[site_key])
        if idle_sites:
            raise SteerexpError(
                f"the hooks of the site {type(idle_sites[0]).__name__} did not run: a site must "
                "call `change` once in the forward pass of each decoder block that it hooks"
            )

    def end_pass(self) -> None:
        self._inputs, self.activations = (), {}

    def remove(self) -> None:
        self._handles.close()
        self._edit_sites, self._read_sites = {}, {}

    def _register(
        self, edit_sites: dict[tuple[EditKey, int], Site], read_sites: dict[str, Site]
    ) -> None:
        """Hooks run in their order of registration, so all are registered again."""
        self.remove()
        model, keep = self._model, self._handles.enter_context
        for key, layer in sorted(edit_sites):
            keep(edit_sites[key, layer].hook(model, layer, partial(self._edit_state, key, layer)))
        for site_key, site in read_sites.items():
            for layer in range(model.depth):
                keep(site.hook(model, layer, partial(self._read_state, site_key, layer)))
        self._edit_sites, self._read_sites = edit_sites, read_sites

    def _edit_state(
        self, key: EditKey, layer: int, state: Tensor, tokens: Tensor | None = None
    ) -> Tensor:
        call = self._inputs[layer].calls.get(key) if self._inputs else None
        if not (call and layer in call.layers):
            return state
        if not torch.compiler.is_compiling():  # prefill has recorded the key already
            self._called_keys.add(key)
        return call.apply(layer, state, tokens)

    def _read_state(self, site_key: str, layer: int, state: Tensor) -> Tensor:
        if site_key in self.activations:
            tokens = self._inputs[layer].output_tokens
            selected = state.clone() if tokens is None else state[tokens.to(state.device)]
            self.activations[site_key].append(selected.flatten(1).to(self._model.device))
        return state
