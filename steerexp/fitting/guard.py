"""Answers to other kinds of question stay as they were."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random

from torch import Tensor

from steerexp.core.stored_names import register_stored_name
from steerexp.engine.jobs import Decoding, RequestOutput
from steerexp.fitting.objective import Exercise, Lesson, Objective, Setup, divergence
from steerexp.media import Medium

_BRIEFLY = "\nAnswer the question using a single word or phrase."
_PROMPTS = {
    "image": (
        "What color is the {object}?",
        "What is the main color in this image?",
        "How many {object}s are there?",
        "Count the objects in the foreground.",
        "Where is the {object}?",
        "What is to the left of the {object}?",
        "What text is written in the image?",
        "Read out any numbers or signs.",
        "Is this indoors or outdoors?",
        "Is it raining?" + _BRIEFLY,
        "Is the {object} green?" + _BRIEFLY,
        "What is the {object} made of?" + _BRIEFLY,
        "What time of day is it?\nA. morning\nB. noon\nC. evening\nD. night\nAnswer with a letter.",
        "What is happening here, and why?",
        "What is the capital of France?",
        "What is 17 + 26?",
    ),
    "audio": (
        "How many times is the {object} heard?",
        "Is the {object} loud or quiet?",
        "What is heard first?",
        "Was this recorded indoors?" + _BRIEFLY,
        "Transcribe any speech.",
        "What language is spoken?",
        "Where might this be?\nA. a street\nB. a home\nC. a forest\nAnswer with a letter.",
        "What is the mood of this recording?",
        "What is 17 + 26?",
    ),
}


@register_stored_name("steerexp.fitting.guard:GuardObjective")
@dataclass(frozen=True)
class GuardObjective(Objective):
    """The divergence from the unsteered model, on one other question for each medium."""

    beta: float = 1.0
    prompts: tuple[str, ...] = ()  # in place of ours; {object} stands for one that is there
    max_new_tokens: int = 16

    def exercises(self, setup: Setup, medium: Medium, random: Random) -> Iterator[Exercise]:
        name = random.choice(sorted(setup.labelled.objects[medium]) or ["subject"])
        prompt = random.choice(self.prompts or _PROMPTS[medium.modality]).replace("{object}", name)
        yield Exercise(medium, prompt, Decoding(max_new_tokens=self.max_new_tokens))

    def lessons(
        self,
        setup: Setup,
        exercise: Exercise,
        prompt_ids: list[int],
        response: Sequence[int],
        random: Random,
    ) -> Iterator[Lesson]:
        def loss(steered: Tensor, unsteered: Tensor) -> Tensor:
            return self.beta * divergence(unsteered, steered)

        yield Lesson([*prompt_ids, *response], 1 + len(response), loss)

    def cost(
        self, setup: Setup, exercise: Exercise, response: RequestOutput, unsteered: RequestOutput
    ) -> float:
        return 0.1 * (response.text != unsteered.text)
