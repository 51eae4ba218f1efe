"""Combines the logits of each group's branches, and selects its next token."""

import math

import numpy as np
import torch
from torch import Tensor

from steerexp.core.errors import SteerexpError, listing
from steerexp.core.groups import grouped
from steerexp.engine.jobs import Decoding, TopTokens
from steerexp.engine.model_inputs import upload
from steerexp.engine.model_runner import StepOutput
from steerexp.engine.sequence import RunningBatch
from steerexp.models.base import Model
from steerexp.steering.combiners import EMBEDDINGS, Step
from steerexp.steering.sites import BLOCK_OUTPUT

_NUM_TOP_TOKENS = 4
# Logits computed at once. On a CPU, larger tensors incur page faults in every step.
_MAX_CPU_LOGITS, _MAX_GPU_LOGITS = 3_500_000, 1 << 26
_NOT_FINITE = -1


class SamplingMetadata:
    """The sampling parameters of a batch as arrays. Indices refer to `batch.groups`."""

    def __init__(self, batch: RunningBatch) -> None:
        groups, counts = batch.groups, batch.branch_counts
        # [max_branches, num_groups]; a group with fewer branches repeats its last, with weight 0.
        branches = np.arange(counts.max())[:, None]
        sequences = batch.first_indices + np.minimum(branches, counts - 1)
        self.rows = batch.rows[sequences]
        self.weights = batch.weights[sequences] * (branches < counts)
        self.truncated = np.flatnonzero(plausibilities := batch.fields["plausibility"])
        self.log_plausibilities = np.log(plausibilities[self.truncated, None]).astype(np.float32)
        combiners = {
            index: combiner
            for index in batch.find_groups("has_combiner")
            if (combiner := groups[index].request.plan.combiner)
        }
        self.by_combiner = grouped(combiners, lambda index: (combiners[index].key, counts[index]))
        sampled = batch.find_groups("is_sampled")
        self.by_decoding = grouped(sampled, lambda index: groups[index].request.decoding)


def sample_tokens(model: Model, batch: RunningBatch, output: StepOutput) -> np.ndarray:
    """Return the next token of each group in `batch`: [num_groups]."""
    max_logits = _MAX_CPU_LOGITS if model.device_type == "cpu" else _MAX_GPU_LOGITS
    size = max(max_logits // model.text_config.vocab_size, 32)
    chunks, chunk_ids = [batch], np.arange(len(batch)) // size
    if len(batch) > size:
        chunks = [batch.select(chunk_ids == chunk_id) for chunk_id in range(chunk_ids[-1] + 1)]
    tokens = torch.cat([_sample_chunk(model, chunk, output) for chunk in chunks]).cpu().numpy()
    if tokens.min() == _NOT_FINITE:
        raise SteerexpError(
            f"logits are not finite for {listing(batch.groups[tokens.argmin()].request.media)}: "
            f"steer less strongly, or use a wider model.dtype than {model.spec.dtype}"
        )
    return tokens


def _sample_chunk(model: Model, batch: RunningBatch, output: StepOutput) -> Tensor:
    """Return each group's next token, or `_NOT_FINITE`."""
    metadata, output_lengths = batch.derive(SamplingMetadata), batch.output_lengths
    # The output head runs once for each distinct token.
    slots, indices = np.unique(batch.table.get_last_slots(metadata.rows), return_inverse=True)
    logits = model.logits(output.gather_states(slots))
    device = logits.device
    branch_indices = upload(indices.reshape(metadata.rows.shape), device)
    weights = upload(metadata.weights[..., None], device)
    scores = logits.index_select(0, branch_indices[0]).mul_(weights[0])
    for branch in range(1, len(weights)):
        scores.addcmul_(logits.index_select(0, branch_indices[branch]), weights[branch])
    is_finite = scores.sum(1).isfinite()

    for (_, num_branches), groups in metadata.by_combiner.items():
        selected = upload(groups, device)
        branch_logits = logits[branch_indices[:num_branches, selected]]
        scores[selected] = _run_combiner(model, batch, groups, branch_logits, output)
    if len(new_groups := np.flatnonzero(output_lengths == 0)):
        margins = _compute_margins(scores[upload(new_groups, device)], *model.yes_no_ids)
        for index, margin in zip(new_groups.tolist(), margins, strict=True):
            batch.groups[index].margin = margin
    _suppress_tokens(model, scores, output_lengths)
    if len(metadata.truncated):  # VCD's adaptive plausibility constraint
        selected = upload(metadata.truncated, device)
        reference = logits[branch_indices[0, selected]]
        _suppress_tokens(model, reference, output_lengths[metadata.truncated])
        threshold = reference.amax(1, keepdim=True) + upload(metadata.log_plausibilities, device)
        scores[selected] = scores[selected].masked_fill_(reference < threshold, -torch.inf)
    for index in batch.find_groups("output_top_tokens"):
        count = batch.branch_counts[index]
        branch_logits = logits[branch_indices[: count if count > 1 else 0, index]]
        _suppress_tokens(model, branch_logits, output_lengths[index].repeat(len(branch_logits)))
        batch.groups[index].top_tokens = tuple(
            map(_get_top_tokens, [*branch_logits, scores[index]])
        )
    for decoding, groups in metadata.by_decoding.items():
        selected, uniform = upload(groups, device), _draw_uniform(batch, groups, scores)
        scores[selected] = add_gumbel_noise(scores[selected], decoding, uniform)
    best = scores.max(1)
    return torch.where(is_finite & best.values.isfinite(), best.indices, _NOT_FINITE)


def _suppress_tokens(model: Model, scores: Tensor, output_lengths: np.ndarray) -> None:
    """Set the scores of the tokens that the model may not generate at each row's step to -inf."""
    steps = np.unique(output_lengths).tolist()
    for token_ids, same_steps in grouped(steps, lambda s: tuple(model.suppressed_ids(s))).items():
        if token_ids:
            rows = upload(np.flatnonzero(np.isin(output_lengths, same_steps)), scores.device)
            scores[rows[:, None], upload(token_ids, scores.device)] = -torch.inf


def _run_combiner(
    model: Model, batch: RunningBatch, groups: list[int], logits: Tensor, output: StepOutput
) -> Tensor:
    """Call the combiner that `groups` share on `logits` [num_branches, len(groups), vocab_size]."""
    combiner, table, device = (
        batch.groups[groups[0]].request.plan.combiner,
        batch.table,
        logits.device,
    )
    assert combiner is not None
    rows, states = batch.first_rows[groups], {}
    positions = table.lengths[rows, None] + np.arange(-table.lengths[rows].max(), 0)
    token_ids = table.token_ids[rows[:, None], positions.clip(min=0)].astype(np.int64)
    if layers := combiner.layers(model.depth):
        stacked = output.gather_states(table.get_last_slots(rows), BLOCK_OUTPUT.key).to(device)
        states = {layer: stacked[:, layer] for layer in layers}
    if EMBEDDINGS in layers:
        last_ids = upload(token_ids[:, -1][None], model.device)
        states[EMBEDDINGS] = model.embed(last_ids)[0].to(device)
    step = Step(
        logits=logits.unbind(),
        index=upload(batch.output_lengths[groups, None], device),
        tokens=upload(token_ids, device),
        states=states,
        final_norm=lambda state: model.final_norm(state.to(model.dtype)),
        head=lambda state: model.logits(state.to(model.dtype)),
        requires_norm=model.is_gemma,
    )
    if (scores := combiner(step)).shape != logits.shape[1:]:
        raise SteerexpError(
            f"{type(combiner).__name__} gave scores of shape {list(scores.shape)} "
            f"for logits of shape {list(logits.shape[1:])}"
        )
    return scores.float()


def _draw_uniform(batch: RunningBatch, groups: list[int], scores: Tensor) -> Tensor:
    """Each group has its own generator, so that its draws do not depend on the batch."""
    uniform = scores.new_empty(len(groups), scores.shape[1])
    for index, row in zip(groups, uniform, strict=True):
        group = batch.groups[index]
        if group.generator is None:
            group.generator = torch.Generator(row.device).manual_seed(group.request.question_seed)
        row.uniform_(generator=group.generator)
    return uniform


def add_gumbel_noise(logits: Tensor, decoding: Decoding, uniform: Tensor) -> Tensor:
    """Return scores whose argmax is a sample from `logits` [num_rows, vocab_size].

    `uniform` is noise of the same shape. Unlike inverse-CDF sampling, Gumbel-max sampling lets
    batch-dependent rounding change the result only between two nearly tied tokens.
    """
    logits = logits / decoding.temperature
    if decoding.top_k:
        threshold = logits.topk(min(decoding.top_k, logits.shape[1])).values[:, -1:]
        logits = logits.masked_fill(logits < threshold, -torch.inf)
    if decoding.top_p < 1:
        ranked = _sort_descending(logits)
        probabilities = ranked.softmax(1)
        is_excluded = probabilities.cumsum(1) - probabilities >= decoding.top_p
        threshold = ranked.masked_fill(is_excluded, torch.inf).amin(1, keepdim=True)
        logits = logits.masked_fill(logits < threshold, -torch.inf)
    return logits - (-uniform.clamp_min(1e-30).log()).log()


def _sort_descending(values: Tensor) -> Tensor:
    if values.is_cpu:  # NumPy's sort is vectorised, and computes no indices
        return torch.from_numpy(np.sort(values.numpy())).flip(1)
    return values.sort(descending=True).values


def _get_top_tokens(scores: Tensor) -> TopTokens:
    probabilities, token_ids = scores.softmax(0).topk(_NUM_TOP_TOKENS)
    return tuple(zip(token_ids.tolist(), probabilities.tolist(), strict=True))


def _compute_margins(scores: Tensor, yes_ids: list[int], no_ids: list[int]) -> list[float | None]:
    """A margin is None if the vocabulary lacks either word, or a combiner has masked one."""
    if not (yes_ids and no_ids):
        return [None] * len(scores)
    yes, no = (scores[:, upload(ids, scores.device)].logsumexp(1) for ids in (yes_ids, no_ids))
    return [margin if math.isfinite(margin) else None for margin in (yes - no).tolist()]
