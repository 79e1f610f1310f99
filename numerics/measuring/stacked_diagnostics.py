"""Every diagnostic of a stack of checkpoints on one task, from one forward and one backward pass."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import quantities
from ..engine.in_numpy.passes import Array, activation_derivative, backward, example_losses, forward
from ..engine.network import Architecture, Layers
from ..quantities import Columns, effective_rank_of_spectrum, energy_rank_of_spectrum
from .curvature import Hessians, eigenvalues

# Eigenvalues of ΦᵀΦ this far below the largest are rounding. Left in, they would break ties between equal ranks.
_ROUNDING = 1e-14


class Sample(NamedTuple):
    """The examples that one set of diagnostics sees. They use the first len(shares) rows."""

    shares: NDArray[np.float64]
    batches: NDArray[np.int64]
    """The rows in each mini-batch of the sampled estimator."""
    gram_rows: NDArray[np.int64]
    """The rows whose gradients stand in for a Hessian that is too large."""


class StackedDiagnostics:
    def __init__(
        self, network: Architecture, layers: Layers, inputs: Array, targets: Array, exact_hessian: bool, ranks: bool
    ) -> None:
        """`inputs` is as `forward` takes it. The eNTK and the exact Hessian are for networks with one output."""
        self._widths, self._passed = network.sizes[1:-1], forward(network, layers, inputs)
        self._losses, slopes = example_losses(network.loss, self._passed.outputs, targets)
        self._activation, self._ranks = network.activation, ranks
        self._kernel = self._hessians = None
        if network.loss == "mse":
            output_deltas = backward(network, self._passed, np.ones_like(self._passed.outputs))
            self._deltas = [deltas * slopes for deltas in output_deltas]
            self._kernel = self._gram(output_deltas, np.arange(len(targets))) if ranks else None
            self._hessians = Hessians(network, self._passed, output_deltas) if ranks and exact_hessian else None
        else:
            self._deltas = backward(network, self._passed, slopes.astype(inputs.dtype))
        pairs = zip(self._passed.inputs, self._deltas, strict=True)
        self._squared_examples = np.sum([_squared_rows(a) * _squared_rows(deltas) for a, deltas in pairs], axis=0)

    def of(self, sample: Sample, batch_size: int) -> Columns:
        """NaN throughout for a network whose loss is not finite."""
        columns = self._readiness(sample, batch_size)
        if self._ranks:
            columns |= self._representation(sample.shares) | self._curvature(sample)
            columns["frozen_fraction"] = self._frozen_fraction(len(sample.shares))
        return {name: np.where(np.isfinite(columns["loss"]), values, np.nan) for name, values in columns.items()}

    def _readiness(self, sample: Sample, batch_size: int) -> Columns:
        rows, shares = len(sample.shares), sample.shares
        loss = _mean(self._losses, shares)
        squared_gradient = np.zeros(len(loss))
        for inputs, deltas in zip(self._passed.inputs, self._deltas, strict=True):
            gradient = inputs[:, :rows].swapaxes(1, 2) @ (deltas[:, :rows] * shares[:, None].astype(deltas.dtype))
            squared_gradient += np.square(gradient, dtype=np.float64).sum(axis=(1, 2))
        exact = quantities.batch_second_moment(squared_gradient, _mean(self._squared_examples, shares), batch_size)
        sampled = quantities.readiness_factors(loss, squared_gradient, self._sampled_second_moment(sample.batches))
        factors = quantities.readiness_factors(loss, squared_gradient, exact)
        return {"loss": loss, **factors._asdict(), "readiness_sampled": sampled.readiness}

    def _sampled_second_moment(self, batches: NDArray[np.int64]) -> Array:
        """The mean of ‖ĝ‖² over the batches, each the mean of its block of the gradients' Gram matrix."""
        rows = int(batches.max()) + 1
        if rows**2 > batches.size * batches.shape[1]:
            return np.ascontiguousarray(self._gram(self._deltas, batches)).mean(axis=(1, 2, 3))
        counts = np.array([np.bincount(batch, minlength=rows) for batch in batches]) / batches.shape[1]
        return (self._gram(self._deltas, np.arange(rows)) * (counts.T @ counts / len(batches))).sum(axis=(1, 2))

    def _representation(self, shares: Array) -> Columns:
        hidden = [layer[:, : len(shares)] for layer in self._passed.hidden]
        activities = [np.zeros((len(hidden[0]), width)) for width in self._widths]
        for activity, layer in zip(activities, hidden, strict=True):
            activity[:, : layer.shape[2]] = shares.astype(layer.dtype) @ np.abs(layer)
        dormant = np.concatenate([quantities.dormant_units(activity) for activity in activities], axis=1)
        features = hidden[-1] * np.sqrt(shares)[:, None]
        if features.shape[1] > features.shape[2]:
            features = features.swapaxes(1, 2)
        squares = eigenvalues(features @ features.swapaxes(1, 2))
        spectrum = np.sqrt(np.where(squares < _ROUNDING * squares.max(axis=1, keepdims=True), 0, squares))
        return {
            "effective_rank": effective_rank_of_spectrum(spectrum),
            "energy_rank": energy_rank_of_spectrum(spectrum),
            "active_fraction": quantities.active_fraction(np.concatenate(activities, axis=1)),
            "dormant_fraction": dormant.mean(axis=1),
        }

    def _frozen_fraction(self, rows: int) -> Array:
        """The dead ReLUs that the forward pass left out are frozen too."""
        slopes = (activation_derivative(self._activation, z[:, :rows], 1) for z in self._passed.pre_activations[:-1])
        moving = sum((np.abs(slope).max(axis=1) >= quantities.FROZEN_SLOPE).sum(axis=1) for slope in slopes)
        return (sum(self._widths) - np.asarray(moving)) / sum(self._widths)

    def _curvature(self, sample: Sample) -> Columns:
        rows, matrices = len(sample.shares), {}
        if self._kernel is not None:
            # Weighting a row has the effect on the spectrum that repeating it has.
            matrices["entk_rank"] = self._kernel[:, :rows, :rows] * np.sqrt(np.outer(sample.shares, sample.shares))
        if self._hessians is None:
            matrices["hessian_rank"] = self._gram(self._deltas, sample.gram_rows)
        else:
            matrices["hessian_rank"] = self._hessians(sample.shares, self._deltas[-1][:, :rows])
        return {name: energy_rank_of_spectrum(eigenvalues(matrix)) for name, matrix in matrices.items()}

    def _gram(self, deltas: list[Array], rows: NDArray[np.int64]) -> Array:
        """Inner products between the gradients of the rows on the last axis of `rows`."""
        pairs = zip(self._passed.inputs, deltas, strict=True)
        return np.sum([_inner_products(inputs, rows) * _inner_products(delta, rows) for inputs, delta in pairs], axis=0)


def _inner_products(values: Array, rows: NDArray[np.int64]) -> Array:
    chosen = np.take(values, rows, axis=1).astype(np.float64, copy=False)
    return chosen @ chosen.swapaxes(-1, -2)


def _squared_rows(values: Array) -> Array:
    return np.einsum("...i,...i->...", values, values).astype(np.float64, copy=False)


def _mean(values: Array, shares: Array) -> Array:
    # Not a matrix product, whose rounding of one row would depend on how many rows there are.
    return (values[:, : len(shares)] * shares).sum(axis=1)
