"""The counterexamples again, as torch models in float64, measured as a user would measure them."""

import math

import numpy as np
from torch import Tensor

from trainability.constructions.deep import RANGES
from trainability.constructions.families import STUCK_FAMILIES
from trainability.numerics.diagnostics.diagnose import diagnose
from trainability.numerics.diagnostics.k_step_gain import k_step_gain
from trainability.numerics.diagnostics.readiness import readiness
from trainability.numerics.instances.counterexample import (
    Counterexample,
    Start,
    counterexample,
    first_step_gains,
    share_interval,
)
from trainability.numerics.instances.stuck_network import stuck_network
from trainability.numerics.quantities import effective_rank
from trainability.numerics.testbeds.mnist import SAMPLE, read_images
from trainability.numerics.torch_compat import one_thread

from .results import Evidence

STEP_SIZE, NO_GAIN = 0.1, 1e-12
"""`balanced` is an unstable saddle and 2/n rounds, so larger steps would amplify the rounding into an escape."""
STARTS = 1000


def largest_gain(c: Counterexample, batch_size: int | None = None) -> float:
    gains = k_step_gain(c.model, c.data, c.loss, steps=(1, 10, 100), lr=STEP_SIZE, batch_size=batch_size, rollouts=4)
    return float(np.max([abs(gain.mean) for gain in gains.values()]))


def has_closed_form_ranks(c: Counterexample) -> bool:
    expected = STUCK_FAMILIES[c.recipe.family].ranks(c.recipe.n)
    names = ("effective_rank", "energy_rank", "entk_rank")
    found = diagnose(c.model, c.data, c.loss, diagnostics=names, kernel_examples=c.recipe.n)
    return all(math.isclose(found[name], getattr(expected, name), rel_tol=1e-6) for name in names)


@one_thread()
def stuck_families(loss: str) -> list[Evidence]:
    evidence = []
    for name, family in STUCK_FAMILIES.items():
        if loss in family.losses:
            cases = [counterexample(name, 6, loss, 3 * family.own_width(6), seed=1), counterexample(name, 120, loss)]
            gain, ranked = float(np.max([largest_gain(c) for c in cases])), all(map(has_closed_form_ranks, cases))
            description = (
                f"In torch, {name} with n = 6 (three times as wide, reordered) and n = 120: the effective, energy and "
                f"eNTK ranks {'match' if ranked else 'differ from'} their closed forms, and the largest gain after 1, "
                f"10 and 100 full-batch steps of {STEP_SIZE} is {gain:.1g}."
            )
            evidence.append(Evidence(description, ranked and gain <= NO_GAIN))
    if loss == "mse":
        gain = largest_gain(counterexample("silent", 16), batch_size=4)
        evidence.append(Evidence(f"In torch, SGD with batches of 4 gains {gain:.1g} on silent.", gain <= NO_GAIN))
    return evidence


@one_thread()
def stuck_on_digits() -> list[Evidence]:
    images, size = read_images(SAMPLE), 100
    signs = np.where(images.train_labels[:size] % 2, 1, -1)
    cases = [stuck_network(images.train_pixels[:size] / 255, signs, loss) for loss in ("mse", "logistic")]
    gains = [k_step_gain(c.model, c.data, c.loss, steps=20, lr=STEP_SIZE, batch_size=None)[20].mean for c in cases]
    features, gain = cases[0].model[:-1](cases[0].inputs).detach(), float(np.abs(gains).max())
    rank = int(np.linalg.matrix_rank(features.numpy()))
    description = (
        f"In torch, on {size} MNIST images labelled odd or even: rank {rank}, effective rank "
        f"{effective_rank(features):.1f}, and under both losses 20 full-batch steps of {STEP_SIZE} gain {gain:.1g}."
    )
    return [Evidence(description, rank == size - 1 and gain <= NO_GAIN)]


@one_thread()
def random_starts() -> list[Evidence]:
    size, width = 16, 288
    spread = 2 * size + width - 1

    def gains(loss: str, start: Start) -> Tensor:
        c, lr = counterexample("balanced", size, loss, width), 2 * size / spread * (8 if loss == "logistic" else 1)
        return first_step_gains(c, start, lr=lr, starts=STARTS, seed=0)

    signs = gains("mse", "signs")
    error, (low, high) = float(signs.std()) / math.sqrt(STARTS), share_interval(signs >= 0.5)
    description = (
        f"In torch, {STARTS:,} ±1 starts with n = {size} and width {width} have a mean gain of {signs.mean():.4f} ± "
        f"{error:.4f} against the theorem's {width / spread:.4f}, and P(G_1 ≥ 0.5) is in [{low:.3f}, {high:.3f}] (95%)."
    )
    evidence = [Evidence(description, abs(float(signs.mean()) - width / spread) < 5 * error and low > 0.8)]
    for loss in "mse", "logistic":
        usual = gains(loss, "kaiming")
        low, high = share_interval(usual >= 0.1)
        description = (
            f"Measured, not proved: with Kaiming weights, a random head and the same step, the median {loss} gain is "
            f"{usual.median():.2f}, and P(G_1 ≥ 0.1) is in [{low:.3f}, {high:.3f}] (95%)."
        )
        evidence.append(Evidence(description, low > 0.5))
    return evidence


def layer_outputs(c: Counterexample) -> list[Tensor]:
    """The output of each module before the head: pre-activations and activations in turn."""
    signals = [c.inputs]
    for module in c.model:
        signals.append(module(signals[-1]).detach())
    return signals[1:-1]


@one_thread()
def stuck_at_depth() -> list[Evidence]:
    evidence = []
    for activation in RANGES:
        sizes = [(4, 2, "mse"), (30, 6, "logistic")]
        cases = [
            counterexample("balanced", size, loss, depth=depth, activation=activation) for size, depth, loss in sizes
        ]
        gain = float(np.max([largest_gain(c) for c in cases]))
        share = min(effective_rank(layer) / (c.recipe.n - 1) for c in cases for layer in layer_outputs(c)[1::2])
        description = (
            f"In torch, {activation} with n = 4 at depth 2 (mse) and n = 30 at depth 6 (logistic): the least effective "
            f"rank is {share:.3f}(n − 1), and the largest gain over 100 steps is {gain:.1g}."
        )
        evidence.append(Evidence(description, share >= 0.9 and gain <= NO_GAIN))
    return evidence


@one_thread()
def escape_by_noise() -> list[Evidence]:
    c, rollouts = counterexample("balanced", 16), 16
    ready = readiness(c.model, c.data, c.loss, batch_size=4).readiness
    gain = k_step_gain(c.model, c.data, c.loss, steps=1000, lr=STEP_SIZE, batch_size=4, rollouts=rollouts, seed=0)[1000]
    least = float(gain.values.min())
    description = f"In torch, OR is {ready:.1g}, and the least gain in {rollouts} runs of 1,000 steps is {least:.4f}."
    return [Evidence(description, ready <= NO_GAIN and least > 0.99)]


@one_thread()
def dead_closed_forms() -> list[Evidence]:
    c, steps, batch_size = counterexample("dead", 16), 10, 4
    ready = readiness(c.model, c.data, c.loss, batch_size=batch_size)
    gain = k_step_gain(c.model, c.data, c.loss, steps=steps, lr=STEP_SIZE, batch_size=None)[steps].mean
    found = (ready.strength, ready.reliability, gain)
    # δ = 2 and σ² = 1.
    expected = (16 / 5, 4 / (4 + 1 / batch_size), (1 - (1 - 2 * STEP_SIZE) ** (2 * steps)) * 4 / 5)
    description = (
        f"In torch, dead with n = 16 has S = {found[0]:.4f}, R = {found[1]:.4f} at m = {batch_size}, and a gain of "
        f"{gain:.4f} in {steps} steps of {STEP_SIZE}. The closed forms give {', '.join(f'{x:.4f}' for x in expected)}."
    )
    return [Evidence(description, all(map(math.isclose, found, expected)))]
