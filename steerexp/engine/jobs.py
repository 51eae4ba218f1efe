"""The engine's configuration, its requests and their outputs."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from steerexp.core.digests import seed_from
from steerexp.core.settings import Settings
from steerexp.media import Media
from steerexp.steering.plans import Plan
from steerexp.steering.sites import BLOCK_OUTPUT, Site

if TYPE_CHECKING:
    from torch import Tensor

TopTokens = tuple[tuple[int, float], ...]  # token ids with their probabilities
BackendName = Literal["auto", "cpu", "cuda"]


class Decoding(Settings):
    """Sampling parameters. The field names are part of stored response keys."""

    max_new_tokens: PositiveInt = 128
    temperature: NonNegativeFloat = 0.0  # 0 is greedy
    top_k: NonNegativeInt | None = None
    top_p: float = Field(1.0, gt=0, le=1)


class EngineConfig(Settings):
    """The `engine` config group. None selects the device's default."""

    batch_size: PositiveInt | None = None  # maximum number of images or clips in flight
    memory_gb: PositiveFloat | None = None  # capacity of the KV cache
    attention_backend: BackendName = "auto"
    compile: bool = False  # torch.compile the decode step
    cuda_graphs: bool = False  # capture the decode step where that is possible


@dataclass(frozen=True, eq=False)
class Request:
    """One plan applied to one prompt and its media. Requests are hashed by identity."""

    media: Media
    prompt: str
    plan: Plan
    decoding: Decoding
    seed: int = 0
    output_hidden_states: bool = False
    hidden_state_site: Site = BLOCK_OUTPUT
    forced_tokens: tuple[int, ...] = ()  # teacher-forced start of the output
    in_windows: bool = False  # transcribe window by window, with max_new_tokens for each
    output_top_tokens: bool = False  # of the last step

    @cached_property
    def question_seed(self) -> int:
        """A seed that is independent of batching, request order and sharding."""
        return seed_from(self.seed, [medium.digest for medium in self.media], self.prompt)


@dataclass(frozen=True)
class RequestOutput:
    """The result of a `Request`. The first four fields are stored in the response cache."""

    text: str
    tokens: tuple[int, ...]  # excludes the forced tokens and the stop token
    cut_off: bool  # generation reached max_new_tokens
    margin: float | None  # log-odds of "yes" against "no" as the first token
    # The first branch at the last input token and at each output token:
    # [1 + len(tokens), num_layers, hidden_size]
    hidden_states: "Tensor | None" = field(default=None, compare=False, repr=False)
    # One entry for each branch if there are several, then one for the plan's combined scores
    top_tokens: tuple[TopTokens, ...] = field(default=(), compare=False, repr=False)
