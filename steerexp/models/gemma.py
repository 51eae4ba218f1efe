"""Gemma 3n: AltUp streams, per-layer inputs, and layers that share keys and values."""

from functools import cached_property
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.utils import is_timm_available

from steerexp.core.errors import SteerexpError
from steerexp.core.stored_names import register_stored_name
from steerexp.models.chat import ChatModel


class NoVisionConfig(transformers.Gemma3nVisionConfig):
    model_type = "gemma3n_no_vision"


class NoVision(transformers.PreTrainedModel):
    """Stands in for the vision tower, which needs timm and torchvision and is no use for audio."""

    config_class = NoVisionConfig
    _supports_sdpa = True


transformers.AutoConfig.register(NoVisionConfig.model_type, NoVisionConfig, exist_ok=True)
transformers.AutoModel.register(NoVisionConfig, NoVision, exist_ok=True)


@register_stored_name("steerexp.models.gemma:Gemma3n")
class Gemma3n(ChatModel):
    model_types = ("gemma3n",)
    stop_tokens = ("<end_of_turn>",)

    def load_config(self) -> Any:
        config = super().load_config()
        if self.modality == "audio":
            kept = ("hidden_size", "vocab_size", "vocab_offset", "rms_norm_eps")
            sizes = {key: getattr(config.vision_config, key) for key in kept}
            config.vision_config = NoVisionConfig(**sizes)
        elif not is_timm_available():
            raise SteerexpError(
                f"model={self.spec.name} needs timm and torchvision for images: "
                'install the `vision` extra, in a checkout with pip install ".[vision]"'
            )
        return config

    def cache_layer(self, layer: int) -> int:
        return self._cache_layers[layer]

    @cached_property
    def _cache_layers(self) -> list[int]:
        """The last layers reuse the keys and values of the latest unshared one of their type."""
        types = self.text_config.layer_types
        num_unshared = self.depth - self.text_config.num_kv_shared_layers
        latest = {kind: layer for layer, kind in enumerate(types[:num_unshared])}
        return [*range(num_unshared), *(latest[kind] for kind in types[num_unshared:])]

    def narrow(self, block_arguments: tuple[Any, ...], kept: Tensor) -> tuple[Any, ...]:
        def keep(tensor: Tensor, axis: int = 1) -> Tensor:
            is_narrow = tensor.shape[axis] == len(kept)  # the output of a narrowed block
            return tensor if is_narrow else tensor.index_select(axis, kept.to(tensor.device))

        streams, (cos, sin), per_layer_input = block_arguments
        return keep(streams, axis=2), (keep(cos), keep(sin)), keep(per_layer_input)

    def embed(self, ids: Tensor) -> Tensor:
        """The end of the vocabulary has its embeddings in the vision and audio embedders."""
        embeddings = super().embed(ids)
        for embedder in (self.net.model.embed_vision, self.net.model.embed_audio):
            first = embedder.vocab_offset
            embedded = embedder(input_ids=ids.clamp(first, first + embedder.vocab_size - 1))
            is_its_token = (ids >= first)[..., None].to(embeddings.device)
            embeddings = torch.where(is_its_token, embedded.to(embeddings), embeddings)
        return embeddings

    def decoder_inputs(self, ids: Tensor, embeddings: Tensor, positions: Tensor) -> dict[str, Any]:
        inputs = super().decoder_inputs(ids, embeddings, positions)
        return inputs | {"per_layer_inputs": self.decoder.get_per_layer_inputs(ids)}
