"""The counterexamples again, as torch models in float64, measured as a user would measure them."""

import math
from collections.abc import Iterable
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
from trainability.numerics.instances import counterexample as instances
from trainability.numerics.instances.counterexample import Counterexample, Start, counterexample, share_interval
from trainability.numerics.instances.stuck_network import stuck_network
from trainability.numerics.problem.losses import NamedLoss
from trainability.numerics.quantities import effective_rank
from trainability.numerics.testbeds.mnist import SAMPLE, read_images
from trainability.numerics.torch_compat import one_thread
from trainability.theory.checker.facts import repeats
from trainability.theory.checker.symbols import d, eta, p
from trainability.theory.evaluation import Example
from trainability.theory.theorems.networks import DEEP, any_features, mean_loss

from .checkpoints import FUNCTIONS, Array, at_rest, balanced_labels, slopes
from .results import Evidence

STEP_SIZE, NO_GAIN = 0.1, 1e-12
"""`balanced` is an unstable saddle and 2/n rounds, so larger steps would amplify the rounding into an escape."""
STARTS, _ROLLOUTS = 1000, 16


def _gains(c: Counterexample, steps: Any, batch_size: int | None = None) -> Any:
    return k_step_gain(c.model, c.data, c.loss, steps=steps, lr=STEP_SIZE, batch_size=batch_size, rollouts=_ROLLOUTS)


def _largest_gain(cases: Iterable[Counterexample], steps: Any = (1, 10, 100), batch_size: int | None = None) -> float:
    return float(np.abs([gain.mean for c in cases for gain in _gains(c, steps, batch_size).values()]).max())


def _layer_outputs(c: Counterexample) -> list[Tensor]:
    """The output of each hidden layer."""
    return [c.model[:end](c.inputs).detach() for end in range(2, len(c.model), 2)]


def _has_closed_form_ranks(c: Counterexample) -> bool:
    expected = STUCK_FAMILIES[c.recipe.family].ranks(c.recipe.n)
    names = ("effective_rank", "energy_rank", "entk_rank")
    found = diagnose(c.model, c.data, c.loss, diagnostics=names, kernel_examples=c.recipe.n)
    return all(math.isclose(found[name], getattr(expected, name), rel_tol=1e-6) for name in names)


@one_thread()
def stuck_family(name: str, loss: str) -> Evidence:
    wide = counterexample(name, 6, loss, 3 * STUCK_FAMILIES[name].own_width(6), seed=1)
    cases = wide, counterexample(name, 120, loss)
    gain, ranked = _largest_gain(cases), all(map(_has_closed_form_ranks, cases))
    return Evidence(
        f"In torch, {name} with n = 6 (three times as wide, reordered) and n = 120: the effective, energy and "
        f"eNTK ranks {'match' if ranked else 'differ from'} their closed forms, and the largest gain after 1, "
        f"10 and 100 full-batch steps of {STEP_SIZE} is {gain:.1g}.",
        ranked and gain <= NO_GAIN,
    )


@one_thread()
def silent_under_sgd() -> Evidence:
    gain = _largest_gain([counterexample("silent", 16)], batch_size=4)
    return Evidence(f"In torch, SGD with batches of 4 gains {gain:.1g} on silent.", gain <= NO_GAIN)


@one_thread()
def stuck_on_digits() -> Evidence:
    images, size = read_images(SAMPLE), 100
    signs = np.where(images.train_labels[:size] % 2, 1, -1)
    cases = [stuck_network(images.train_pixels[:size] / 255, signs, loss) for loss in ("mse", "logistic")]
    gain, (features,) = _largest_gain(cases, 20), _layer_outputs(cases[0])
    rank = int(np.linalg.matrix_rank(features))
    return Evidence(
        f"In torch, on {size} MNIST images labelled odd or even: rank {rank}, effective rank "
        f"{effective_rank(features):.1f}, and under both losses 20 full-batch steps of {STEP_SIZE} gain {gain:.1g}.",
        rank == size - 1 and gain <= NO_GAIN,
    )


@one_thread()
def random_start(loss: str, start: Start) -> Evidence:
    size, width = 16, 288
    spread = 2 * size + width - 1
    lr = 2 * size / spread * (8 if loss == "logistic" else 1)
    gains = instances.first_step_gains(
        counterexample("balanced", size, loss, width), start, lr=lr, starts=STARTS, seed=0
    )
    if start == "kaiming":
        low, high = share_interval(gains >= 0.1)
        return Evidence(
            f"Measured, not proved: with Kaiming weights, a random head and the same step, the median {loss} gain is "
            f"{gains.median():.2f}, and P(G_1 ≥ 0.1) is in [{low:.3f}, {high:.3f}] (95%).",
            low > 0.5,
        )
    mean, error, (low, high) = float(gains.mean()), float(gains.std()) / STARTS**0.5, share_interval(gains >= 0.5)
    return Evidence(
        f"In torch, {STARTS:,} ±1 starts with n = {size} and width {width} have a mean gain of {mean:.4f} "
        f"± {error:.4f} against the theorem's {width / spread:.4f}, "
        f"and P(G_1 ≥ 0.5) is in [{low:.3f}, {high:.3f}] (95%).",
        abs(mean - width / spread) < 5 * error and low > 0.8,
    )


@one_thread()
def stuck_at_depth(activation: str) -> Evidence:
    cases = [
        counterexample("balanced", size, loss, depth=depth, activation=activation)
        for size, depth, loss in [(4, 2, "mse"), (30, 6, "logistic")]
    ]
    gain = _largest_gain(cases)
    share = min(effective_rank(layer) / (len(layer) - 1) for c in cases for layer in _layer_outputs(c))
    return Evidence(
        f"In torch, {activation} with n = 4 at depth 2 (mse) and n = 30 at depth 6 (logistic): the least effective "
        f"rank is {share:.3f}(n − 1), and the largest gain over 100 steps is {gain:.1g}.",
        share >= 0.9 and gain <= NO_GAIN,
    )


@one_thread()
def escape_by_noise() -> Evidence:
    c = counterexample("balanced", 16)
    ready = readiness(c.model, c.data, c.loss, batch_size=4).readiness
    least = float(_gains(c, 1000, batch_size=4)[1000].values.min())
    return Evidence(
        f"In torch, OR is {ready:.1g}, and the least gain in {_ROLLOUTS} runs of 1,000 steps is {least:.4f}.",
        ready <= NO_GAIN and least > 0.99,
    )


@one_thread()
def dead_closed_forms() -> Evidence:
    c, steps, batch_size = counterexample("dead", 16), 10, 4
    ready, gain = readiness(c.model, c.data, c.loss, batch_size=batch_size), _gains(c, steps)[steps].mean
    # δ = 2 and σ² = 1.
    expected = (16 / 5, 4 / (4 + 1 / batch_size), (1 - (1 - 2 * STEP_SIZE) ** (2 * steps)) * 4 / 5)
    return Evidence(
        f"In torch, dead with n = 16 has S = {ready.strength:.4f}, R = {ready.reliability:.4f} at m = {batch_size}, "
        f"and a gain of {gain:.4f} in {steps} steps of {STEP_SIZE}. "
        f"The closed forms give {', '.join(f'{x:.4f}' for x in expected)}.",
        all(map(math.isclose, (ready.strength, ready.reliability, gain), expected)),
    )


@one_thread()
def stuck_and_random(loss: str, size: int, steps: int) -> list[tuple[Array, Array]]:
    """The features at the start and the loss at each step, from `balanced` and from Kaiming weights in its network."""
    stuck, random = (counterexample("balanced", size, loss) for _ in range(2))
    generator = torch.Generator().manual_seed(0)
    hidden, head = random.model.parameters()
    torch.nn.init.kaiming_normal_(hidden, nonlinearity="relu", generator=generator)
    torch.nn.init.kaiming_normal_(head, nonlinearity="linear", generator=generator)
    runs = [(c, _gains(c, range(1, steps + 1))) for c in (stuck, random)]
    return [
        (_layer_outputs(c)[0].numpy(), gains.loss * np.array([1, *(1 - gain.mean for gain in gains.values())]))
        for c, gains in runs
    ]


def _tensor(values: Any) -> Tensor:
    return torch.from_numpy(np.array(values, dtype=np.float64))


def deep_model(activation: str, depth: int) -> Example:
    """The letters of the theorem on deep networks, read off the torch model that `counterexample` builds."""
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
        any_depth.preimage: cache(lambda level: instances.preimage(level, activation)),
        # The theorem's own recursion is what confirms that each layer undoes the one before it.
        any_depth.carried: lambda _: np.eye(size),
        any_features: features,
        any_features.derivative: lambda weights, weight: derivative(*weights.flat)[weight],
        **{mean_loss(DEEP, name): partial(loss, name) for name in ("mse", "logistic")},
        **at_rest(DEEP, np.stack(list(start.values())), np.zeros(size)),
    }
    return Example(f"the torch model of depth {depth} with {activation}, held at its start", FUNCTIONS | values)
