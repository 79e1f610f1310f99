"""A stuck network on the user's own data, in float64. The claim `stuck-on-any-data` has the mathematics."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ..arguments import one_of
from ..backend.losses.named import NamedLoss
from ..quantities import Floats
from ..spectra import effective_rank_of_spectrum, singular_values
from .given_data import IndependentInputs, checked_labels
from .networks import network
from .storage import ON_DATA, Counterexample, DataRecipe

TOLERANCE = 1e-8
"""Of ‖Φᵀy‖/(‖Φ‖‖y‖), which is 0 but for rounding."""
_LIFT = 0.01
"""The spectral norm of what is added to make every entry positive. It costs about 0.01 of the effective rank."""


def stuck_network(inputs: Any, labels: Any, loss: str = "mse") -> Counterexample:
    """A ReLU network of representation rank n − 1 that full-batch descent cannot move, on these n examples.

    It has one hidden layer of n units, no biases and a zero head, and no pre-activation lies on the kink. Data that
    admits no such network, or none that float64 can hold, raises a ValueError with the reason.

    Args:
        inputs: Linearly independent examples along the first axis: a tensor, an array, or a list of those or of images.
            Each is flattened, and none is rescaled.
        labels: One number for each example, with both signs among them. Under "logistic" they are ±1, or 0 and 1.
        loss: "mse" or "logistic".

    >>> c = stuck_network([[1, 0, 2], [0, 3, 1], [1, 1, 1]], [2, -1, 0])
    >>> c.loss(c.model(c.inputs), c.labels).backward()
    >>> max(float(p.grad.abs().max()) for p in c.model.parameters()) < 1e-14
    True
    """
    named = NamedLoss(one_of("loss", loss, ("mse", "logistic")))
    targets, data = checked_labels(labels, named), IndependentInputs(inputs)
    count, dimension = data.rows.shape
    if len(targets.values) != count:
        raise ValueError(f"there are {count:,} inputs but {len(targets.values):,} labels")
    with np.errstate(all="ignore"):
        weights, values, error = _realised(data, targets.direction)
    hidden = torch.from_numpy(weights)
    return Counterexample(
        model=network([hidden, hidden.new_zeros(1, count)], "relu"),
        inputs=torch.from_numpy(data.rows),
        labels=torch.from_numpy(targets.values)[:, None],
        loss=named,
        recipe=DataRecipe(
            family=ON_DATA,
            n=count,
            loss=str(named),
            width=count,
            seed=None,
            depth=1,
            activation="relu",
            dimension=dimension,
            condition=data.condition,
            effective_rank=float(effective_rank_of_spectrum(values)),
            relative_gradient=error,
        ),
    )


def coupled_features(labels: Floats) -> Floats:
    """F = I + y⁻y⁺ᵀ/‖y⁻‖² + y⁺y⁻ᵀ/‖y⁺‖², which is not negative and has Fᵀy = 0."""
    above, below = np.maximum(labels, 0), np.maximum(-labels, 0)
    return np.eye(len(labels)) + np.outer(below / (below @ below), above) + np.outer(above / (above @ above), below)


def _realised(data: IndependentInputs, labels: Floats) -> tuple[Floats, Floats, float]:
    """Weights whose computed features have all that is promised, with their singular values and relative gradient."""
    for features in _candidates(labels):
        wanted = np.where(features > 0, features, -1)
        weights = data.weights_for(wanted)
        reached = data.rows @ weights.T
        if not (np.abs(reached - wanted) < np.abs(wanted) / 100).all():
            continue
        computed = np.maximum(reached, 0)
        values = singular_values(computed)
        error = float(np.linalg.norm(labels @ computed) / (values[0] * np.linalg.norm(labels)))
        if error <= TOLERANCE and values[-2] > max(1000 * error, 1e-11) * values[0]:
            return weights, values, error
    sizes = np.abs(labels[labels != 0])
    raise ValueError(
        "such a network exists, but rounding in float64 would give it a gradient, a lower rank or a pre-activation on "
        f"the kink: the inputs have a condition number of {data.condition:.2g}, the largest input is "
        f"{data.size_ratio:.2g} times the smallest, and the largest label {1 / sizes.min():.2g} times. Leave out the "
        "examples that nearly depend on others, or that are extreme"
    )


def _candidates(labels: Floats) -> Iterator[Floats]:
    """Features of rank n − 1 that are orthogonal to the labels, the best first."""
    if np.count_nonzero(labels) == 1:
        # As in `silent`, no unit fires on the one example that has a label.
        yield np.diag(labels == 0).astype(np.float64)
        return
    features = coupled_features(labels)
    if not np.isfinite(features).all():
        return
    features = _flattest(features)
    # With no zero in Φ, no pre-activation need be negative. That makes the weights smaller, and so their rounding.
    lift = np.where(labels > 0, -labels[labels < 0].sum(), labels[labels > 0].sum())
    yield features + _LIFT * (lift / np.linalg.norm(lift))[:, None] / np.sqrt(len(labels))
    yield features
    # Where rounding would blur the smallest entries, they are switched off.
    yield np.where(features > 1e-10, features, 0)


def _flattest(features: Floats) -> Floats:
    """The units scaled by the power of their length that gives the highest effective rank.

    A label that dwarfs those of the other sign makes its unit long, and that one would swamp the spectrum.
    """
    lengths = np.linalg.norm(features, axis=0)
    if lengths.max() < 1.01 * lengths.min():
        return features
    gram = features.T @ features

    def flatness(scales: Floats) -> float:
        squares = np.linalg.eigvalsh(gram * scales * scales[:, None])
        return float(effective_rank_of_spectrum(np.sqrt(np.maximum(squares, 0))))

    return features * max((lengths**-power for power in (0, 1, 1.5)), key=flatness)
