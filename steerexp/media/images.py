"""Images out of files, through Pillow."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from steerexp.media.errors import UnreadableError

MAX_PIXELS = 120_000_000  # above a 108-megapixel phone camera
MAX_ASPECT_RATIO = 1000  # processors enlarge the short side, and the long one with it

# Pillow's decoders have no error class in common.
_DECODER_ERRORS = OSError, SyntaxError, ValueError, EOFError, RuntimeError
_COMMON_FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "HEIF", "AVIF", "JPEG2000", "PPM"]
# Pillow identifies these, but needs a handler or an external program to decode them.
_HEADER_ONLY_FORMATS = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}


def decode(file: BinaryIO) -> Image.Image:
    """Upright 8-bit RGB, with anything transparent laid on white."""
    with _opened(file) as stored:
        image = _eight_bit(ImageOps.exif_transpose(stored))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image.convert("RGB")


def check(file: BinaryIO) -> None:
    """Fail where `decode` would. A JPEG is read to its end, but at an eighth of its size."""
    with _opened(file) as stored:
        stored.draft("L", (1, 1))
        stored.load()
        _eight_bit(stored)


def matches_suffix(file: BinaryIO, suffix: str) -> bool:
    """Return whether the header is of `suffix`'s format, or of a common one if it has none."""
    _register_heif()
    suffix_format = Image.registered_extensions().get(suffix)
    formats = [suffix_format] if suffix_format else _COMMON_FORMATS
    try:
        with Image.open(file, formats=[name for name in formats if name in Image.OPEN]):
            return True
    except Image.DecompressionBombError:
        return True  # `check` reports it
    except _DECODER_ERRORS:
        return False


@cache
def get_suffixes() -> set[str]:
    """Return the file suffixes of all formats that Pillow decodes by itself."""
    _register_heif()
    suffix_formats = Image.registered_extensions()
    decodable = Image.OPEN.keys() - _HEADER_ONLY_FORMATS
    return {suffix for suffix, name in suffix_formats.items() if name in decodable}


@contextmanager
def _opened(file: BinaryIO) -> Iterator[Image.Image]:
    _register_heif()
    try:
        with Image.open(file) as stored:
            size = f"has {stored.width} x {stored.height} pixels"
            if stored.width * stored.height > MAX_PIXELS:
                raise UnreadableError(f"{size}; the limit is {MAX_PIXELS:,}, so scale it down")
            if max(stored.size) > MAX_ASPECT_RATIO * min(stored.size):
                raise UnreadableError(
                    f"{size}; one side may be at most {MAX_ASPECT_RATIO:,} times the other"
                )
            yield stored
    except Image.UnidentifiedImageError as error:
        raise UnreadableError("is no image of a known format") from error
    except (*_DECODER_ERRORS, Image.DecompressionBombError) as error:
        raise UnreadableError(f"cannot be decoded: {' '.join(str(error).split())}") from error


@cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale 16-bit and float grey, which Pillow would clip at 255."""
    if image.mode[0] not in "IF":
        return image
    levels = np.asarray(image, np.float32)
    white_level = 1 if image.mode == "F" else 65535
    if not 0 <= levels.min() <= levels.max() <= white_level:
        raise UnreadableError(f"has levels outside 0 to {white_level}: save it as 8-bit")
    return Image.fromarray((levels * (255 / white_level)).round().astype(np.uint8))
