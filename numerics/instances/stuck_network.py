"""A ReLU network that is stuck on the user's own data. The claim `stuck-on-any-data` has the mathematics.

For labels y it finds features Φ ≥ 0 of rank n − 1 with Φᵀy = 0, so that a zero head has no gradient. Since the inputs
are linearly independent, some first layer gives exactly those features.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.linalg import norm
from scipy.linalg import solve_triangular

from ..arguments import one_of
from ..problem.losses import NamedLoss
from ..quantities import Floats, effective_rank_of_spectrum, singular_values
from .counterexample import MOST_NUMBERS, Counterexample, DataRecipe
from .storing import network

MOST_EXAMPLES = 3072
"""As many CIFAR images as can be independent. Time grows as the cube of their number."""
_NEEDED = "the construction needs linearly independent inputs"
_DEPENDENT = 1e-13
"""An input that lies this near the span of those before it, for its size, lies in it but for rounding."""
TOLERANCE = 1e-8
"""Of ‖Φᵀy‖/(‖Φ‖‖y‖), which is 0 but for rounding."""
_LIFT = 0.01
"""The spectral norm of what is added to make every entry positive. It costs about 0.01 of the effective rank."""


def stuck_network(inputs: Any, labels: Any, loss: str = "mse") -> Counterexample:
    """A ReLU network of representation rank n − 1 that full-batch descent cannot move, on these n examples.

    It has one hidden layer of n units, no biases and a zero head, and no pre-activation lies on the kink. Data that
    admits no such network, or none that float64 can hold, raises a ValueError with the reason. Labels that are balanced
    between the signs give an effective rank of about n − 1.4, and lopsided ones less. The time grows as n³.

    In float64 the gradient is not exactly 0. The result's `recipe.relative_gradient` measures it, and is at most 10⁻⁸.
    It grows with `recipe.condition`, the inputs' condition number, and large steps amplify it.

    Args:
        inputs: Linearly independent examples along the first axis: a tensor, an array, or a list of those or of images.
            Each is flattened, and none is rescaled. There may be 3,072 of them, with 2²⁷ numbers in all.
        labels: One number for each example, with both signs among them. Under "logistic" they are ±1, or 0 and 1.
        loss: "mse" or "logistic".

    >>> c = stuck_network([[1, 0, 2], [0, 3, 1], [1, 1, 1]], [2, -1, 0])
    >>> c.loss(c.model(c.inputs), c.labels).backward()
    >>> max(float(p.grad.abs().max()) for p in c.model.parameters()) < 1e-14
    True
    """
    named = NamedLoss(one_of("loss", loss, ("mse", "logistic")))
    targets, rows = _checked_labels(_rows("labels", labels), named), _rows("inputs", inputs)
    n, dimension = rows.shape
    if n > dimension:
        raise ValueError(f"{_NEEDED}, and at most {dimension:,} of this dimension can be; got {n:,}")
    if n > MOST_EXAMPLES or 2 * rows.size > MOST_NUMBERS:
        raise ValueError(
            f"the inputs are too many: the limits are {MOST_EXAMPLES:,}, and {MOST_NUMBERS // 2:,} numbers"
        )
    if len(targets) != n:
        raise ValueError(f"there are {n:,} inputs but {len(targets):,} labels")
    # Divided by the largest, the labels have squares that neither overflow nor vanish.
    hidden, measured = _first_layer(rows, targets.ravel() / abs(targets).max())
    recipe = DataRecipe(
        family="stuck_network", n=n, loss=loss, width=n, seed=None, depth=1, activation="relu", **measured
    )
    model = network([hidden, hidden.new_zeros(1, n)], "relu")
    return Counterexample(model, torch.from_numpy(rows), torch.from_numpy(targets), named, recipe)


def coupled_features(labels: Floats) -> Floats:
    """F = I + y⁻y⁺ᵀ/‖y⁻‖² + y⁺y⁻ᵀ/‖y⁺‖², which is not negative and has Fᵀy = 0."""
    above, below = np.maximum(labels, 0), np.maximum(-labels, 0)
    return np.eye(len(labels)) + np.outer(below / (below @ below), above) + np.outer(above / (above @ above), below)


@np.errstate(all="ignore")
def _first_layer(rows: Floats, labels: Floats) -> tuple[torch.Tensor, dict[str, Any]]:
    """Weights W whose features relu(XWᵀ) keep every promise in float64, and what `DataRecipe` records of them."""
    # The units of a feature and the length of an input say nothing about independence, so both are evened out.
    sizes = abs(rows).max(1, keepdims=True, initial=1e-300)
    scales = np.where(rows.any(0), abs(rows / sizes).max(0), 1)
    basis, triangle = np.linalg.qr((rows / sizes / scales).T)
    if (is_dependent := abs(triangle.diagonal()) < _DEPENDENT).any():
        raise ValueError(f"{_NEEDED}, but input {is_dependent.argmax()} is zero, or a combination of those before it")
    condition = np.linalg.cond(triangle)
    for features in _candidates(labels):
        wanted = np.where(features > 0, features, -1)
        weights = (basis @ solve_triangular(triangle, wanted / sizes, trans="T", check_finite=False)).T / scales
        reached = rows @ weights.T
        if (abs(reached - wanted) < abs(wanted) / 100).all():
            values = singular_values(computed := reached.clip(0))
            error = norm(labels @ computed) / (values[0] * norm(labels))
            if error <= TOLERANCE and values[-2] > max(1000 * error, 1e-11) * values[0]:
                measured = {"condition": condition, "effective_rank": effective_rank_of_spectrum(values)}
                return torch.from_numpy(weights), {"dimension": len(scales), **measured, "relative_gradient": error}
    raise ValueError(
        "rounding in float64 would give the network a gradient, a lower rank or a pre-activation on the kink. Leave "
        "out the examples whose input or label is extreme in size, and those that nearly depend on others (the inputs' "
        f"condition number is {condition:.2g})"
    )


def _candidates(labels: Floats) -> Iterator[Floats]:
    """Features of rank n − 1 that are orthogonal to the labels, the best first."""
    if np.count_nonzero(labels) == 1:
        # As in `silent`, no unit fires on the one example that has a label.
        yield np.diag(labels == 0)
        return
    features = coupled_features(labels)
    if not np.isfinite(features).all():
        return
    features = _flattest(features)
    # With no zero in Φ, no pre-activation need be negative. That makes the weights smaller, and so their rounding.
    lift = np.where(labels > 0, -labels.clip(max=0).sum(), labels.clip(0).sum())[:, None]
    yield features + _LIFT * lift / norm(lift) / np.sqrt(len(labels))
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
    scaled = (features / lengths**power for power in (0, 1, 1.5))
    # The eigenvalues of ΦᵀΦ take much less time than the singular values of Φ.
    return max(
        scaled, key=lambda each: effective_rank_of_spectrum(abs(np.linalg.eigvalsh(each.T @ each)) ** 0.5).item()
    )


def _checked_labels(labels: Floats, loss: NamedLoss) -> Floats:
    """The labels as the network is trained on them."""
    if labels.shape[1] > 1:
        raise ValueError(f"the network has one output, so each label must be one number; got {labels.shape[1]}")
    if loss is NamedLoss.LOGISTIC:
        if not any(np.isin(labels, (lower, 1)).all() for lower in (-1, 0)):
            raise ValueError("under the logistic loss the labels must be ±1, or else 0 and 1")
        labels = np.where(labels > 0, 1.0, -1.0)
    if not (labels.min() < 0 < labels.max() or np.count_nonzero(labels) == 1 < len(labels)):
        raise ValueError(
            "the labels need both signs, or under the logistic loss both classes: otherwise a zero head is stuck only "
            "if no ReLU unit fires on any example whose label is not 0. Subtract their mean, or use the logistic loss"
        )
    return labels


def _rows(name: str, given: Any) -> Floats:
    """A copy in float64, with one flattened example to a row."""

    def plain(each: Any) -> Any:
        if isinstance(each, torch.Tensor):
            return (each.float() if each.dtype == torch.bfloat16 else each).to_dense().numpy(force=True)
        return each

    try:
        array = np.asarray(list(map(plain, given)) if isinstance(given, list | tuple) else plain(given))
        rows = array.reshape(len(array), -1).astype(np.float64, order="C", casting="same_kind")
    except (ValueError, TypeError) as error:
        raise ValueError(f"the {name} must be real numbers, of one shape for each example ({error})") from None
    if len(bad := np.argwhere(~np.isfinite(rows))):
        raise ValueError(f"the {name} hold NaN or infinity, first at example {bad[0, 0]}")
    return rows
