"""The blocks of a plain transformers model, as sites see them."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn


def residual_stream(block_output: Any, config: Any) -> Tensor:
    """The part of a block's output that is read and steered, as a view: [batch, tokens, width]."""
    output = block_output[0] if isinstance(block_output, tuple) else block_output
    # Gemma 3n stacks its AltUp streams in front.
    return output[config.altup_active_idx] if output.ndim == 4 else output


class PlainDecoder:
    """Stands where an adapter would, for a model that the user loaded."""

    def __init__(self, net: Any) -> None:
        self.root_module = net
        self.module = net.get_decoder()
        self.blocks: Sequence[nn.Module] = self.module.layers

    def residual(self, block_output: Any) -> Tensor:
        return residual_stream(block_output, self.module.config)
