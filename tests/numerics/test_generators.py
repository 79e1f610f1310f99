import pytest
import torch
from torch import distributions, nn
from torch.nn import functional as F

from trainability.numerics.generators import seeded

X = torch.linspace(0.1, 0.9, 40).view(1, 2, 5, 4)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: torch.rand(3),
        lambda: torch.randn(30, dtype=torch.float64),
        lambda: torch.rand(3, out=torch.empty(3)),
        lambda: torch.randint(2, 9, (5,)),
        lambda: torch.randperm(9),
        lambda: torch.randperm(9, out=torch.empty(9, dtype=torch.long)),
        lambda: torch.randn_like(X),
        lambda: torch.randint_like(X, 7),
        lambda: torch.normal(X, 2.0),
        lambda: torch.normal(0, 1, (4,)),
        lambda: torch.bernoulli(X),
        lambda: torch.multinomial(X.flatten(), 3),
        lambda: torch.poisson(X),
        lambda: torch.native_dropout(X, 0.3, True)[0],
        lambda: F.dropout(X),
        lambda: F.dropout2d(X),
        lambda: F.alpha_dropout(X, training=True),
        lambda: F.rrelu(-X, training=True),
        lambda: F.gumbel_softmax(X),
        lambda: F.scaled_dot_product_attention(X, X, X, dropout_p=0.5),
        lambda: distributions.Beta(X, X).sample(),
        lambda: distributions.Gamma(X, X).rsample(),
        lambda: distributions.Binomial(5, X).sample(),
        lambda: nn.init.orthogonal_(torch.empty(3, 3)),
        lambda: nn.LSTM(4, 3, 2, dropout=0.5)(X[0])[0],
    ],
)
def test_torch_draws_what_it_would_after_seeding_but_from_a_private_generator(draw):
    torch.manual_seed(5)
    expected, before = [draw(), draw()], torch.get_rng_state()
    with seeded(5) as generators:
        torch.testing.assert_close([draw(), draw()], expected, rtol=1e-6, atol=0)
    assert generators.draws
    assert torch.equal(torch.get_rng_state(), before)


def test_a_generator_that_is_given_is_used():
    with seeded(1):
        drawn = torch.rand(3, generator=torch.Generator().manual_seed(2))
    assert torch.equal(drawn, torch.rand(3, generator=torch.Generator().manual_seed(2)))


def test_an_inner_seed_leaves_the_outer_stream_alone():
    with seeded(1):
        expected = torch.rand(2), torch.rand(2)
    with seeded(1):
        first = torch.rand(2)
        with seeded(2):
            torch.rand(2)
        torch.testing.assert_close((first, torch.rand(2)), expected)


def test_a_block_that_ends_late_changes_nothing():
    def steps():
        with seeded(2):
            yield

    with seeded(1):
        next(suspended := steps())
    suspended.close()
    torch.manual_seed(0)
    assert torch.equal(torch.rand(2), torch.rand(2, generator=torch.Generator().manual_seed(0)))
