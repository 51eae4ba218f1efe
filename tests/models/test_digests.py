"""What identifies a model, and so decides which stored responses are reused."""

import hashlib
import os
import shutil
import sys
from types import ModuleType

import pytest

import steerexp
from steerexp.models.checkpoint import Checkpoint
from tests.conftest import open_model

# As release 0.1.0 gives them for `llava` below.
RELEASED = {
    "float32": "1d451fe2502ea324c71fcef6889045a9",
    "bfloat16": "7208f2ffd3cddac75a9084686145ecfc",
    "float16": "0bb1acba6c22be1241411bf6bd3f2198",
    "auto": "2bb4aafb058557dee3642c4d0d0e1aa8",
}


@pytest.fixture
def llava(checkpoint, monkeypatch):
    """With the parts fixed that vary between installations."""

    def open_with(name="llava", **settings):
        model = open_model(name, path=str(checkpoint("llava")), **settings)
        model.checkpoint.weights_digest, model.checkpoint.settings_digest = "weights", "settings"
        monkeypatch.setattr("steerexp.models.base.transformers.__version__", "5.27.1")
        monkeypatch.setattr(type(model), "preprocessor", "CLIPImageProcessorPil")
        return model

    return open_with


def test_float32_responses_keep_their_key(llava):
    assert llava().digest == RELEASED["float32"]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_responses_from_rounded_logits_are_not_reused(llava, dtype):
    assert llava(dtype=dtype).digest != RELEASED[dtype]


def test_responses_that_missed_the_check_are_not_reused(llava):
    before, after = llava("auto"), llava("auto")
    after.needs_check = False
    assert before.digest == after.digest != RELEASED["auto"]


def test_a_users_adapter_is_keyed_by_its_code(llava, monkeypatch):
    def digest_of(body):
        monkeypatch.setitem(sys.modules, "mine", module := ModuleType("mine"))
        start = "from steerexp.models.chat import Llava\nclass Mine(Llava):\n"
        exec(f"{start} def text(self, tokens): return super().text(tokens){body}", vars(module))
        return llava(adapter="mine.Mine").digest

    assert digest_of(".lower()") == digest_of(".lower()  # a remark") != digest_of(".upper()")


@pytest.mark.parametrize("is_shared", [False, True])
def test_the_hubs_weights_are_not_hashed_again(tmp_path, monkeypatch, is_shared):
    """With Xet, a repository's blob is itself a link, to a file named by another kind of hash."""
    snapshot, copy = tmp_path / "models--a--b/snapshots/commit", tmp_path / "copy"
    blob = tmp_path / "models--a--b/blobs" / hashlib.sha256(b"weights").hexdigest()
    stored = tmp_path / "blobs/ab" / ("ab" * 32) if is_shared else blob
    for folder in (snapshot, copy, blob.parent, stored.parent):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text("{}")
    stored.write_bytes(b"weights")
    if is_shared:
        blob.symlink_to(stored)
    (snapshot / "model.safetensors").symlink_to(f"../../blobs/{blob.name}")
    (copy / "model.safetensors").symlink_to(snapshot / "model.safetensors")
    expected = Checkpoint(str(copy), None).weights_digest
    monkeypatch.delattr(hashlib, "file_digest")
    assert Checkpoint(str(snapshot), None).weights_digest == expected


@pytest.fixture
def directory(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("llava"), tmp_path / "model")


def replace_weights(directory, source_directory):
    shutil.copy(source_directory / "model.safetensors", directory / "new")
    (directory / "new").replace(directory / "model.safetensors")


def test_weights_replaced_after_loading_keep_the_loaded_digest(checkpoint, directory):
    model = open_model("llava", path=str(directory))
    assert model.net
    replace_weights(directory, checkpoint("llava", 1))
    model.check_loaded_weights()
    assert model.digest == open_model("llava", path=str(checkpoint("llava"))).digest
    assert model.digest != open_model("llava", path=str(directory)).digest


def test_weights_replaced_between_digest_and_loading_are_refused(checkpoint, directory):
    model = open_model("llava", path=str(directory))
    assert model.digest
    replace_weights(directory, checkpoint("llava", 1))
    with pytest.raises(steerexp.SteerexpError, match=r"model\.safetensors changed"):
        assert model.net


def test_weights_replaced_by_an_identical_file_are_accepted(checkpoint, directory):
    model = open_model("llava", path=str(directory))
    assert model.digest
    replace_weights(directory, checkpoint("llava"))
    assert model.net


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json"])
def test_settings_changed_after_opening_are_refused(directory, name):
    model = open_model("llava", path=str(directory))
    (directory / name).write_text((directory / name).read_text() + " ")
    with pytest.raises(steerexp.SteerexpError, match=f"{name} changed"):
        assert model.digest


def test_mapped_weights_overwritten_in_place_are_refused(checkpoint, directory, questions):
    model = steerexp.load("llava", path=str(directory), dtype="float32", device="cpu")
    file = directory / "model.safetensors"
    status = file.stat()
    file.write_bytes((checkpoint("llava", 1) / file.name).read_bytes())
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(steerexp.SteerexpError, match=r"model\.safetensors changed"):
        model.evaluate("custom", path=questions["image"], max_new_tokens=1)
