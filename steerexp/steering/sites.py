"""Where in a decoder block a state is read or written."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from steerexp.core.errors import SteerexpError
from steerexp.core.pieces import Piece
from steerexp.core.stored_names import register_stored_name

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.utils.hooks import RemovableHandle

# From states to new states of the same shape, [tokens, ...]. A batch's rows lie end to end.
Change = Callable[["Tensor"], "Tensor"]


class Decoder(Protocol):
    """What a site needs of a model. Every adapter is one."""

    @property
    def blocks(self) -> Sequence[nn.Module]: ...

    def residual(self, block_output: Any) -> Tensor: ...


@register_stored_name("steerexp.steering.sites:Site")
class Site(Piece, ABC):
    name: ClassVar[str] = "custom"  # in a vector's metadata

    @abstractmethod
    def hook(self, decoder: Decoder, layer: int, change: Change) -> RemovableHandle:
        """Register a hook that passes this site's states in block `layer` through `change`."""


@register_stored_name("steerexp.steering.sites:BlockOutput")
@dataclass(frozen=True)
class BlockOutput(Site):
    """The residual stream after the block: [tokens, width]."""

    name = "block_output"

    def hook(self, decoder: Decoder, layer: int, change: Change) -> RemovableHandle:
        def after(block: nn.Module, args: Any, output: Any) -> None:
            stream = decoder.residual(output)
            # The backward pass needs the state as it was.
            state = (stream.clone() if stream.requires_grad else stream).flatten(0, -2)
            if (changed := change(state)) is not state:
                stream.copy_(changed.view_as(stream))

        return decoder.blocks[layer].register_forward_hook(after)


@register_stored_name("steerexp.steering.sites:MlpOutput")
@dataclass(frozen=True)
class MlpOutput(Site):
    """The MLP's output, as it joins the residual stream: [tokens, width].

    On Gemma, that is after `post_feedforward_layernorm`, whose gains would distort a direction.
    """

    name = "mlp_output"

    def hook(self, decoder: Decoder, layer: int, change: Change) -> RemovableHandle:
        def after(mlp: nn.Module, args: Any, output: Tensor) -> Tensor:
            return change(output.flatten(0, -2)).view_as(output)

        names = "post_feedforward_layernorm", "mlp", "fc2"
        return _part(decoder.blocks[layer], *names).register_forward_hook(after)


@register_stored_name("steerexp.steering.sites:AttentionHeads")
@dataclass(frozen=True)
class AttentionHeads(Site):
    """Self-attention's heads, before their output projection: [tokens, heads, head size]."""

    name = "attention_heads"

    def hook(self, decoder: Decoder, layer: int, change: Change) -> RemovableHandle:
        attention = _part(decoder.blocks[layer], "self_attn")

        def before(projection: nn.Module, args: tuple[Tensor]) -> Tensor:
            heads = args[0].flatten(0, -2).unflatten(1, (-1, attention.head_dim))
            return change(heads).reshape(args[0].shape)

        return _part(attention, "o_proj", "out_proj").register_forward_pre_hook(before)


@register_stored_name("steerexp.steering.sites:AttentionScores")
@dataclass(frozen=True)
class AttentionScores(Site):
    """The scaled scores before the softmax: [tokens, keys, heads].

    Changes are kept on the media's keys alone. The keys are in no order and include padding, so
    an edit must treat each on its own, and they cannot be read. On Whisper, this is the
    cross-attention.
    """

    name = "attention_scores"

    def hook(self, decoder: Decoder, layer: int, change: Change) -> RemovableHandle:
        def before(attention: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
            return args, kwargs | {"score_changes": [*kwargs.get("score_changes", ()), change]}

        attention = _part(decoder.blocks[layer], "encoder_attn", "self_attn")
        return attention.register_forward_pre_hook(before, with_kwargs=True)


BLOCK_OUTPUT = BlockOutput()
# A direction that was read at one of these means the same at the other.
RESIDUAL_SITES = {BlockOutput.name, MlpOutput.name}


def _part(module: nn.Module, *names: str) -> Any:
    """The first child that has one of the names by which model families know it."""
    for name in names:
        if hasattr(module, name):
            return getattr(module, name)
    raise SteerexpError(
        f"{type(module).__name__} has no {' or '.join(names)}: write a Site that finds this part"
    )
