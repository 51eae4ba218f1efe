"""Qwen-VL-Chat, read from its original files without the code that comes with them."""

import base64
from pathlib import Path
from typing import Any

import transformers
from tokenizers import normalizers
from transformers.convert_slow_tokenizer import TikTokenConverter
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

from steerexp.core.errors import SteerexpError
from steerexp.core.stored_names import register_stored_name
from steerexp.models.chat import ChatModel
from steerexp.models.qwen_vl_net import QwenVLConfig, QwenVLNet

# Their ids follow those of qwen.tiktoken, in this order.
_CONTROL_TOKENS = [
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>"),
    *(f"<|extra_{n}|>" for n in range(205)),
    *("<ref>", "</ref>", "<box>", "</box>", "<quad>", "</quad>", "<img>", "</img>", "<imgpad>"),
]
_CHAT_TEMPLATE = (
    "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n<|im_start|>user\n"
    "{% for part in messages[0].content %}"
    "{{ part.text if part.type == 'text' else 'Picture %d: <imgpad>\\n' % loop.index }}"
    "{% endfor %}"
    "<|im_end|>\n<|im_start|>assistant\n{{ '' }}"  # Jinja would drop a newline at the very end
)


class _Vocabulary(TikTokenConverter):
    """Reads the file itself, and so does without the tiktoken package."""

    @staticmethod
    def load_tiktoken_bpe(file: Path) -> dict[bytes, int]:
        pairs = map(bytes.split, file.read_bytes().splitlines())
        return {base64.b64decode(token): int(rank) for token, rank in pairs}


def _read_tokenizer(file: Path) -> Any:
    core = _Vocabulary(
        file,
        PRETOKENIZE_REGEX,  # Qwen2 kept the pattern
        extra_special_tokens=_CONTROL_TOKENS,
    ).converted()
    core.normalizer = normalizers.NFC()
    return transformers.TokenizersBackend(tokenizer_object=core, eos_token="<|endoftext|>")


class QwenVLProcessor(transformers.ProcessorMixin):
    image_token = "<imgpad>"

    def __init__(self, image_processor: Any, tokenizer: Any, num_queries: int) -> None:
        super().__init__(image_processor, tokenizer, chat_template=_CHAT_TEMPLATE)
        self.num_queries = num_queries

    def replace_image_token(self, image_inputs: Any, image_idx: int, **options: Any) -> str:
        return f"<img>{self.image_token * self.num_queries}</img>"


@register_stored_name("steerexp.models.qwen_vl:QwenVL")
class QwenVL(ChatModel):
    model_types = ("qwen",)
    stop_tokens = ("<|im_end|>", "<|im_start|>")

    @property
    def net_class(self) -> Any:
        return QwenVLNet

    def load_config(self) -> Any:
        stored, _ = QwenVLConfig.get_config_dict(self.checkpoint.folder)
        if "visual" not in stored or "quantization_config" in stored:
            raise SteerexpError(
                f"model.path={self.spec.path} is a text-only or quantised Qwen, "
                f"but model={self.spec.name} loads Qwen-VL in full precision"
            )
        return QwenVLConfig.from_original(stored)

    def load_processor(self) -> Any:
        sizes = self.config.visual
        square = dict.fromkeys(("height", "width"), sizes["image_size"])
        images = transformers.CLIPImageProcessorPil(
            **{"size": square, "do_center_crop": False} | self.spec.processor
        )
        tokenizer = _read_tokenizer(self.checkpoint.folder / "qwen.tiktoken")
        if tokenizer.convert_tokens_to_ids("<img>") != sizes["image_start_id"]:
            raise ValueError("qwen.tiktoken does not fit the image_start_id of config.json")
        return QwenVLProcessor(images, tokenizer, sizes["n_queries"])
