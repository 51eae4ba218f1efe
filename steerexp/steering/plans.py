"""A method as data. The engine runs plans and knows no method by name."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

from steerexp.core.errors import SteerexpError, listing
from steerexp.core.pieces import Piece
from steerexp.core.stored_names import register_stored_name
from steerexp.steering.combiners import Combiner
from steerexp.steering.edits import Add, Edit
from steerexp.steering.schedules import Positions, Strengths
from steerexp.steering.sites import BLOCK_OUTPUT, RESIDUAL_SITES, AttentionScores, Site

if TYPE_CHECKING:
    from steerexp.steering.vectors import Vector

ViewName = Literal["real", "blank", "noised", "absent"]
Transform = Callable[[Any], Any]  # from an RGB PIL image to another, or a waveform to another

ADD = Add()


@register_stored_name("steerexp.steering.plans:_Part")
class _Part(Piece):
    """Parts of plans are equal if their keys are, whatever a user's pieces make of `==`."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Part) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


@register_stored_name("steerexp.steering.plans:View")
@dataclass(frozen=True, eq=False)
class View(_Part):
    """What a branch is shown: one of the named views, or a function of each image or clip."""

    kind: ViewName | Transform = "real"
    noise_step: int = 0

    def __post_init__(self) -> None:
        if not callable(self.kind) and self.kind not in get_args(ViewName):
            raise SteerexpError(
                f"there is no view {self.kind!r}: choose {listing(get_args(ViewName))}, "
                "or give a function of the image or clip"
            )


REAL, BLANK, ABSENT = View("real"), View("blank"), View("absent")


@register_stored_name("steerexp.steering.plans:Contrast")
@dataclass(frozen=True, eq=False)
class Contrast(_Part):
    """AVS Eq. 1: each question's last prompt state with its media, minus that with a weak view."""

    random_seed: int | None = None  # if set, a random direction of the same norm instead
    weak: View = BLANK
    site: Site = BLOCK_OUTPUT  # where the states are read

    def __post_init__(self) -> None:
        if isinstance(self.site, AttentionScores):
            raise SteerexpError("attention scores cannot be read, so they give no direction")

    def randomised(self, seed: int) -> Self:
        return replace(self, random_seed=seed)


@register_stored_name("steerexp.steering.plans:Steering")
@dataclass(frozen=True, eq=False)
class Steering(_Part):
    """At layer l, the state h at `site` becomes edit(h, direction[l], strengths[l])."""

    direction: "Vector | Contrast | None"
    strengths: Strengths
    positions: Positions = "all"
    edit: Edit = ADD
    site: Site = BLOCK_OUTPUT

    def __post_init__(self) -> None:
        object.__setattr__(self, "strengths", tuple(map(float, self.strengths)))
        if not (isinstance(self.edit, Edit) and isinstance(self.site, Site)):
            raise SteerexpError("a Steering takes an instance of Edit and an instance of Site")
        if self.positions not in get_args(Positions):
            raise SteerexpError(f"positions={self.positions!r} is neither all nor generated")
        if self.direction is None and self.edit.needs_direction:
            raise SteerexpError(f"the edit {type(self.edit).__name__} needs a direction")
        read_at = getattr(self.direction, "site", None)
        sites = {getattr(read_at, "name", read_at) or self.site.name, self.site.name}
        if len(sites) > 1 and sites != RESIDUAL_SITES:
            (read_at,) = sites - {self.site.name}
            raise SteerexpError(
                f"a direction that was read at {read_at} means nothing at {self.site.name}"
            )

    def randomised(self, seed: int) -> Self:
        return replace(self, direction=self.direction and self.direction.randomised(seed))


@register_stored_name("steerexp.steering.plans:Branch")
@dataclass(frozen=True, eq=False)
class Branch(_Part):
    """One run of the model: what it is shown, and how it is steered, in this order."""

    view: View = REAL
    steering: tuple[Steering, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.view, View):
            raise SteerexpError(f"a Branch takes a View, such as View('blank'), not {self.view!r}")

    @classmethod
    def steered(cls, *steering: Steering, view: View = REAL) -> Self:
        """At strength 0 this is the plain branch, and so shares all its work."""
        return cls(view, tuple(part for part in steering if any(part.strengths)))


@register_stored_name("steerexp.steering.plans:Plan")
@dataclass(frozen=True, eq=False)
class Plan(_Part):
    """The next token's scores are the weighted sum of the branches' logits, or a combiner's.

    Tokens that the first branch finds less than `plausibility` times as likely as its favourite
    are ruled out. Whisper writes nothing if its probability of no speech is above the threshold.
    """

    branches: tuple[Branch, ...] = (Branch(),)
    weights: tuple[float, ...] = (1.0,)
    plausibility: float = 0.0
    combiner: Combiner | None = None
    no_speech_threshold: float = 1.0

    def __post_init__(self) -> None:
        if self.combiner is None and len(self.weights) != len(self.branches):
            raise SteerexpError(
                f"a plan of {len(self.branches)} branches needs as many weights, or a combiner"
            )
        if self.combiner is not None and self.weights != Plan.weights:
            raise SteerexpError("a plan takes weights or a combiner, but not both")

    @classmethod
    def contrastive(cls, strong: Branch, weak: Branch, alpha: float, plausibility: float) -> Self:
        """(1 + α) z_strong − α z_weak: ASD Eq. 3, and the formula of VCD, VDD and AAD."""
        if alpha == 0 or strong == weak:
            return cls((strong,), plausibility=plausibility)
        return cls((strong, weak), (1 + alpha, -alpha), plausibility)

    @property
    def steering(self) -> list[Steering]:
        """That of all its branches."""
        return [steering for branch in self.branches for steering in branch.steering]

    @property
    def has_direction(self) -> bool:
        return any(steering.direction for steering in self.steering)

    @cached_property
    def views(self) -> set[View]:
        """All that it needs, for its branches and for their directions."""
        contrasts = [s.direction for s in self.steering if isinstance(s.direction, Contrast)]
        return {REAL, *(b.view for b in self.branches), *(contrast.weak for contrast in contrasts)}

    def randomised(self, seed: int) -> Self:
        """The control: the same edits along a random direction of the same norm."""

        def randomised(branch: Branch) -> Branch:
            parts = (part.randomised(seed + turn) for turn, part in enumerate(branch.steering))
            return replace(branch, steering=tuple(parts))

        return replace(self, branches=tuple(map(randomised, self.branches)))
