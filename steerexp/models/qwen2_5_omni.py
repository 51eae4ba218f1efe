"""The thinker of Qwen2.5-Omni, which writes the text. The talker's weights are not read."""

from functools import cached_property
from typing import Any

import transformers

from steerexp.core.digests import digest
from steerexp.core.stored_names import register_stored_name
from steerexp.models.qwen2_5_vl import Qwen25VL


class OmniStillProcessor(transformers.Qwen2_5OmniProcessor):
    """Leaves out the video processor, which needs torchvision."""

    def __init__(
        self,
        image_processor: Any,
        feature_extractor: Any,
        tokenizer: Any,
        chat_template: str | None = None,
    ) -> None:
        parts = image_processor, feature_extractor, tokenizer
        transformers.ProcessorMixin.__init__(self, *parts, chat_template=chat_template)
        for kind in "image", "audio", "video":
            for name in f"{kind}_token", f"{kind}_token_id":
                setattr(self, name, getattr(tokenizer, name))


@register_stored_name("steerexp.models.qwen2_5_omni:Qwen25Omni")
class Qwen25Omni(Qwen25VL):
    model_types = ("qwen2_5_omni", "qwen2_5_omni_thinker")
    processor_class = OmniStillProcessor
    processor_parts = Qwen25VL.processor_parts | {
        "feature_extractor": transformers.WhisperFeatureExtractor
    }

    @cached_property
    def digest(self) -> str:
        """Under the base digest are responses that ignored overrides of the feature extractor."""
        attributes = vars(transformers.WhisperFeatureExtractor())
        is_overridden = self.modality == "audio" and self.spec.processor.keys() & attributes
        return digest(super().digest, "audio overrides") if is_overridden else super().digest

    @property
    def net_class(self) -> Any:
        return transformers.Qwen2_5OmniThinkerForConditionalGeneration

    def load_config(self) -> Any:
        config = super().load_config()
        return getattr(config, "thinker_config", config)
