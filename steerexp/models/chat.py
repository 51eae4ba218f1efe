"""Chat models that splice encoded media into their prompt: SmolVLM, LLaVA, Qwen2-Audio..."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import transformers
from PIL import Image
from torch import Tensor

from steerexp.core.errors import SteerexpError
from steerexp.core.stored_names import register_stored_name
from steerexp.media import MAX_PIXELS, Modality
from steerexp.models.base import Decoded, Encoded, Features, Model, joined
from steerexp.models.onednn import EncoderAttention
from steerexp.models.spec import ModelSpec

_STAND_IN = "What is this?"  # media are processed once, with this in place of each question
_MIN_CLIP_SECONDS = 0.1  # below this, the audio encoders yield one token or none


class _Reached(Exception):  # noqa: N818
    """Carries the decoder's arguments out of a forward pass."""


@register_stored_name("steerexp.models.chat:ChatModel")
class ChatModel(Model):
    def __init__(self, spec: ModelSpec, modality: Modality) -> None:
        super().__init__(spec, modality)
        self._prompt_ids = lru_cache(maxsize=1 << 16)(self._tokenize)
        # M-RoPE gives each token a time, a row and a column.
        rope = getattr(self.text_config, "rope_parameters", None) or {}
        self.position_axes = len(rope.get("mrope_section", [0]))

    @property
    def net_class(self) -> Any:
        return transformers.AutoModelForMultimodalLM

    @cached_property
    def media_token(self) -> str:
        token = getattr(self.processor, f"{self.modality}_token")
        if self.tokenizer.tokenize(token) != [token]:  # without its files, a tokenizer is empty
            raise SteerexpError(
                f"the tokenizer of {self.spec.path} lacks {token}: "
                "save the model and its processor together with save_pretrained"
            )
        return token

    @property
    def filled_token(self) -> str:
        """The token that the processor repeats for the encoder to fill."""
        return self.media_token

    def render(self, prompt: str, num_media: int) -> str:
        """The whole prompt, with one placeholder for each medium."""
        if self.spec.template is not None:
            before, _, after = self.spec.template.rpartition("{question}")
            return before.replace("{media}", "\n".join([self.media_token] * num_media)) + (
                prompt + after
            )
        if not self.processor.chat_template:
            raise SteerexpError(
                f"{self.spec.path} has no chat template: set model.template to the prompt, "
                "with {media} and {question} in it"
            )
        # Older Qwen2-Audio templates look for the key, newer ones for the type.
        slots = [{"type": self.modality, self.modality: ""}] * num_media
        message = {"role": "user", "content": [*slots, {"type": "text", "text": prompt}]}
        return self.processor.apply_chat_template([message], add_generation_prompt=True)

    def process(self, media: Sequence[Decoded], prompt: str, **options: Any) -> Any:
        """What the processor makes of a whole question."""
        text = self.render(prompt, len(media))
        if self.modality == "audio":
            options |= {"audio": list(media), "sampling_rate": self.sampling_rate}
        else:
            options["images"] = [self._framed(image) for image in media]
        return self.processor(text=[text], add_special_tokens=self._lacks_bos(text), **options)

    def preprocess(self, media: Sequence[Decoded]) -> Features:
        clips = (medium for medium in media if isinstance(medium, np.ndarray))
        if any(len(clip) < _MIN_CLIP_SECONDS * self.sampling_rate for clip in clips):
            raise SteerexpError(f"{self.spec.name} needs at least {_MIN_CLIP_SECONDS} s of sound")
        inputs = self.process(media, _STAND_IN, return_text_replacement_offsets=True)
        inserted = inputs.pop("text_replacement_offsets")[0][-1]["replacement"]
        closing = inserted[inserted.rindex(self.filled_token) :]
        tensors = dict(inputs.convert_to_tensors("pt"))
        ids, rest = tensors["input_ids"][0].numpy(), self.prompt_ids(_STAND_IN, closing, len(media))
        if not np.array_equal(ids[-len(rest) :], rest) or _STAND_IN not in self.text(rest.tolist()):
            raise SteerexpError(
                f"{self.spec.path} does not put the question after the media, as steerexp needs"
            )
        return Features(ids[: -len(rest)], tensors, closing, len(media))

    def plain_inputs(self, media: Sequence[Decoded], prompt: str) -> Any:
        """Straight from the processor, unless an adapter prepares the media in its own way."""
        if type(self).preprocess is not ChatModel.preprocess:
            return super().plain_inputs(media, prompt)
        return self.process(media, prompt, return_tensors="pt")

    def encode(self, features: Features) -> Encoded:
        return self.encode_batch([features])[0] if features.tensors else Encoded()

    def encode_batch(self, batch: Sequence[Features]) -> list[Encoded]:
        arguments = self.decoder_arguments(joined(batch))
        return [self.encoded_row(arguments, row, len(each.ids)) for row, each in enumerate(batch)]

    def encoded_row(self, arguments: dict[str, Any], row: int, length: int) -> Encoded:
        """The first `length` tokens in one row of the decoder's arguments."""
        encoded = Encoded(arguments["inputs_embeds"][row, :length].clone())
        if self.position_axes > 1:
            encoded.positions = arguments["position_ids"][-3:, row, :length].cpu().numpy()
        return encoded

    def decoder_inputs(self, ids: Tensor, embeddings: Tensor, positions: Tensor) -> dict[str, Any]:
        if self.position_axes > 1:
            positions = positions[:, None]  # [axes, batch, tokens]
        return super().decoder_inputs(ids, embeddings, positions)

    def decoder_arguments(self, features: Features) -> dict[str, Any]:
        """Run the model's own forward pass up to its decoder, which needs no code per family."""

        def stop(module: Any, args: Any, kwargs: dict[str, Any]) -> None:
            raise _Reached(kwargs)

        inputs = self.on_device(features)
        with self.decoder.register_forward_pre_hook(stop, with_kwargs=True), EncoderAttention():
            try:
                self.net(**inputs, use_cache=False)
            except _Reached as reached:
                return reached.args[0]
        raise SteerexpError(f"{self.spec.path} answers without calling its decoder")

    def prompt_ids(self, prompt: str, closing: str = "", num_media: int = 1) -> np.ndarray:
        return self._prompt_ids(prompt, closing, num_media)

    def _tokenize(self, prompt: str, closing: str, num_media: int) -> np.ndarray:
        text = self.render(prompt, num_media)
        if not closing:
            text = text.replace(self.media_token, "")
            return np.array(self.tokenizer.encode(text, add_special_tokens=self._lacks_bos(text)))
        # Tokenising starts afresh at a control token, so what precedes that one cannot matter.
        text = closing + text.rpartition(self.media_token)[2]
        return np.array(self.tokenizer.encode(text, add_special_tokens=False)[1:])

    def _lacks_bos(self, text: str) -> bool:
        return not (self.tokenizer.bos_token and text.startswith(self.tokenizer.bos_token))

    def _framed(self, image: Any) -> Image.Image:
        """LLaVA-1.5 was trained on images centred on a square of the mean colour."""
        if not self.spec.pad_to_square:
            return image
        side = max(image.size)
        if side**2 > 2 * MAX_PIXELS:
            raise SteerexpError(f"at {side:,} pixels it is too long to pad to a square")
        colour = tuple(int(255 * mean) for mean in self.processor.image_processor.image_mean)
        square = Image.new("RGB", (side, side), colour)
        square.paste(image, ((side - image.width) // 2, (side - image.height) // 2))
        return square


@register_stored_name("steerexp.models.chat:SmolVLM")
class SmolVLM(ChatModel):
    model_types = ("idefics3", "smolvlm")


@register_stored_name("steerexp.models.chat:Llava")
class Llava(ChatModel):
    model_types = ("llava",)


@register_stored_name("steerexp.models.chat:Gemma3")
class Gemma3(ChatModel):
    model_types = ("gemma3",)
    stop_tokens = ("<end_of_turn>",)
    media_attend_ahead = True

    @property
    def filled_token(self) -> str:
        return self.tokenizer.image_token


@register_stored_name("steerexp.models.chat:AudioFlamingo3")
class AudioFlamingo3(ChatModel):
    model_types = ("audioflamingo3",)
    stop_tokens = ("<|im_end|>", "<|endoftext|>")

    @property
    def net_class(self) -> Any:
        return transformers.AudioFlamingo3ForConditionalGeneration


@register_stored_name("steerexp.models.chat:Qwen2Audio")
class Qwen2Audio(ChatModel):
    model_types = ("qwen2_audio",)
    stop_tokens = ("<|im_end|>", "<|endoftext|>")
