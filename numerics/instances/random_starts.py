"""How much one step gains on a counterexample's task when the weights are random instead."""

import math
from typing import Literal

import torch
from scipy.special import betaincinv
from torch import Tensor

from .storage import Counterexample

Start = Literal["signs", "kaiming"]
"""±1 weights under a zero head, or Kaiming-normal weights in both layers."""


def first_step_gains(c: Counterexample, start: Start, *, lr: float, starts: int, seed: int) -> Tensor:
    """The full-batch G_1 of each of many one-layer ReLU networks as wide as the counterexample."""
    generator, n, width = torch.Generator().manual_seed(seed), c.recipe.n, c.recipe.width
    hidden = torch.randn(starts, n, width, generator=generator, device="cpu").double() * math.sqrt(2 / n)
    head = torch.randn(starts, width, 1, generator=generator, device="cpu").double() * math.sqrt(1 / width)
    if start == "signs":
        hidden, head = hidden.sign(), torch.zeros_like(head)

    def losses(hidden: Tensor, head: Tensor) -> Tensor:
        # The inputs are the unit vectors, so the hidden weights are the pre-activations.
        return torch.vmap(lambda outputs: c.loss(outputs, c.labels))(hidden.relu() @ head)

    with torch.inference_mode(False), torch.enable_grad():
        weights = hidden.clone().requires_grad_(), head.clone().requires_grad_()
        before = losses(*weights)
        for_hidden, for_head = torch.autograd.grad(before.sum(), weights)
    return 1 - losses(hidden - lr * for_hidden, head - lr * for_head) / before.detach()


def share_interval(successes: Tensor) -> tuple[float, float]:
    """The Clopper–Pearson 95% interval for the probability of a success.

    >>> [round(end, 4) for end in share_interval(torch.arange(10) < 10)]
    [0.6915, 1.0]
    """
    hits, misses = int(successes.sum()), int((~successes).sum())
    low = betaincinv(hits, misses + 1, 0.025) if hits else 0
    high = betaincinv(hits + 1, misses, 0.975) if misses else 1
    return float(low), float(high)
