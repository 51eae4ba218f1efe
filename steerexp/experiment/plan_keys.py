"""The name under which a plan's responses are stored."""

from steerexp.core.digests import digest
from steerexp.steering.edits import Add, AddAndRescale
from steerexp.steering.plans import Branch, Contrast, Plan, Steering
from steerexp.steering.sites import BLOCK_OUTPUT


def stored_key(plan: Plan) -> str:
    """Version 1 of the store has a spelling of its own for the papers' kind of plan."""
    if plan.combiner or plan.no_speech_threshold < 1 or not all(map(_has_spelling, plan.branches)):
        return digest(plan.key)
    branches = ", ".join(map(_spelling, plan.branches)) + "," * (len(plan.branches) == 1)
    return digest(
        f"Plan(branches=({branches}), weights={plan.weights}, plausibility={plan.plausibility})"
    )


def _has_spelling(branch: Branch) -> bool:
    def is_addition(steering: Steering) -> bool:
        direction = steering.direction
        return (
            type(steering.edit) in (Add, AddAndRescale)
            and steering.site.key == BLOCK_OUTPUT.key
            and (
                not isinstance(direction, Contrast) or direction == Contrast(direction.random_seed)
            )
        )

    is_named = isinstance(branch.view.kind, str)
    return is_named and len(branch.steering) <= 1 and all(map(is_addition, branch.steering))


def _spelling(branch: Branch) -> str:
    view = f"View(kind={branch.view.kind!r}, noise_step={branch.view.noise_step})"
    if not branch.steering:
        return f"Branch(view={view}, steering=None)"
    (steering,) = branch.steering
    direction = repr(steering.direction)
    if isinstance(steering.direction, Contrast):
        direction = f"Contrast(random_seed={steering.direction.random_seed})"
    return (
        f"Branch(view={view}, steering=Steering(direction={direction}, "
        f"strengths={steering.strengths}, positions={steering.positions!r}, "
        f"rescale={isinstance(steering.edit, AddAndRescale)}))"
    )
