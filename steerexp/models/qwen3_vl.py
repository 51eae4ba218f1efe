"""Qwen3-VL, whose vision tower also adds to the outputs of the decoder's first blocks."""

from typing import Any

import torch
import transformers
from torch import Tensor

from steerexp.core.stored_names import register_stored_name
from steerexp.models.base import Encoded
from steerexp.models.qwen2_5_vl import Qwen25VL


class Qwen3StillProcessor(transformers.Qwen3VLProcessor):
    """Leaves out the video processor, which needs torchvision."""

    def __init__(
        self, image_processor: Any, tokenizer: Any, chat_template: str | None = None
    ) -> None:
        super().__init__(image_processor, tokenizer, chat_template=chat_template)


@register_stored_name("steerexp.models.qwen3_vl:Qwen3VL")
class Qwen3VL(Qwen25VL):
    model_types = ("qwen3_vl",)
    processor_class = Qwen3StillProcessor

    def encoded_row(self, arguments: dict[str, Any], row: int, length: int) -> Encoded:
        encoded = super().encoded_row(arguments, row, length)
        is_image = arguments["visual_pos_masks"]  # [batch, tokens]
        added = torch.stack(arguments["deepstack_visual_embeds"])  # [blocks, image tokens, width]
        first, count = int(is_image[:row].sum()), int(is_image[row].sum())
        encoded.deepstack = added.new_zeros(len(added), length, self.width)
        encoded.deepstack[:, is_image[row, :length]] = added[:, first : first + count]
        return encoded

    def deepstack_inputs(self, deepstack: Tensor) -> dict[str, Any]:
        every_token = deepstack.new_ones(1, deepstack.shape[1], dtype=torch.bool)  # text adds 0
        return {"visual_pos_masks": every_token, "deepstack_visual_embeds": list(deepstack)}
