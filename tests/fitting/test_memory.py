"""What one step holds at LLaVA-1.5-7B's real sizes, counted on tensors without contents."""

import torch

from steerexp.engine.encoder_cache import MediaInput
from steerexp.fitting import Lesson
from steerexp.fitting.objective import divergence
from steerexp.fitting.packing import PackedLessons
from steerexp.fitting.trainer import plan_of
from steerexp.models.attach import attach
from tests.conftest import open_model


def test_a_7b_model_is_fitted_within_30_gb(data):
    model = open_model("llava", path=str(data / "checkpoints/llava-1.5-7b-hf"), dtype="bfloat16")
    with torch.device("meta"):
        model.net = model.net_class.from_config(model.config).bfloat16().requires_grad_(False)
    model.device = torch.device("meta")
    image = [7] * 630  # its 576 tokens, and the chat template
    answers = [[8] * 256, [9] * 40, *([n] * 20 for n in range(10, 14))]
    lessons = [Lesson([*image, *answer], len(answer), None) for answer in answers]
    packed = PackedLessons(MediaInput(model, model.absent(1)), lessons)
    storages = {id(s): s for s in (weight.untyped_storage() for weight in model.net.parameters())}

    def keep(tensor):
        storages[id(tensor.untyped_storage())] = tensor.untyped_storage()
        return tensor

    direction = torch.zeros(model.depth, model.width, device="meta", requires_grad=True)
    plan = plan_of(torch.ones(model.depth, model.width))
    unsteered = packed.log_probabilities()
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        with attach(model.net, plan, direction):
            steered = packed.log_probabilities()
        assert sum(map(divergence, steered, unsteered)).requires_grad
    held = sum(storage.nbytes() for storage in storages.values())
    assert 15e9 < held < 30e9
