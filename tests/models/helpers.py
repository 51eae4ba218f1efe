import json

import pytest
import torch

from steerexp.core.errors import SteerexpError
from steerexp.engine.jobs import Decoding, Request
from steerexp.steering.plans import Plan
from tests.engine.helpers import respond


def answer(model, *media, question="Is there a dog?"):
    """A short unsteered response, with its hidden states."""
    return respond(
        model,
        [Request(media, question, Plan(), Decoding(max_new_tokens=4), output_hidden_states=True)],
    )[0]


def assert_equals_plain_pass(model, reference, *media, question="Is there a dog?"):
    response = answer(model, *media, question=question)
    decoded = [model.read(medium) for medium in media]
    inputs = reference.inputs(decoded if len(decoded) > 1 else decoded[0], question)
    expected = reference.states(inputs, response.tokens)
    torch.testing.assert_close(response.hidden_states, expected, atol=2e-3, rtol=1e-3)
    return response


def refusal(action):
    """The one line with which `action` is refused."""
    with pytest.raises(SteerexpError) as raised:
        action()
    assert "\n" not in str(raised.value)
    return str(raised.value)


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
