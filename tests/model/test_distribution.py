import pytest
import torch

from sparring.core.spaces import Continuous, Head
from sparring.model.distribution import ActionDistribution, draw, only_legal


def test_a_continuous_head_agrees_with_torchs_normal():
    heads, rng = (Head("a", 3), Continuous("b", 2, 6)), torch.Generator().manual_seed(0)
    logits, other = torch.tensor([[0, 1, 2, 0.5, -1], [1, 0, 0, -0.2, 0.3]])[:, None].expand(
        2, 40_000, 5
    )
    ours, reference = (
        torch.distributions.Normal(each[:, 3], each[:, 4].exp()) for each in (logits, other)
    )
    distribution = ActionDistribution(logits, heads)
    actions, log_probs = draw(logits, heads, rng)
    scaled = (actions[:, 1] - 4) / 2
    assert [scaled.mean(), scaled.std()] == pytest.approx([0.5, 0.368], abs=0.01)
    assert actions[:, 0].unique().tolist() == [0, 1, 2]
    assert distribution.likeliest()[0].tolist() == [2, 5]
    torch.testing.assert_close(log_probs[:, 1], ours.log_prob(scaled))
    torch.testing.assert_close(distribution.entropy()[:, 1], ours.entropy())
    divergence = distribution.divergence_from(ActionDistribution(other, heads))[:, 1]
    torch.testing.assert_close(divergence, torch.distributions.kl_divergence(reference, ours))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("even", [0, 0.5, 1 - 2**-24])
def test_not_even_rounding_leads_to_an_illegal_choice(dtype, even, monkeypatch):
    torch.manual_seed(0)
    logits, legal = torch.randn(2000, 7, dtype=dtype), torch.rand(2000, 7) < 0.6
    legal[:, [0, 6]], legal[:, 3] = False, True
    logits = only_legal(logits.requires_grad_(), legal)
    monkeypatch.setattr(torch, "rand", lambda *size, **_: torch.full(size, float(even)))
    actions, log_probs = draw(logits.detach(), [Head("a", 7)], torch.Generator())
    assert legal.gather(1, actions).all() and (log_probs > -20).all()
    entropy = ActionDistribution(logits, [Head("a", 7)]).entropy()[:, 0]
    expected = torch.distributions.Categorical(logits=logits.masked_fill(~legal, -torch.inf))
    torch.testing.assert_close(entropy, expected.entropy(), atol=1e-5, rtol=1e-5)
    assert torch.autograd.grad(entropy.sum(), logits)[0].isfinite().all()
