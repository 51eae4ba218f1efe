"""Why an answer changed: the first token at which two arms part, and what was likely there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from steerexp.engine.jobs import Request, TopTokens
from steerexp.experiment.runner import Runner
from steerexp.models.base import Model
from steerexp.models.loading import loading
from steerexp.steering.plans import REAL, Branch


@dataclass(frozen=True)
class Parting:
    shared: str  # what both had written
    top_tokens: dict[str, list[tuple[str, float]]]  # by arm or branch: tokens and probabilities


def partings(runner: Runner, pairs: Sequence[tuple[Request, Request]]) -> list[Parting | None]:
    """For the baseline's and the method's request on each question, which have their responses.

    Each is answered again up to that token, which is exact for any plan and for sampling.
    """
    model, shared, again = runner.model, {}, dict[Request, Request]()
    for pair in pairs:
        before, after = (runner.response(request).tokens for request in pair)
        if before != after and not pair[0].in_windows:
            agreed = takewhile(lambda both: both[0] == both[1], zip(before, after, strict=False))
            shared[pair] = [token for token, _ in agreed]
            decoding = pair[0].decoding.model_copy(update={"max_new_tokens": len(shared[pair]) + 1})
            again |= {
                request: replace(request, decoding=decoding, output_top_tokens=True)
                for request in pair
            }
    if not again:
        return [None] * len(pairs)
    loading(model)
    responses = dict(runner.engine.generate(again.values()))

    def parting(baseline: Request, steered: Request) -> Parting:
        branches = steered.plan.branches
        names = map(_name, branches, range(1, len(branches) + 1)) if len(branches) > 1 else ()
        rows = [*responses[again[baseline]].top_tokens, *responses[again[steered]].top_tokens]
        spelt = (_spelt(model, row) for row in rows)
        named = dict(zip(["baseline", *names, "method"], spelt, strict=True))
        return Parting(model.text(shared[baseline, steered]).strip(), named)

    return [parting(*pair) if pair in shared else None for pair in pairs]


def _name(branch: Branch, number: int) -> str:
    kind = branch.view.kind if isinstance(branch.view.kind, str) else "own view"
    traits = [kind] * (branch.view != REAL) + ["steered"] * bool(branch.steering)
    return f"branch {number}: {', '.join(traits) or 'plain'}"


def _spelt(model: Model, top_tokens: TopTokens) -> list[tuple[str, float]]:
    texts = (model.tokenizer.decode([token]) for token, _ in top_tokens)
    return [
        (text.replace("\n", "⏎") or model.tokenizer.convert_ids_to_tokens(token), chance)
        for text, (token, chance) in zip(texts, top_tokens, strict=True)
        if chance
    ]
