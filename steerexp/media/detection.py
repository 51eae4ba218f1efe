"""Detects whether a file is an image, a clip or neither."""

from contextlib import suppress
from pathlib import Path

from steerexp.media import audio, images
from steerexp.media.medium import Modality

# A file with one of these suffixes is never probed, so a damaged one is reported, not skipped.
_AUDIO_SUFFIXES = {
    ".wav", ".wave", ".bwf", ".rf64", ".w64", ".flac", ".aif", ".aiff", ".aifc", ".au", ".caf",
    ".sph", ".nist", ".ircam", ".voc", ".wv", ".ape", ".mp3", ".mp2", ".mp1", ".mpa", ".mpga",
    ".m2a", ".ogg", ".oga", ".opus", ".m4a", ".m4b", ".m4r", ".f4a", ".3ga", ".aac", ".adts",
    ".ac3", ".eac3", ".ec3", ".amr", ".awb", ".wma", ".weba", ".mka",
    # Of a video, only the audio is read.
    ".webm", ".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3gpp", ".3g2", ".mkv", ".avi", ".divx",
    ".mpg", ".mpeg", ".mpe", ".vob", ".m2ts", ".m2t", ".ogv", ".ogm", ".wmv", ".flv", ".f4v",
}  # fmt: skip
_IMAGE_SUFFIXES = {
    ".jpg", ".jpeg", ".jpe", ".jif", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp",
    ".tif", ".tiff", ".heic", ".heif", ".hif", ".avif", ".jp2", ".j2k", ".tga", ".pbm", ".pgm",
    ".ppm", ".pnm",
}  # fmt: skip
# Other file types use these too (.ts is also TypeScript), so the content decides.
_AMBIGUOUS_AUDIO_SUFFIXES = {".ts", ".mts", ".mod", ".asf", ".sf", ".snd", ".spx", ".ogx"}
_GENERIC_SUFFIXES = {"", ".bin", ".dat"}


def detect_modality(path: Path) -> Modality | None:
    """Return the modality by the suffix, or by the header if the suffix is ambiguous."""
    suffix = path.suffix.lower()
    if suffix in _AUDIO_SUFFIXES:
        return "audio"
    if suffix in _IMAGE_SUFFIXES:
        return "image"
    may_be_image = suffix in _GENERIC_SUFFIXES or suffix in images.get_suffixes()
    may_be_audio = suffix in _GENERIC_SUFFIXES or suffix in _AMBIGUOUS_AUDIO_SUFFIXES
    with suppress(OSError):
        if (may_be_image or may_be_audio) and path.is_file():  # opening a FIFO would block
            with path.open("rb") as file:
                if may_be_image and images.matches_suffix(file, suffix):
                    return "image"
                if may_be_audio and audio.contains_audio(file):
                    return "audio"
    return None
