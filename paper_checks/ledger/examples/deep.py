"""The letters of the theorem on deep networks, read off the torch models that `counterexample` builds."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call, grad, jacrev

from trainability.constructions.deep import RANGES
from trainability.constructions.matrices import deep_layers, existence
from trainability.constructions.symbolic_network import Array
from trainability.constructions.theorems import any_depth
from trainability.numerics.instances.counterexample import counterexample, preimage
from trainability.numerics.problem.losses import NamedLoss
from trainability.numerics.torch_compat import one_thread
from trainability.theory.checker.facts import h, repeats
from trainability.theory.checker.notation import d, eta, n, p
from trainability.theory.evaluation import STEPS_TRIED, Example
from trainability.theory.theorems.networks.definitions import DEEP, any_features, objective, primed_sequence, sequence

from ..meanings import FUNCTIONS
from .networks import by_step

SIZE, STEP_SIZE = 4, 0.1
DEPTHS = {"relu": 3, "leaky_relu": 2, "tanh": 2, "sigmoid": 2, "gelu": 1, "silu": 1}
"""The cost grows with the square of the number of weights. The measurements in torch go deeper."""


def _tensor(values: Array) -> Tensor:
    return torch.from_numpy(np.asarray(values, dtype=np.float64)).flatten()


class _TorchModel:
    """`balanced` as a function of all its hidden weights in one vector, with the positive examples first."""

    def __init__(self, activation: str, depth: int) -> None:
        built = counterexample("balanced", SIZE, depth=depth, activation=activation)
        order = built.labels[:, 0].argsort(descending=True, stable=True)
        self.layers, self._inputs, self.labels = built.model[:-1], built.inputs, built.labels[order]
        self.activation = built.model[1]
        self.start = torch.stack([each.detach()[order][:, order] for each in self.layers.parameters()]).flatten()
        self.slopes = cache(lambda weights: jacrev(self.features)(_tensor(np.array(weights))).numpy())

    def features(self, weights: Tensor) -> Tensor:
        names = [name for name, _ in self.layers.named_parameters()]
        return functional_call(self.layers, dict(zip(names, weights.view(-1, SIZE, SIZE), strict=True)), self._inputs)

    def loss(self, name: str) -> Callable[[Tensor, Tensor], Tensor]:
        return lambda weights, head: NamedLoss(name)(self.features(weights) @ head[:, None], self.labels)

    def descent(self, name: str) -> list[list[Array]]:
        """The hidden weights after each step, and the head."""
        path = [(self.start, torch.zeros_like(self.labels[:, 0]))]
        for _ in range(STEPS_TRIED):
            for_weights, for_head = grad(self.loss(name), argnums=(0, 1))(*path[-1])
            path.append((path[-1][0] - STEP_SIZE * for_weights, path[-1][1] - STEP_SIZE * for_head))
        return [[each.numpy() for each in values] for values in zip(*path, strict=True)]


@one_thread()
def deep_model(activation: str, depth: int) -> Example:
    model, outputs = _TorchModel(activation, depth), RANGES[activation]
    last_scale = outputs.peak / depth
    scale = outputs.saturated or last_scale

    def act(value: float) -> float:
        return float(model.activation(_tensor(np.array(value))))

    early = scale * (np.eye(SIZE, dtype=object) + outputs.offset / SIZE)
    wanted, carried = np.vectorize(preimage)(early, activation), [np.eye(SIZE)]
    for _ in range(STEPS_TRIED):
        carried.append(np.vectorize(act)(carried[-1] @ wanted) @ np.linalg.inv(early.astype(np.float64)))
    assert any_features.derivative
    values: dict[object, object] = {
        n: SIZE,
        h: SIZE // 2,
        d: SIZE,
        repeats: 1,
        p: len(model.start),
        any_depth.depth: depth,
        eta: STEP_SIZE,
        deep_layers.shift: outputs.offset,
        existence.scale: scale,
        any_depth.last_scale: last_scale,
        existence.labels: lambda: model.labels.numpy(),
        deep_layers.activation: act,
        deep_layers.preimage: cache(lambda level: preimage(level, activation)),
        deep_layers.carried: by_step(carried),
        any_features: lambda weights: model.features(_tensor(weights)).numpy(),
        any_features.derivative: lambda weights, weight: model.slopes(tuple(weights.flat))[..., weight],
    }
    for name, run in ("mse", map(sequence, DEEP.parameters)), ("logistic", map(primed_sequence, DEEP.parameters)):
        values |= dict(zip(run, map(by_step, model.descent(name)), strict=True))
        values[objective(DEEP, name).loss] = _measured(model.loss(name))
    return Example(f"the torch model of depth {depth} with {activation}", {**FUNCTIONS, **values})


def _measured(loss: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Array, Array, Array], float]:
    return lambda weights, head, labels: float(loss(_tensor(weights), _tensor(head)))
