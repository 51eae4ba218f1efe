"""LLaVA-1.5-7B's published config, tokenizer, template and weight index, with thin weights."""

import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from steerexp.engine.jobs import Decoding, Request
from tests.conftest import open_model
from tests.engine.helpers import plan_of, some_vector, tokens_of
from tests.models.helpers import edit_json
from tests.reference import SYSTEM, Reference

THIN = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
QUESTION = "Is there a dog?"


@pytest.fixture(scope="module")
def folder(data, tmp_path_factory):
    """Only the widths differ, so every weight has its published name and shard."""
    scratch = tmp_path_factory.mktemp("llava")
    folder = shutil.copytree(
        data / "checkpoints/llava-1.5-7b-hf", scratch / "real", copy_function=shutil.copyfile
    )
    folder.chmod(0o755)
    stored = json.loads((folder / "config.json").read_text())
    edit_json(
        folder / "config.json",
        text_config=stored["text_config"] | THIN | {"initializer_range": 0.3},
        vision_config=stored["vision_config"] | THIN,
    )
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(folder)
    transformers.LlavaForConditionalGeneration(config).save_pretrained(scratch / "thin")
    saved = load_file(scratch / "thin/model.safetensors")
    weights = {name.replace(".vision_model", ""): tensor for name, tensor in saved.items()}
    shards = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    assert len(shards) == len(weights) == 686
    for shard in set(shards.values()):
        names = [name for name in shards if shards[name] == shard]
        save_file({n: weights[n.replace(".vision_model", "")] for n in names}, folder / shard)
    return str(folder)


@pytest.mark.parametrize(
    ("settings", "opening"),
    [({}, f"{SYSTEM} USER: "), ({"template": None, "pad_to_square": False}, "USER: ")],
)
def test_the_prompt_is_what_the_published_processor_makes(folder, media, settings, opening):
    model, image = open_model("llava", path=folder, **settings), media["image"][0].image()
    features = model.preprocess([image])
    ids = [*features.ids, *model.prompt_ids(QUESTION, features.closing)]
    text = f"{opening}<image>\n{QUESTION} ASSISTANT:"
    assert ids == model.processor(images=image, text=text)["input_ids"][0]
    assert (ids[0], ids.count(1), ids.count(32000)) == (1, 1, 576)
    assert model.stop_ids == {2}


def test_its_tokens_equal_the_reference(folder, media):
    model, photo = open_model("llava", path=folder), media["image"][1]
    slow, methods = Reference("llava", model), ["none", "asd"]
    requests = [
        Request((photo,), QUESTION, plan_of(model, m), Decoding(max_new_tokens=2)) for m in methods
    ]
    vector = some_vector(model).direction
    plain, steered = (slow.answer(photo.image(), QUESTION, m, 2, vector=vector) for m in methods)
    assert tokens_of(model, requests) == [plain, steered]
    assert plain != steered
