"""The counterexamples again, as torch models in float64, measured as a user would measure them."""

import math
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call

from trainability.constructions import any_depth
from trainability.constructions.blocks import labels as explicit_labels
from trainability.constructions.families import RANGES, STUCK_FAMILIES
from trainability.numerics.diagnostics.diagnose import diagnose
from trainability.numerics.diagnostics.k_step_gain import k_step_gain
from trainability.numerics.diagnostics.readiness import readiness
from trainability.numerics.instances.counterexample import Start, counterexample, first_step_gains, preimage
from trainability.numerics.problem.losses import NamedLoss
from trainability.numerics.torch_compat import one_thread
from trainability.theory.checker.facts import repeats
from trainability.theory.checker.symbols import d, eta, p
from trainability.theory.evaluation import Example
from trainability.theory.theorems.networks import DEEP, any_features, mean_loss

from .checkpoints import FUNCTIONS, Array, at_rest, balanced_labels, slopes
from .results import Evidence

STEP_SIZE, NO_GAIN = 0.1, 1e-12
"""`balanced` is an unstable saddle and 2/n rounds, so larger steps would amplify the rounding into an escape."""
_RANKS = ("effective_rank", "energy_rank", "entk_rank")


@one_thread()
def stuck_family(name: str, loss: str, size: int, copies: int) -> Evidence:
    """A reordered member of the family has its closed-form ranks, and gains nothing."""
    family = STUCK_FAMILIES[name]
    c = counterexample(name, size, loss, copies * family.own_width(size), seed=1)
    found = diagnose(c.model, c.data, c.loss, diagnostics=_RANKS, kernel_examples=size)
    ranked = all(math.isclose(found[each], getattr(family.ranks(size), each), rel_tol=1e-6) for each in _RANKS)
    gain = abs(k_step_gain(c.model, c.data, c.loss, steps=100, lr=STEP_SIZE, batch_size=None)[100].mean)
    return Evidence(
        f"In torch, {name} with n = {size} and width {c.recipe.width}: the effective, energy and eNTK ranks "
        f"{'match' if ranked else 'differ from'} their closed forms, and 100 steps of {STEP_SIZE} gain {gain:.1g}.",
        ranked and gain <= NO_GAIN,
    )


@one_thread()
def random_start(loss: str, start: Start, *, gain: float, chance: float) -> Evidence:
    """At n = 16 and d = 18n, the theorem's step removes this share of the loss with more than this chance."""
    from scipy.stats import binomtest  # Slow to import.

    lr = 32 / 319 * (8 if loss == "logistic" else 1)
    gains = first_step_gains(counterexample("balanced", 16, loss, 288), start, lr=lr, starts=1000, seed=0)
    low, high = binomtest(int((gains >= gain).sum()), len(gains)).proportion_ci()
    weights = "±1 weights" if start == "signs" else "Kaiming weights and a random head, which no theorem covers,"
    return Evidence(
        f"In torch, 1,000 starts with n = 16, width 288 and {weights} have a median {loss} gain of "
        f"{gains.median():.2f}, and P(G_1 ≥ {gain}) is in [{low:.3f}, {high:.3f}] (95%).",
        bool(low > chance),
    )


@one_thread()
def escape_by_noise() -> Evidence:
    """`balanced` has no readiness, and yet SGD leaves it."""
    c = counterexample("balanced", 16)
    ready = readiness(c.model, c.data, c.loss, batch_size=4).readiness
    gains = k_step_gain(c.model, c.data, c.loss, steps=1000, lr=STEP_SIZE, batch_size=4, rollouts=16)
    least = float(gains[1000].values.min())
    return Evidence(
        f"In torch, OR is {ready:.1g}, and the least gain in 16 runs of 1,000 steps is {least:.4f}.",
        ready <= NO_GAIN and least > 0.99,
    )


@one_thread()
def stuck_and_random(loss: str, size: int, steps: int) -> dict[str, tuple[Array, list[float]]]:
    """The features at the start and the loss at each step, from `balanced` and from Kaiming weights in its network."""
    stuck, random = (counterexample("balanced", size, loss) for _ in range(2))
    generator, runs = torch.Generator().manual_seed(0), {}
    for weights in random.model.parameters():
        torch.nn.init.kaiming_normal_(weights, generator=generator)
    for start, c in ("the counterexample", stuck), ("a random start", random):
        gains = k_step_gain(c.model, c.data, c.loss, steps=range(1, steps + 1), lr=STEP_SIZE, batch_size=None)
        losses = [gains.loss, *(gains.loss * (1 - gain.mean) for gain in gains.values())]
        runs[start] = c.model[:-1](c.inputs).detach().numpy(), losses
    return runs


def _tensor(values: Any) -> Tensor:
    return torch.from_numpy(np.array(values, dtype=np.float64))


def deep_model(activation: str, depth: int) -> Example:
    """The letters of the theorem on deep networks, read off the torch model that `counterexample` builds.

    Only for ReLU is it proved that the activation attains the values asked of it. For the others it is tried here.
    """
    size, outputs = 4, RANGES[activation]
    built = counterexample("balanced", size, depth=depth, activation=activation)
    layers, order = built.model[:-1], built.labels[:, 0].argsort(descending=True, stable=True)
    labels = built.labels[order]
    # The theorem has the positive examples first, and all the hidden weights in one vector.
    start = {name: each.detach()[order][:, order] for name, each in layers.named_parameters()}

    def features(weights: Array) -> Array:
        parameters = zip(start, _tensor(weights).view(-1, size, size), strict=True)
        return functional_call(layers, dict(parameters), built.inputs).numpy()

    def loss(name: str, weights: Array, head: Array, _: Array) -> float:
        return float(NamedLoss(name)(_tensor(features(weights) @ head), labels))

    derivative = cache(lambda *weights: slopes(features, 0, weights))
    values = {
        **balanced_labels(size),
        d: size,
        repeats: 1,
        p: depth * size**2,
        eta: STEP_SIZE,
        any_depth.depth: depth,
        any_depth.shift: outputs.offset,
        any_depth.EARLY.scale: outputs.saturated or outputs.peak / depth,
        any_depth.LAST.scale: outputs.peak / depth,
        explicit_labels: labels.numpy,
        any_depth.activation: lambda value: float(built.model[1](_tensor(value))),
        any_depth.preimage: cache(lambda level: preimage(level, activation)),
        # The theorem's own recursion is what confirms that each layer undoes the one before it.
        any_depth.carried: lambda _: np.eye(size),
        any_features: features,
        any_features.derivative: lambda weights, weight: derivative(*weights.flat)[weight],
        **{mean_loss(DEEP, name): partial(loss, name) for name in ("mse", "logistic")},
        **at_rest(DEEP, np.stack(list(start.values())), np.zeros(size)),
    }
    return Example(f"the torch model of depth {depth} with {activation}, held at its start", FUNCTIONS | values)
