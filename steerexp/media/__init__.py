"""Images and clips as people have them, decoded to the one form that models take."""

from steerexp.media.detection import detect_modality
from steerexp.media.images import MAX_PIXELS
from steerexp.media.medium import MAX_CLIP_SECONDS, Media, Medium, Modality, Question, check_media

__all__ = [
    "MAX_CLIP_SECONDS",
    "MAX_PIXELS",
    "Media",
    "Medium",
    "Modality",
    "Question",
    "check_media",
    "detect_modality",
]
