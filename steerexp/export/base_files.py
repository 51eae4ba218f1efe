"""The base model's configuration, tokenizer and processor files, copied into a checkpoint.

transformers 5's `save_pretrained` would rewrite them in a format that transformers 4 and the
converters of other runtimes reject or misread.
"""

import json
import shutil
from pathlib import Path
from typing import Any

from steerexp.core.files import write_text
from steerexp.models.base import Model

# An allowlist, because a local model's directory can also hold training logs and run results.
BASE_FILE_PATTERNS = (
    "config.json",
    "generation_config.json",
    "*processor_config.json",
    "chat_template.j*",
    "additional_chat_templates/*.jinja",
    "tokenizer*.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "normalizer.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "*.model",
    "*.tiktoken",
    "LICENSE*",
    "NOTICE*",
)


def copy_base_files(model: Model, output_directory: Path) -> None:
    """Copy them unchanged, and add those that converters read and the base model lacks."""
    base_directory = model.checkpoint.folder
    for pattern in BASE_FILE_PATTERNS:
        for source in filter(Path.is_file, base_directory.glob(pattern)):
            target = output_directory / source.relative_to(base_directory)
            target.parent.mkdir(exist_ok=True)
            shutil.copyfile(source, target)  # follows symlinks, and applies the umask
    _add_preprocessor_config(output_directory)
    if model.transcribes:
        _add_vocabulary_files(model.tokenizer, output_directory)


def _add_preprocessor_config(directory: Path) -> None:
    """transformers 5 saves it only as a section of processor_config.json."""
    source, target = directory / "processor_config.json", directory / "preprocessor_config.json"
    if source.exists() and not target.exists():
        stored = json.loads(source.read_bytes())
        if section := stored.get("image_processor") or stored.get("feature_extractor"):
            class_name = {key: stored[key] for key in stored.keys() & {"processor_class"}}
            write_json(target, section | class_name)


def _add_vocabulary_files(tokenizer: Any, directory: Path) -> None:
    """whisper.cpp's converter reads these, but transformers 5 saves only tokenizer.json."""
    if not (directory / "vocab.json").exists():
        tokenizer.backend_tokenizer.model.save(str(directory))  # vocab.json and merges.txt
    if not (path := directory / "added_tokens.json").exists():
        write_json(path, tokenizer.get_added_vocab())


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")
