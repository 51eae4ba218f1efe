"""A model's files, from a folder or the Hub, and what identifies them."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from huggingface_hub import snapshot_download
from huggingface_hub.errors import GatedRepoError, HFValidationError
from huggingface_hub.utils import tqdm

from steerexp.core.digests import digest
from steerexp.core.errors import SteerexpError

SETTINGS_FILES = ["*.json", "*.jinja", "*.model", "*.tiktoken", "merges.txt"]
SAFE_WEIGHTS = ["*model*.safetensors"]  # not a vector that is kept beside them
PICKLED_WEIGHTS = ["pytorch_model*.bin"]  # a pickle can run code, so these are opt-in


class _FileVersion(NamedTuple):
    status: tuple[int, ...]  # from `_read_status`, just before the file was hashed
    sha256: str


class _LateBar(tqdm):
    """Stays silent when the files are there already."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"delay": 2})


class Checkpoint:
    """The small files are fetched at once, and the weights only when they are asked for."""

    def __init__(self, path: str, revision: str | None, allow_pickle: bool = False) -> None:
        self.path = path
        self._allow_pickle = allow_pickle
        self._versions: dict[Path, _FileVersion] = {}  # of each file, when it was first hashed
        self.is_local = Path(path).expanduser().is_dir()
        if self.is_local:
            self.folder = Path(path).expanduser().absolute()
        else:
            self.folder = self._download(SETTINGS_FILES, revision)
        if not (self.folder / "config.json").is_file():
            raise SteerexpError(
                f"model.path={path} has no config.json: name the folder that save_pretrained "
                "wrote, and merge a LoRA adapter into its base model first"
            )

    @cached_property
    def weight_files(self) -> list[Path]:
        for patterns in [SAFE_WEIGHTS, PICKLED_WEIGHTS] if self._allow_pickle else [SAFE_WEIGHTS]:
            if not self.is_local:
                self._download(patterns, revision=self.folder.name)  # the folder names the commit
            if files := self._find(patterns):
                return files
        if self._allow_pickle:
            raise SteerexpError(f"model.path={self.path} has no weights: save the whole model")
        raise SteerexpError(
            f"model.path={self.path} has no model*.safetensors weights: if it has "
            "pytorch_model*.bin and you trust these pickles, add ++model.allow_pickle=true"
        )

    @property
    def is_pickled(self) -> bool:
        return self.weight_files[0].suffix == ".bin"

    @contextmanager
    def reading(self, part: str) -> Iterator[None]:
        """Hash the files of `part` before it is loaded, and verify them afterwards.

        The digests thus describe what was loaded. transformers' many kinds of multi-line error
        for a missing or damaged file become one line.
        """
        try:
            files = self._settings_files + (self.weight_files if part == "weights" else [])
            self._hash_files(files)
            yield
            self._check_unchanged(files)
        except SteerexpError:
            raise
        except Exception as error:
            advice = "save the model and its processor together with save_pretrained"
            if isinstance(error, ImportError):
                advice = "install what it names; steerexp's `vision` extra has torchvision and timm"
            elif isinstance(error, torch.OutOfMemoryError):
                advice = "use more GPUs with model.device=auto, or a smaller model.dtype"
            raise SteerexpError(
                f"cannot load the {part} of {self.path} ({first_sentence(error)}): {advice}"
            ) from error

    @cached_property
    def weights_digest(self) -> str:
        """The same for the Hub's files and for any copy of them."""
        return digest(*self._hash_files(self.weight_files).values())

    @cached_property
    def settings_digest(self) -> str:
        return digest(self._hash_files(self._settings_files))

    def check_mapped_weights(self) -> None:
        """Raise if a weight file was overwritten in place, which alters memory-mapped weights.

        A file that was deleted or replaced by a rename leaves the mapped inode intact.
        """
        self._check_unchanged(
            file
            for file in self.weight_files
            if file in self._versions and _read_status(file)[:1] == self._versions[file].status[:1]
        )

    @cached_property
    def _settings_files(self) -> list[Path]:
        return self._find(SETTINGS_FILES)

    def _hash_files(self, files: list[Path]) -> dict[str, str]:
        """Return each file's SHA-256 by name, as of the first call for that file."""
        new_files = [file for file in files if file not in self._versions]
        statuses = list(map(_read_status, new_files))
        with ThreadPoolExecutor() as pool:
            versions = map(_FileVersion, statuses, pool.map(_sha256, new_files))
            self._versions.update(zip(new_files, versions, strict=True))
        return {file.name: self._versions[file].sha256 for file in files}

    def _check_unchanged(self, files: Iterable[Path]) -> None:
        """Hash a file again only if its status has changed."""
        for file in files:
            expected, status = self._versions[file], _read_status(file)
            if status != expected.status:
                if not status or _sha256(file) != expected.sha256:
                    raise SteerexpError(
                        f"{file} changed while model.path={self.path} was in use: "
                        "load the model again, or run the command again"
                    )
                self._versions[file] = _FileVersion(status, expected.sha256)

    def _find(self, patterns: list[str]) -> list[Path]:
        return sorted(file for pattern in patterns for file in self.folder.glob(pattern))

    def _download(self, patterns: list[str], revision: str | None) -> Path:
        try:
            folder = snapshot_download(
                self.path,
                revision=revision,
                allow_patterns=patterns,
                ignore_patterns="*/*",
                tqdm_class=_LateBar,
            )
        except HFValidationError as error:
            raise SteerexpError(f"model.path={self.path} is no folder and no Hub id") from error
        except GatedRepoError as error:
            raise SteerexpError(
                f"{self.path} is gated: accept its terms at https://huggingface.co/{self.path}, "
                "then run `hf auth login`"
            ) from error
        except OSError as error:
            raise SteerexpError(
                f"cannot fetch {self.path} from the Hub ({type(error).__name__}): check the name, "
                "the network and `hf auth login`, or set model.path to a local folder"
            ) from error
        return Path(folder)


def first_sentence(error: Exception) -> str:
    return re.split(r"\.?\n|\. |\.$", f"{type(error).__name__}: {str(error).strip()}")[0]


def _read_status(file: Path) -> tuple[int, ...]:
    """Return the inode, size and timestamps of `file`, or an empty tuple if it is missing."""
    try:
        status = file.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _sha256(file: Path) -> str:
    # A second link can lead on to the store that repositories share, whose names are Xet hashes.
    blob = file.readlink() if file.is_symlink() else file
    if blob.parent.name == "blobs" and re.fullmatch(r"[0-9a-f]{64}", blob.name):
        return blob.name  # the Hub's cache names large files by this very hash
    with file.open("rb") as contents:
        return hashlib.file_digest(contents, "sha256").hexdigest()
