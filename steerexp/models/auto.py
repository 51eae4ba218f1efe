"""A chat model that has no adapter of its own, and so has to pass a check before it is used."""

from typing import Any

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES

from steerexp.core.errors import SteerexpError
from steerexp.core.stored_names import register_stored_name
from steerexp.media import Modality
from steerexp.models.chat import ChatModel
from steerexp.models.spec import ModelSpec
from steerexp.models.trial import UnsupportedError, refusing, trial_medium


@register_stored_name("steerexp.models.auto:Auto")
class Auto(ChatModel):
    def __init__(self, spec: ModelSpec, modality: Modality) -> None:
        with refusing(spec):  # all that shows without the weights
            super().__init__(spec, modality)
            if not getattr(self.processor, f"{modality}_token", None):
                raise UnsupportedError(f"it takes no {modality} input; choose another benchmark")
            self.preprocess([self.read(trial_medium(modality))])

    def load_config(self) -> Any:
        stored, _ = transformers.PreTrainedConfig.get_config_dict(self.checkpoint.folder)
        if (kind := stored.get("model_type")) not in MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES:
            raise SteerexpError(
                f"model.path={self.spec.path} is of type {kind}, which is no image or audio chat "
                f"model of transformers {transformers.__version__}; no remote code is run"
            )
        return super().load_config()
