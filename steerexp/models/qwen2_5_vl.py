"""Qwen2.5-VL, which takes each image at its own size."""

from typing import Any, ClassVar

import transformers

from steerexp.core.stored_names import register_stored_name
from steerexp.models.chat import ChatModel


class StillImageProcessor(transformers.Qwen2_5_VLProcessor):
    """Leaves out the video processor, which needs torchvision."""

    def __init__(
        self, image_processor: Any, tokenizer: Any, chat_template: str | None = None
    ) -> None:
        super().__init__(image_processor, tokenizer, chat_template=chat_template)


@register_stored_name("steerexp.models.qwen2_5_vl:Qwen25VL")
class Qwen25VL(ChatModel):
    model_types: ClassVar[tuple[str, ...]] = ("qwen2_5_vl",)
    stop_tokens = ("<|im_end|>", "<|endoftext|>")
    processor_class: Any = StillImageProcessor
    # The parts of the processor that receive `model.processor`
    processor_parts: ClassVar[dict[str, Any]] = {
        "image_processor": transformers.Qwen2VLImageProcessorPil
    }

    def load_processor(self) -> Any:
        directory = self.checkpoint.folder
        parts = {
            name: part_class.from_pretrained(directory, **self.spec.processor)
            for name, part_class in self.processor_parts.items()
        }
        return self.processor_class.from_pretrained(directory, **parts, trust_remote_code=False)
