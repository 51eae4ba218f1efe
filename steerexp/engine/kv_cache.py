"""Storage for the keys and values of all sequences in flight, and its capacity."""

from abc import ABC, abstractmethod
from collections import Counter
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from steerexp.engine.sequence import BLOCK_SIZE
from steerexp.models.base import Model

GPU_MEMORY_FRACTION = 0.85  # of the memory that the weights leave; the rest is for activations
CPU_CACHE_BYTES = 2 * 2**30  # with less, decode batches of long outputs underuse the cores


class HeadShape(NamedTuple):
    num_heads: int
    num_kv_heads: int
    head_dim: int


class KVCache(ABC):
    """For each layer, a key and a value tensor whose first dimension is the block id.

    A layer is allocated on its first write, on the device of its keys. Memory is not cleared, so
    a slot that was never written may hold any value, NaN included.
    """

    key_dtype: ClassVar[torch.dtype | None] = None  # None for the model's dtype

    def __init__(self) -> None:
        self.layers: dict[int, tuple[Tensor, Tensor]] = {}
        self.num_blocks = 0

    @classmethod
    def get_block_bytes(cls, model: Model) -> int:
        """Return the size of one block, summed over all layers that store keys and values."""
        _, num_kv_heads, head_dim = get_head_shape(model)
        num_layers = len({model.cache_layer(layer) for layer in range(model.depth)})
        item_bytes = (cls.key_dtype or model.dtype).itemsize + model.dtype.itemsize
        return BLOCK_SIZE * num_layers * num_kv_heads * head_dim * item_bytes

    def resize(self, num_blocks: int) -> None:
        """Grow to `num_blocks`, keeping the contents."""

        def grow_tensor(blocks: Tensor) -> Tensor:
            grown = blocks.new_empty(num_blocks, *blocks.shape[1:])
            grown[: len(blocks)] = blocks
            return grown

        for layer, (keys, values) in self.layers.items():
            self.layers[layer] = grow_tensor(keys), grow_tensor(values)
        self.num_blocks = num_blocks

    def write(self, layer: int, slots: Tensor, keys: Tensor, values: Tensor) -> None:
        """Store `keys` and `values` [num_kv_heads, num_tokens, head_dim] in `slots` of `layer`."""
        if layer not in self.layers:
            num_kv_heads, _, head_dim = values.shape
            value_blocks = values.new_empty(self.num_blocks, num_kv_heads, BLOCK_SIZE, head_dim)
            self.layers[layer] = self._allocate_keys(value_blocks), value_blocks
        self._scatter(*self.layers[layer], slots, keys, values)

    def _allocate_keys(self, value_blocks: Tensor) -> Tensor:
        """`value_blocks` is [num_blocks, num_kv_heads, BLOCK_SIZE, head_dim]."""
        return torch.empty_like(value_blocks)

    @abstractmethod
    def _scatter(
        self, key_blocks: Tensor, value_blocks: Tensor, slots: Tensor, keys: Tensor, values: Tensor
    ) -> None: ...


def get_head_shape(model: Model) -> HeadShape:
    config = model.text_config
    num_heads = config.num_attention_heads
    num_kv_heads = getattr(config, "num_key_value_heads", None) or num_heads
    head_dim = getattr(config, "head_dim", None) or model.width // num_heads
    return HeadShape(num_heads, num_kv_heads, head_dim)


def get_layer_devices(model: Model) -> list[torch.device]:
    """Return the device that each decoder layer runs on. Offloaded layers run on `model.device`."""
    weights = (next(block.parameters()) for block in model.blocks)
    return [weight.device if weight.is_cuda else model.device for weight in weights]


def get_default_cache_bytes(model: Model) -> float:
    """Return the KV cache capacity over all devices. The GPU that fills first sets the limit."""
    if model.device_type != "cuda":
        return CPU_CACHE_BYTES
    layer_counts = Counter(get_layer_devices(model))
    bytes_per_layer = min(_get_free_bytes(gpu) / count for gpu, count in layer_counts.items())
    return GPU_MEMORY_FRACTION * bytes_per_layer * model.depth


def _get_free_bytes(gpu: torch.device) -> int:
    """Include the unused memory of PyTorch's caching allocator, such as an earlier KV cache."""
    cached = torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)
    return torch.cuda.mem_get_info(gpu)[0] + cached
