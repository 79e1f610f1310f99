"""Passes that only give a loss pool in a faster way, which must give torch's own values."""

import pytest
import torch
from torch import nn

import trainability as tr


@pytest.mark.parametrize(
    "pool",
    [
        nn.MaxPool2d(2),
        nn.MaxPool2d(3),
        nn.MaxPool2d(3, 2),
        nn.MaxPool2d(2, 1),
        nn.MaxPool2d(2, 3),
        nn.MaxPool2d((2, 3)),
        nn.MaxPool2d(3, 2, padding=1),
        nn.MaxPool2d(2, dilation=2),
        nn.MaxPool2d(2, ceil_mode=True),
    ],
    ids=str,
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_losses_before_and_after_a_step_are_torchs(pool, layout):
    torch.manual_seed(0)
    inputs, labels = torch.randn(12, 2, 9, 11).double(), torch.randint(3, (12,))
    model = nn.Sequential(nn.Conv2d(2, 3, 3), pool, nn.Flatten(), nn.LazyLinear(3)).double()
    before = nn.functional.cross_entropy(model(inputs), labels)
    found = tr.k_step_gain(model.to(memory_format=layout), (inputs, labels), "cross_entropy", 1, 0.1, None)
    nn.functional.cross_entropy(model(inputs), labels).backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    after = nn.functional.cross_entropy(model(inputs), labels)
    assert (found.loss, found[1].fall) == pytest.approx((before.item(), (before - after).item()), rel=1e-10)
