"""The exact Hessian of the mse loss, and the eigenvalues of matrices that dead units leave mostly zero."""

import numpy as np

from ..engine.in_numpy.passes import Array, Forward, activation_derivative
from ..engine.network import Architecture


def eigenvalues(matrices: Array) -> Array:
    """Of each symmetric matrix of a stack, in no order. Zero rows are left out of the work; NaN where not finite."""
    finite, used = np.isfinite(matrices).all(axis=(1, 2)), matrices.any(axis=2)
    used_first, sizes = np.argsort(~used, axis=1, kind="stable"), used.sum(axis=1) * finite
    values = np.zeros(used.shape)
    values[~finite] = np.nan
    for size in np.unique(sizes[sizes > 0]):
        members = np.flatnonzero(sizes == size)
        rows = used_first[members, :size]
        values[members, :size] = np.linalg.eigvalsh(matrices[members[:, None, None], rows[:, :, None], rows[:, None]])
    return values


class Hessians:
    """Hessians of a stack of networks with one output f, for any weighting of the examples.

    With residuals r, the Hessian of r² is 2∇f∇fᵀ + 2r∇²f. In ∇²f, each layer's weights pair with the earlier
    parameters that move the layer's inputs, and each unit of a smooth activation adds its own curvature.
    """

    def __init__(self, network: Architecture, passed: Forward, output_deltas: list[Array]) -> None:
        """`output_deltas` are the derivatives of f by each layer's pre-activations."""
        self._deltas = output_deltas
        count, rows = passed.outputs.shape[:2]
        self._moved_inputs: list[Array] = []
        self._bends: list[tuple[Array, Array]] = []
        # The derivative of a layer's pre-activations by the parameters up to it: (networks, rows, units, parameters).
        moved = np.zeros((count, rows, network.sizes[1], 0))
        for index, (inputs, z) in enumerate(zip(passed.inputs[:-1], passed.pre_activations, strict=False)):
            width, earlier = z.shape[2], moved.shape[3]
            moved = np.concatenate([moved, np.zeros((count, rows, width, inputs.shape[2] * width))], axis=3)
            for unit in range(width):
                moved[:, :, unit, earlier + unit :: width] = inputs
            above = passed.layers[index + 1][:, :-1].swapaxes(1, 2)
            curvature = activation_derivative(network.activation, z, 2)
            if curvature.any():
                self._bends.append((moved, output_deltas[index + 1] @ above * curvature))
            self._moved_inputs.append(moved * activation_derivative(network.activation, z, 1)[..., None])
            moved = above[:, None] @ self._moved_inputs[-1]
        self._jacobian = np.concatenate([moved[:, :, 0], passed.inputs[-1]], axis=2)

    def __call__(self, shares: Array, loss_slopes: Array) -> Array:
        """For the first len(shares) rows, given the loss's derivative 2r by the output on each."""
        rows = len(shares)
        jacobian, pulls = self._jacobian[:, :rows], loss_slopes * shares[:, None]
        count = len(jacobian)
        hessians = jacobian.swapaxes(1, 2) @ (jacobian * (2 * shares[:, None]))
        for moved, deltas in zip(self._moved_inputs, self._deltas[1:], strict=True):
            fan_in, earlier = moved.shape[2:]
            block = (deltas[:, :rows] * pulls).swapaxes(1, 2) @ moved[:, :rows].reshape(count, rows, -1)
            block = block.reshape(count, -1, fan_in, earlier).swapaxes(1, 2).reshape(count, -1, earlier)
            weights = slice(earlier, earlier + block.shape[1])
            hessians[:, weights, :earlier] += block
            hessians[:, :earlier, weights] += block.swapaxes(1, 2)
        for moved, bends in self._bends:
            reach = moved.shape[3]
            weighted = (moved[:, :rows] * (bends[:, :rows] * pulls)[..., None]).reshape(count, -1, reach)
            hessians[:, :reach, :reach] += weighted.swapaxes(1, 2) @ moved[:, :rows].reshape(count, -1, reach)
        return hessians
