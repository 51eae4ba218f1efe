"""A shift folded into the biases: an ordinary model folder."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from torch import nn

from steerexp.core.files import write_text
from steerexp.export.base_files import copy_base_files, write_json
from steerexp.export.hooks import FOLDED
from steerexp.export.limits import shift
from steerexp.export.model_card import format_model_card
from steerexp.models.base import Model
from steerexp.models.blocks import PlainDecoder
from steerexp.steering.setting import Setting


@torch.no_grad()
def write_checkpoint(setting: Setting, model: Model, folder: Path) -> None:
    """In the model's dtype, since a narrower one would round the shift."""
    on_cpu = model.spec.model_copy(update={"device": "cpu"}).open(model.modality)
    with model.checkpoint.reading("weights"):
        net = on_cpu.load_net()
    rows = shift(setting.plan, model)
    for block, row in zip(PlainDecoder(net).blocks, rows, strict=True):
        bias = _last_bias(block)
        bias.copy_(bias.float() + row)
    _save_weights(net, folder)
    copy_base_files(model, folder)
    _patch_config(model, folder / "config.json")
    card_path = write_text(folder / "README.md", format_model_card(setting, model))
    for path in folder.glob("*.safetensors"):
        shutil.copymode(card_path, path)  # safetensors ignores the umask and writes mode 0600


def _last_bias(block: Any) -> nn.Parameter:
    if hasattr(block, "fc2"):
        return block.fc2.bias
    for layer in block.mlp.gate_proj, block.mlp.up_proj, block.mlp.down_proj:
        if layer.bias is None:  # one switch gives all three a bias
            layer.bias = nn.Parameter(layer.weight.new_zeros(layer.out_features))
    return block.mlp.down_proj.bias


def _save_weights(net: Any, output_directory: Path) -> None:
    # `save_pretrained` rejects some generation configs that load. The base model's is copied.
    net.generation_config = type(net.generation_config)()
    net.save_pretrained(output_directory)
    (output_directory / "generation_config.json").unlink()


def _patch_config(model: Model, path: Path) -> None:
    """Change only the fields that the new weights require, in the file's own format."""
    stored = json.loads(path.read_bytes())
    sections = {name: stored.get(name) or {} for name in model.config.sub_configs}
    for section in stored, *sections.values():
        section |= {key: model.spec.dtype for key in ("dtype", "torch_dtype") if section.get(key)}
    if not model.config.is_encoder_decoder:
        (name,) = (name for name in sections if getattr(model.config, name) is model.text_config)
        stored[name] = (
            sections[name] | _convert_rope_parameters(sections[name]) | {"mlp_bias": True}
        )
    write_json(path, stored | {FOLDED: True})


def _convert_rope_parameters(text_config: dict[str, Any]) -> dict[str, Any]:
    """transformers 4 ignores `rope_parameters`, and would silently use rope_theta=10000."""
    scaling = dict(text_config.get("rope_parameters") or {})
    if (theta := scaling.pop("rope_theta", None)) is None:
        return {}
    is_scaled = scaling.get("rope_type", "default") != "default"
    return {"rope_theta": theta} | ({"rope_scaling": scaling} if is_scaled else {})
