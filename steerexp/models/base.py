"""What the engine needs of a model family."""

import copy
import hashlib
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor, nn

from steerexp.core.digests import digest
from steerexp.core.errors import SteerexpError, listing
from steerexp.core.pieces import spell
from steerexp.core.stored_names import get_stored_name, register_stored_name
from steerexp.media import MAX_CLIP_SECONDS, Medium, Modality
from steerexp.models.blocks import residual_stream
from steerexp.models.checkpoint import Checkpoint
from steerexp.models.devices import choose_device_type
from steerexp.models.head import float32_logits
from steerexp.models.onednn import pack_linear_layers
from steerexp.models.placement import Place, device_map
from steerexp.models.spec import ModelSpec
from steerexp.models.text import pieces, spellings
from steerexp.models.trial import TESTED_ADAPTERS

Decoded = Image.Image | np.ndarray  # a picture or a waveform


@dataclass(eq=False)
class Features:
    """Preprocessed media, with the start of the prompt up to the last media token."""

    ids: np.ndarray
    tensors: dict[str, Tensor] = field(default_factory=dict)  # for the model's forward pass
    closing: str = ""  # from the last media token to the end of what the processor inserted
    num_media: int = 1

    @cached_property
    def digest(self) -> str:
        contents = hashlib.sha256()
        for tensor in self.tensors.values():
            contents.update(tensor.contiguous().numpy().data)
        return digest(contents.hexdigest(), self.num_media)

    def without_tensors(self) -> "Features":
        light = replace(self, tensors={})
        light.digest = self.digest
        return light


def joined(batch: Sequence[Features]) -> Features:
    """Features of equal shapes, as one batch."""
    tensors = {name: torch.cat([each.tensors[name] for each in batch]) for name in batch[0].tensors}
    return replace(batch[0], tensors=tensors)


@dataclass(eq=False)
class Encoded:
    """What the decoder receives of the media."""

    embeddings: Tensor | None = None  # [len(features.ids), width]
    positions: np.ndarray | None = None  # [axes, len(features.ids)], unless they count from 0
    deepstack: Tensor | None = None  # added after the first blocks: [blocks, tokens, width]
    cross_attention: Tensor | None = None  # [layers, key or value, heads, frames, size]
    frames: Tensor | None = None  # that those are projected from: [frames, width]
    prompt_ids: np.ndarray | None = None
    no_speech: float = 0.0  # its probability, where the model has a token for that


@register_stored_name("steerexp.models.base:Model")
class Model(ABC):
    """A checkpoint of one family. Everything but `net` and its parts works without the weights."""

    model_types: ClassVar[tuple[str, ...]] = ()  # the `model_type`s that it loads; empty for any
    stop_tokens: ClassVar[tuple[str, ...]] = ()  # besides those that the checkpoint lists
    position_axes = 1
    transcribes = False  # if so, it takes no question, and a recording in windows
    prompt_follows_media = False  # if so, `encode` gives the prompt
    media_attend_ahead = False  # if so, each token of an image sees all the others

    def __init__(self, spec: ModelSpec, modality: Modality) -> None:
        self.spec = spec
        self.modality = modality
        self.loaded_at: float | None = None
        self.dtype = getattr(torch, spec.dtype)
        self.needs_check = not self._is_tested  # until the engine has passed it
        self.checkpoint = Checkpoint(spec.path, spec.revision, spec.allow_pickle)
        with self.checkpoint.reading("config"):
            stored, _ = transformers.PreTrainedConfig.get_config_dict(self.checkpoint.folder)
        if self.model_types and stored.get("model_type") not in self.model_types:
            raise SteerexpError(
                f"model.path={spec.path} is of type {stored.get('model_type')}, "
                f"but model={spec.name} loads {' or '.join(self.model_types)}"
            )
        with self.checkpoint.reading("config"):
            self.config = self.load_config()
        self.text_config = self.config.get_text_config(decoder=True)
        self.depth: int = self.text_config.num_hidden_layers
        self.width: int = self.text_config.hidden_size
        # A block has about 4 w² weights in its attention and 8 w² in its MLP.
        self.device_type = choose_device_type(spec, 12 * self.depth * self.width**2)

    @property
    def _is_tested(self) -> bool:
        return get_stored_name(type(self)) in TESTED_ADAPTERS

    # Loading

    def load_config(self) -> Any:
        return transformers.AutoConfig.from_pretrained(
            self.checkpoint.folder, trust_remote_code=False
        )

    def load_processor(self) -> Any:
        return transformers.AutoProcessor.from_pretrained(
            self.checkpoint.folder, trust_remote_code=False, **self.spec.processor
        )

    @cached_property
    def processor(self) -> Any:
        with self.checkpoint.reading("processor"):
            return self.load_processor()

    @property
    def tokenizer(self) -> Any:
        return self.processor.tokenizer

    @cached_property
    def generation_config(self) -> Any:
        """Read for its token ids alone: sampling and penalties in it are never applied."""
        if (self.checkpoint.folder / "generation_config.json").exists():
            return transformers.GenerationConfig.from_pretrained(self.checkpoint.folder)
        return transformers.GenerationConfig.from_model_config(self.config)

    @property
    @abstractmethod
    def net_class(self) -> Any: ...

    def device_map(self) -> str | dict[str, Place]:
        if self.device_type == "cpu":
            return "cpu"
        # Only transformers knows the size of quantised weights.
        if self.spec.device != "auto" or getattr(self.config, "quantization_config", None):
            return self.spec.device
        empty = copy.copy(self)  # finds its blocks as this adapter does, in a net without weights
        vars(empty).pop("decoder", None)
        with torch.device("meta"):
            build = getattr(self.net_class, "from_config", self.net_class)  # an Auto class, or not
            empty.net = build(copy.deepcopy(self.config)).to(self.dtype)
        return device_map(empty.net, empty.blocks, self.spec.max_memory)

    def load_net(self) -> Any:
        """The model as transformers loads it, placed by accelerate."""
        net, report = self.net_class.from_pretrained(
            self.checkpoint.weight_files[0].parent,
            config=self.config,
            dtype=self.dtype,
            device_map=self.device_map(),
            max_memory=self.spec.max_memory,
            use_safetensors=not self.checkpoint.is_pickled,
            weights_only=True,
            trust_remote_code=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
        # transformers would fill these at random.
        if unfit := sorted([*report["missing_keys"], *(k[0] for k in report["mismatched_keys"])]):
            raise SteerexpError(
                f"{self.spec.path} lacks weights that fit its config.json: {listing(unfit, 3)}"
            )
        return net

    @cached_property
    @torch.inference_mode(False)  # whatever asks for them first, fitting must be able to use them
    def net(self) -> Any:
        with self.checkpoint.reading("weights"):
            net = self.load_net().eval().requires_grad_(False)
            self.generation_config  # noqa: B018  # read now, while the files are verified
        if self.device_type == "cpu":
            pack_linear_layers(net, net.get_output_embeddings(), decodes_long=not self.transcribes)
        self.loaded_at = time.perf_counter()
        return net

    def check_loaded_weights(self) -> None:
        """Raise if the loaded weights may no longer be those that `digest` covers."""
        if self.loaded_at is not None and self.device_type == "cpu":  # a GPU holds a copy
            self.checkpoint.check_mapped_weights()

    @cached_property
    def device(self) -> torch.device:
        """Where inputs go. `net.device` is "meta" if accelerate offloaded the first weights."""
        held = (weight.device for weight in self.net.parameters() if not weight.is_meta)
        return next(held, torch.device(self.device_type))

    @cached_property
    def digest(self) -> str:
        """Covers all in the model that can change a response."""
        where = {"name", "path", "revision", "device", "max_memory", "allow_pickle"}
        # Without the defaults, a key that a later release adds leaves stored responses in reach.
        spec = self.spec.model_dump(
            exclude={*where, "modalities", "strengths"}, exclude_defaults=True
        )
        if stored_name := get_stored_name(type(self)):
            # `adapter` is `module.Class` or `module:Class`, and the digest keeps the separator.
            separator = ":" if ":" in self.spec.adapter else "."
            spec["adapter"] = stored_name.replace(":", separator)
        files = self.checkpoint.weights_digest, self.checkpoint.settings_digest
        parts = [spec, files, self.device_type, transformers.__version__, self.preprocessor]
        if self.dtype != torch.float32:
            parts.append("float32 logits")
        if not self._is_tested:
            parts.append(("self-checked", spell(type(self))))
        return digest(*parts)

    @property
    def preprocessor(self) -> str:
        """Image processors differ slightly with and without torchvision."""
        part = "image_processor" if self.modality == "image" else "feature_extractor"
        return type(getattr(self.processor, part)).__name__

    # Media and text

    @property
    def sampling_rate(self) -> int:
        return self.processor.feature_extractor.sampling_rate

    @cached_property
    def max_clip_seconds(self) -> float:
        """How much it hears at once. Some processors join several of their encoder's windows."""
        window = getattr(self.processor.feature_extractor, "chunk_length", MAX_CLIP_SECONDS)
        return getattr(self.processor, "max_audio_len", window)

    def read(self, medium: Medium) -> Decoded:
        if self.modality == "audio":
            return medium.waveform(self.sampling_rate, self.max_clip_seconds)
        return medium.image()

    @abstractmethod
    def preprocess(self, media: Sequence[Decoded]) -> Features: ...

    def absent(self, num_media: int) -> Features:
        return Features(np.empty(0, np.int64), num_media=num_media)

    def on_device(self, features: Features) -> Any:
        tensors = transformers.BatchFeature(features.tensors)
        # On MPS, a copy that does not block can read its source after that is freed.
        is_cuda = self.device.type == "cuda"
        return tensors.to(device=self.device, non_blocking=is_cuda).to(self.dtype)

    @abstractmethod
    def encode(self, features: Features) -> Encoded: ...

    @property
    def encodes_batches(self) -> bool:
        """A subclass may have changed `encode` alone."""
        return self._is_tested

    def encode_batch(self, batch: Sequence[Features]) -> list[Encoded]:
        """For features of equal shapes."""
        return list(map(self.encode, batch))

    def attend_to(self, frames: Tensor) -> Encoded:
        """The rest of `encode`, given `Encoded.frames`. Needed where the decoder cross-attends."""
        raise NotImplementedError

    @abstractmethod
    def prompt_ids(self, prompt: str, closing: str = "", num_media: int = 1) -> np.ndarray:
        """The tokens after a `Features`' own. With no `closing`, the prompt without media."""

    def plain_inputs(self, media: Sequence[Decoded], prompt: str) -> Any:
        """A question as `net` itself takes it, for the self-check to compare the engine with."""
        features = self.preprocess(media)
        after_media = self.encode(features).prompt_ids if self.prompt_follows_media else None
        if after_media is None:
            after_media = self.prompt_ids(prompt, features.closing, len(media))
        ids = torch.as_tensor(np.concatenate([features.ids, after_media]))[None]
        inputs = transformers.BatchFeature(features.tensors)
        old_shape = getattr(inputs.get("input_ids"), "shape", None)
        for name, values in inputs.items():
            if values.shape == old_shape:  # one value for each token, and the same for all text
                inputs[name] = values[:, np.minimum(range(ids.shape[1]), old_shape[1] - 1)]
        inputs["decoder_input_ids" if self.config.is_encoder_decoder else "input_ids"] = ids
        return inputs

    def text(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )

    @cached_property
    def control_tokens(self) -> re.Pattern[str]:
        added = self.tokenizer.added_tokens_decoder.values()
        tokens = {token.content for token in added if token.special}
        tokens |= set(getattr(self.processor, "all_special_multimodal_tokens", ()))
        return re.compile("|".join(map(re.escape, sorted(tokens))))

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        """What each token adds to the text."""
        return pieces(self.tokenizer.backend_tokenizer, tokens)

    @cached_property
    def stop_ids(self) -> frozenset[int]:
        ids = np.hstack([self.generation_config.eos_token_id, self.tokenizer.eos_token_id])
        named = self.tokenizer.convert_tokens_to_ids(list(self.stop_tokens))
        return frozenset(int(token) for token in [*ids, *named] if token is not None)

    def suppressed_ids(self, step: int) -> list[int]:
        return []

    @cached_property
    def yes_no_ids(self) -> tuple[list[int], list[int]]:
        vocabulary = self.tokenizer.get_vocab()
        return spellings(vocabulary, "yes"), spellings(vocabulary, "no")

    # The decoder, run on one flat sequence of tokens

    @cached_property
    def decoder(self) -> Any:
        return self.net.get_decoder()

    @property
    def blocks(self) -> Sequence[nn.Module]:
        return self.decoder.layers

    @property
    def context_length(self) -> int:
        return self.text_config.max_position_embeddings

    @property
    def encoder_frames(self) -> int:
        """How many encoder frames the decoder cross-attends to."""
        return 0

    def cache_layer(self, layer: int) -> int:
        """The layer whose keys and values `layer` attends to."""
        return layer

    def narrow(self, block_arguments: tuple[Any, ...], kept: Tensor) -> tuple[Any, ...]:
        """A block's arguments for the `kept` tokens alone. Needed where layers share a cache."""
        raise NotImplementedError

    def embed(self, ids: Tensor) -> Tensor:
        return self.decoder.get_input_embeddings()(ids)

    def decoder_inputs(self, ids: Tensor, embeddings: Tensor, positions: Tensor) -> dict[str, Any]:
        """ids: [1, tokens]; embeddings: [1, tokens, width]; positions: [axes, tokens]"""
        return {"inputs_embeds": embeddings, "position_ids": positions}

    def deepstack_inputs(self, deepstack: Tensor) -> dict[str, Any]:
        """More arguments, from [blocks, tokens, width]. Needed where `Encoded` has a deepstack."""
        raise NotImplementedError

    def residual(self, block_output: Any) -> Tensor:
        """The part of a block's output that is read and steered, as a view: [tokens, width]."""
        return residual_stream(block_output, self.text_config)[0]

    @property
    def is_gemma(self) -> bool:
        """Gemma's residual stream is orders of magnitude larger than its normalised output."""
        return self.text_config.model_type.startswith("gemma")

    def final_norm(self, hidden: Tensor) -> Tensor:
        return self.decoder.norm(hidden)

    def logits(self, hidden: Tensor) -> Tensor:
        logits = float32_logits(self.net.get_output_embeddings(), hidden)
        if cap := getattr(self.text_config, "final_logit_softcapping", None):
            logits = (logits / cap).tanh() * cap
        return logits
