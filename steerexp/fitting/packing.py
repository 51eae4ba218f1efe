"""All the lessons on one medium in one pass."""

from collections.abc import Sequence

from torch import Tensor

from steerexp.engine.encoder_cache import MediaInput
from steerexp.engine.packing import PackedSequences
from steerexp.fitting.objective import Lesson


class PackedLessons(PackedSequences):
    def __init__(self, media: MediaInput, lessons: Sequence[Lesson]) -> None:
        super().__init__(media, [lesson.ids for lesson in lessons])
        self.lessons = lessons
        scored = zip(self.token_indices, lessons, strict=True)
        self._scored = [node for path, lesson in scored for node in path[-lesson.num_scored :]]

    def log_probabilities(self) -> Sequence[Tensor]:
        """Under whatever is attached to the model. For each lesson: [num_scored, vocabulary]."""
        log_p = self.media.model.logits(self.compute_hidden_states()[self._scored]).log_softmax(1)
        return log_p.split([lesson.num_scored for lesson in self.lessons])
