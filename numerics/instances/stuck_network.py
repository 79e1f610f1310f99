"""A ReLU network that is stuck on the user's own data. The claim `stuck-on-any-data` has the mathematics.

For labels y it finds features Φ ≥ 0 of rank n − 1 with Φᵀy = 0, so that a zero head has no gradient. Since the inputs
are linearly independent, some first layer gives exactly those features.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.linalg import norm
from scipy.linalg import solve_triangular

from ..arguments import one_of
from ..problem.losses import NamedLoss
from ..quantities import Floats, effective_rank_of_spectrum, singular_values
from .counterexample import MOST_NUMBERS, ON_DATA, Counterexample, DataRecipe, network

MOST_EXAMPLES = 3072
"""As many CIFAR images as can be independent. Time grows as the cube of their number."""
_NEEDED = "the construction needs linearly independent inputs"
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
    targets, (rows, precision) = _checked_labels(labels, named), _checked_inputs(inputs)
    if len(targets) != (n := len(rows)):
        raise ValueError(f"there are {n:,} inputs but {len(targets):,} labels")
    with np.errstate(all="ignore"):
        # Divided by the largest, the labels have squares that neither overflow nor vanish.
        weights, measured = _first_layer(rows, targets / abs(targets).max(), precision)
    recipe = DataRecipe(
        family=ON_DATA, n=n, loss=str(named), width=n, seed=None, depth=1, activation="relu", **measured
    )
    hidden = torch.from_numpy(weights)
    model = network([hidden, hidden.new_zeros(1, n)], "relu")
    return Counterexample(model, torch.from_numpy(rows), torch.from_numpy(targets[:, None]), named, recipe)


def coupled_features(labels: Floats) -> Floats:
    """F = I + y⁻y⁺ᵀ/‖y⁻‖² + y⁺y⁻ᵀ/‖y⁺‖², which is not negative and has Fᵀy = 0."""
    above, below = np.maximum(labels, 0), np.maximum(-labels, 0)
    return np.eye(len(labels)) + np.outer(below / (below @ below), above) + np.outer(above / (above @ above), below)


def _first_layer(rows: Floats, labels: Floats, precision: float) -> tuple[Floats, dict[str, Any]]:
    """Weights W whose features relu(XWᵀ) keep every promise in float64, and what `DataRecipe` records of them."""
    # The units of a feature and the length of an input say nothing about independence, so both are evened out.
    sizes = abs(rows).max(1, keepdims=True)
    scales = np.where(rows.any(0), abs(rows / sizes).max(0), 1)
    basis, triangle = np.linalg.qr((rows / sizes / scales).T)
    values = np.linalg.svd(triangle, compute_uv=False)
    if (rank := (values > precision * values[0]).sum()) < len(rows):
        raise ValueError(f"{_NEEDED}, but to within rounding these {len(rows):,} have rank {rank:,}")
    condition = values[0] / values[-1]
    for features in _candidates(labels):
        wanted = np.where(features > 0, features, -1)
        weights = (basis @ solve_triangular(triangle, wanted / sizes, trans="T", check_finite=False)).T / scales
        reached = rows @ weights.T
        if (abs(reached - wanted) < abs(wanted) / 100).all():
            values = singular_values(computed := reached.clip(0))
            error = norm(labels @ computed) / (values[0] * norm(labels))
            if error <= TOLERANCE and values[-2] > max(1000 * error, 1e-11) * values[0]:
                measured = {"condition": condition, "effective_rank": float(effective_rank_of_spectrum(values))}
                return weights, {"dimension": len(scales), **measured, "relative_gradient": error}
    raise ValueError(
        "such a network exists, but rounding in float64 would give it a gradient, a lower rank or a pre-activation on "
        f"the kink: the inputs have a condition number of {condition:.2g}, the largest input is "
        f"{sizes.max() / sizes.min():.2g} times the smallest, and the largest label "
        f"{1 / abs(labels[labels != 0]).min():.2g} times. Leave out the examples that nearly depend on others, or that "
        "are extreme"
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
    yield features + _LIFT * (lift / norm(lift))[:, None] / np.sqrt(len(labels))
    yield features
    # Where rounding would blur the smallest entries, they are switched off.
    yield np.where(features > 1e-10, features, 0)


def _flattest(features: Floats) -> Floats:
    """The units scaled by the power of their length that gives the highest effective rank.

    A label that dwarfs those of the other sign makes its unit long, and that one would swamp the spectrum.
    """
    lengths = norm(features, axis=0)
    if lengths.max() < 1.01 * lengths.min():
        return features
    gram = features.T @ features

    def flatness(scales: Floats) -> float:
        squares = np.linalg.eigvalsh(gram * scales * scales[:, None])
        return float(effective_rank_of_spectrum(np.sqrt(np.maximum(squares, 0))))

    return features * max((lengths**-power for power in (0, 1, 1.5)), key=flatness)


def _checked_inputs(inputs: Any) -> tuple[Floats, float]:
    """X, with one flattened example to a row, and the relative size of a singular value that is only rounding."""
    given = _array("inputs", inputs)
    count, dimension = len(given), given[0].size
    if count > dimension:
        raise ValueError(f"{_NEEDED}, and at most {dimension:,} of this dimension can be; got {count:,}")
    if count > MOST_EXAMPLES or 2 * given.size > MOST_NUMBERS:
        raise ValueError(
            f"{count:,} inputs of dimension {dimension:,} are too many; the limits are {MOST_EXAMPLES:,} inputs, "
            f"and {MOST_NUMBERS // 2:,} numbers in all"
        )
    rows = _finite_rows("inputs", given)
    # The two commonest causes of dependence are named.
    seen: dict[bytes, int] = {}
    for number, row in enumerate(rows):
        if not row.any():
            raise ValueError(f"{_NEEDED}, but input {number} is zero")
        if (first := seen.setdefault(hashlib.sha256(row.data).digest(), number)) != number:
            raise ValueError(f"{_NEEDED}, but inputs {first} and {number} are equal")
    # Inputs in a narrower float that are dependent but for their own rounding count as dependent.
    return rows, 2.0**-23 if given.dtype.kind == "f" and given.itemsize < 8 else 2.0**-52 * dimension


def _checked_labels(labels: Any, loss: NamedLoss) -> Floats:
    """The labels as the network is trained on them.

    If all have one sign, Φ ≥ 0 and Φᵀy = 0 make Φ zero on each example whose label is not 0.
    """
    given = _array("labels", labels)
    if given.size != len(given):
        raise ValueError(f"the network has one output, so each label must be one number; got the shape {given.shape}")
    values = _finite_rows("labels", given).ravel()
    if loss is NamedLoss.LOGISTIC:
        if not (set(values) <= {-1, 1} or set(values) <= {0, 1}):
            raise ValueError("under the logistic loss the labels must be ±1, or else 0 and 1")
        values = np.where(values > 0, 1.0, -1.0)
    count, one_sign = np.count_nonzero(values), values.min() >= 0 or values.max() <= 0
    if not count:
        raise ValueError("the labels are all 0, so a zero head already fits them: there is no loss to be stuck at")
    if len(values) < 2:
        raise ValueError("one example is too few: rank n − 1 would leave the network no features")
    if one_sign and loss is NamedLoss.LOGISTIC:
        raise ValueError(
            "the labels are all of one class, so any ReLU unit that fires gives the head a gradient and no such "
            "network exists: the labels need both signs"
        )
    if one_sign and count > 1:
        raise ValueError(
            f"no label is {'negative' if values.max() > 0 else 'positive'}, so a zero head is stuck only if no ReLU "
            f"unit fires on the {count:,} examples whose label is not 0, which leaves a rank of at most "
            f"{len(values) - count:,}: the labels need both signs. Subtract their mean, or for two classes use the "
            "logistic loss"
        )
    return values


def _array(name: str, value: Any) -> np.ndarray:
    def plain(each: Any) -> Any:
        if isinstance(each, torch.Tensor):
            return (each.float() if each.dtype == torch.bfloat16 else each).to_dense().numpy(force=True)
        return each

    try:
        array = np.asarray(list(map(plain, value)) if isinstance(value, list | tuple) else plain(value))
    except ValueError:
        raise ValueError(f"the {name} must all have one shape") from None
    if array.dtype.kind not in "biuf" or array.ndim == 0:
        raise TypeError(f"{name} must be a tensor, an array or a list of real numbers, got {type(value).__name__}")
    if array.size == 0:
        raise ValueError(f"there are no {name}")
    return array


def _finite_rows(name: str, array: np.ndarray) -> Floats:
    """A copy in float64, with each example flattened."""
    if len(bad := np.argwhere(~np.isfinite(array))):
        raise ValueError(f"the {name} hold NaN or infinity, first at example {bad[0, 0]}")
    return np.array(array, np.float64, order="C").reshape(len(array), -1)
