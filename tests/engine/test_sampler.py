import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from steerexp.engine.jobs import Decoding
from steerexp.engine.sampler import add_gumbel_noise


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"),
    [(1.0, 99, 1.0), (0.5, 4, 1.0), (2.0, 99, 0.7), (1.5, 5, 0.8)],
)
def test_draws_follow_the_distribution_that_transformers_samples_from(temperature, top_k, top_p):
    generator = torch.Generator().manual_seed(0)
    logits = 1.5 * torch.randn(10, generator=generator)
    expected = TemperatureLogitsWarper(temperature)(None, logits[None])
    expected = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k)(None, expected))[0].softmax(0)

    decoding = Decoding(temperature=temperature, top_k=top_k, top_p=top_p)
    uniform = torch.rand(4000, 10, generator=generator)
    draws = add_gumbel_noise(logits.expand(4000, -1), decoding, uniform).argmax(1)
    shares = draws.bincount(minlength=10) / len(draws)
    torch.testing.assert_close(shares, expected, atol=0.025, rtol=0)
    assert not shares[expected == 0].any()
