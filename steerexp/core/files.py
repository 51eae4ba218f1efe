"""Writing that a kill, a full disk or a second job cannot leave half done."""

import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from steerexp.core.errors import SteerexpError


def write_bytes(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        scratch.write_bytes(content)
        return scratch.replace(path)
    except OSError as error:  # it names the temporary file, or no file
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_text(path: Path, text: str) -> Path:
    return write_bytes(path, text.encode())


@contextmanager
def translate_io_errors(path: Path | None = None) -> Iterator[None]:
    """Raise the I/O errors of native libraries as OSError, with `path` as the file name.

    safetensors and tokenizers use other exception types, with "(os error N)" in the message.
    """
    try:
        yield
    except SteerexpError:
        raise
    except Exception as error:
        if match := re.search(r"\(os error (\d+)\)", str(error)):
            code = int(match[1])
            raise OSError(code, os.strerror(code), path and str(path)) from error
        raise


def check_writable(folder: Path, key: str) -> None:
    """Try the folder, or the nearest one above it that exists, and leave nothing behind."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise SteerexpError(f"{key}: cannot write to {nearest}: {error.strerror}") from error


def remove_empty(folders: Iterable[Path]) -> None:
    """Deepest first, so that one which held only empty folders goes too."""
    for folder in sorted(set(folders), reverse=True):
        with suppress(OSError):
            folder.rmdir()
