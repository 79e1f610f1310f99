"""What a model is compared with: its own architecture freshly initialised, another model, or a factory's models."""

import copy
import inspect
import math
from collections.abc import Callable, Collection
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn, optim

from ..generators import seeded
from ..problem.copying import Copier
from ..problem.initialisation import Initialiser
from ..problem.model import ModelCopy
from ..problem.tensors import Weights
from ..seeds import Purpose, derived_seed
from ..torch_compat import MODULE_TABLES, has_step_hooks, unwrapped_model, unwrapped_optimizer
from ..training.loop import Start
from ..training.optimizers import OptimizerLike

Reference = nn.Module | Callable[[], nn.Module] | None
_NOT_COMPARED = dict.fromkeys([*MODULE_TABLES, "training"])
_SIGMAS = 5
_SMALLEST, _ALWAYS_USUAL = 0.008, 0.11
"""Root mean squares: just under that of N(0, 0.01²), and just over that of N(0, 0.1²)."""
_LARGEST_GAIN = 1.8
"""Just over 5/3, the largest that torch recommends."""


class References:
    """A reference for each repeat."""

    def __init__(
        self, model: nn.Module, private: ModelCopy, trained: Collection[str], given: Reference, seed: int
    ) -> None:
        """`private` is our copy of the model. Without a `given` reference, its `trained` weights are drawn afresh."""
        if not (given is None or callable(given)):
            raise TypeError(f"reference must be a model or a function that builds one, got {type(given).__name__}")
        self._model, self._private, self._given = model, private, given
        self._seed = partial(derived_seed, seed, Purpose.FRESH_WEIGHTS)
        self.is_drawn = not isinstance(given, nn.Module)
        """Whether each repeat has an initialisation of its own."""
        self.description = "models fresh from the factory" if self.is_drawn else "the given model"
        # One is made now, so that a reference that cannot be made fails before any training.
        if given is None:
            self._initialiser = Initialiser(private, trained)
            self._own_scale = _has_own_initialisation(private.weights, self._initialiser(self._seed(0)))
            self.description = "a fresh initialisation" + " at the model's own scale" * self._own_scale
        self.module = lru_cache(1)(self._module)
        """The given model, or the factory's for a repeat."""
        self.shares_modules = given is None or _computes_alike(model, self.module(0))
        """Whether a reference is only another `start` for the model's modules. If not, it is a `module` of its own."""

    def start(self, repeat: int) -> Start:
        """The reference's weights and buffers, without an optimiser's state, which belongs to the model's."""
        private = self._private
        if self._given is None:
            drawn = self._initialiser(self._seed(repeat))
            tensors = _shuffled(private.weights, drawn, self._seed(repeat)) if self._own_scale else drawn
        elif _computes_alike(self._model, built := self.module(repeat)):
            held = _tensors(built)
            tensors = {
                name: held[name].detach().to(each) for name, each in (private.weights | private.buffers()).items()
            }
        else:
            raise ValueError("the reference function must build the same architecture each time")
        return Start(tensors, keeps_state=False)

    def _module(self, repeat: int) -> nn.Module:
        if isinstance(self._given, nn.Module):
            return self._given
        with seeded(self._seed(repeat)):
            built = self._given()  # type: ignore[misc]
        if not isinstance(built, nn.Module):
            raise TypeError(f"the reference function must return a torch.nn.Module, got {type(built).__name__}")
        if all(each.device == self._private.device for each in built.parameters()):
            return built
        # A copy, since the function may return a model that the user holds.
        return copy.deepcopy(built).to(self._private.device)

    def carried_over(self, other: nn.Module, loss: Any, optimizer: OptimizerLike | None) -> tuple[Any, Any]:
        """The loss and the optimiser for another module: where they refer to the model's parts, they get its own."""
        ours, theirs = (dict(unwrapped_model(each).named_modules()) | _tensors(each) for each in (self._model, other))
        pairs = [(self._model, other), *((part, theirs[name]) for name, part in ours.items() if name in theirs)]
        live, optimizer = isinstance(optimizer, optim.Optimizer), unwrapped_optimizer(optimizer)
        if live and _shapes(self._model) != _shapes(other):
            optimizer = _with_same_settings(optimizer)
        return Copier(pairs)(loss), Copier(pairs, everything=True)(optimizer)


def _with_same_settings(live: Any) -> OptimizerLike:
    kind: Callable[..., optim.Optimizer] = type(live)
    accepted = set(inspect.signature(kind).parameters) - {"params"}
    first, *rest = ({key: group[key] for key in accepted & group.keys()} for group in live.param_groups)
    if has_step_hooks(live) or any(each != first for each in rest):
        raise ValueError(
            "the reference has other weights than the model, so the optimiser's groups and hooks do not fit it: "
            "pass a function from parameters to an optimiser"
        )
    return partial(kind, **first)


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    return dict(unwrapped_model(model).named_parameters()) | dict(unwrapped_model(model).named_buffers())


def _shapes(model: nn.Module) -> dict[str, Any]:
    return {name: None if nn.parameter.is_lazy(each) else each.shape for name, each in _tensors(model).items()}


def _computes_alike(model: nn.Module, other: nn.Module) -> bool:
    """Whether the model's modules, given the other's trainable weights and buffers, are certain to be the other."""
    frozen = [name for name, each in unwrapped_model(model).named_parameters() if not each.requires_grad]

    def fixed_parts(own: nn.Module) -> dict[str, Any]:
        modules, held = unwrapped_model(own).named_modules(), _tensors(own)
        settings = {name: vars(each) | _NOT_COMPARED | {"__class__": type(each)} for name, each in modules}
        return settings | {name: held[name] for name in frozen}

    return _shapes(model) == _shapes(other) and _equal(fixed_parts(model), fixed_parts(other))


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return torch.equal(first, second.to(first))
    if isinstance(first, dict) and isinstance(second, dict):
        return list(first) == list(second) and all(_equal(first[key], second[key]) for key in first)
    try:
        return bool(first is second or first == second)
    except (RuntimeError, ValueError):  # Comparing values that hold arrays gives no single True or False.
        return False


def _has_own_initialisation(weights: Weights, default: Weights) -> bool:
    """Whether all the weights look like independent draws at a usual scale, and not all at that of this `default`.

    Such a network is still at an initialisation of its author's own, such as Kaiming's or N(0, 0.02²). The usual
    schemes learn at different speeds, which is no loss of plasticity, so its reference is drawn at its own scale.
    """
    pairs = [(weights[name].detach(), fresh) for name, fresh in default.items() if name in weights and fresh.numel()]
    matrices = [pair for pair in pairs if pair[0].ndim > 1]
    return (
        all(_is_usual_vector(*pair) for pair in pairs if pair[0].ndim < 2)
        and (
            all(_is_usual_matrix(*pair, place, len(matrices)) for place, pair in enumerate(matrices))
            or all(_is_kaiming_by_fan_out(own) for own, _ in matrices)
        )
        and any(_differ_in_scale(*pair) for pair in pairs)
    )


def _shuffled(weights: Weights, default: Weights, seed: int) -> Weights:
    """The `default` draw, with the model's own entries in a random order wherever their scale is another."""
    generator, drawn = torch.Generator().manual_seed(seed), default.copy()
    for name, fresh in default.items():
        if name in weights and fresh.numel() and _differ_in_scale(own := weights[name].detach(), fresh):
            order = torch.randperm(own.numel(), generator=generator, device="cpu")
            drawn[name] = own.flatten()[order.to(own.device)].view(own.shape)
    return drawn


def _scale(values: Tensor) -> float:
    return float(values.norm()) / math.sqrt(values.numel())


def _differ_in_scale(own: Tensor, fresh: Tensor) -> bool:
    smaller, larger = sorted((_scale(own), _scale(fresh)))
    return larger - smaller > larger * min(0.03 + _SIGMAS / math.sqrt(own.numel()), 0.999)


def _is_usual_vector(own: Tensor, fresh: Tensor) -> bool:
    """A norm's gain is left as it was, and a bias is small."""
    if fresh.any() and len(fresh.unique()) == 1 and fresh.numel() > 1:
        return float((own - fresh).abs().max()) <= _ALWAYS_USUAL
    if own.numel() < 8:
        return float(own.abs().max()) <= 1
    centred = abs(float(own.mean())) <= _SIGMAS * _scale(own) / math.sqrt(own.numel())
    return -0.01 <= float(own.min()) == float(own.max()) <= _ALWAYS_USUAL or (
        centred and _scale(own) <= max(1.5 * _scale(fresh), _ALWAYS_USUAL)
    )


def _is_usual_matrix(own: Tensor, fresh: Tensor, place: int, count: int) -> bool:
    rows, scale = own.flatten(1), _scale(own)
    fan_in, fan_out = rows.shape[1], len(own) * own[0, 0].numel()
    is_head = place > 0 and (place == count - 1 or (scale > 0 and 4 * fan_out <= fan_in))
    least = 0 if is_head else min(_SMALLEST, _scale(fresh) / 4)
    fan = min(fan_in, fan_out) if own.ndim > 2 else min(fan_in, (fan_in + fan_out) / 2)
    most = max(_LARGEST_GAIN / math.sqrt(fan), _scale(fresh), _ALWAYS_USUAL) * (1 + 2 / math.sqrt(own.numel()))
    return least <= scale <= most and (not scale or _looks_independent(rows / scale))


def _is_kaiming_by_fan_out(own: Tensor) -> bool:
    """That makes a narrow head so large that only the exact scale tells it from a fault."""
    rows = own.flatten(1) / math.sqrt(2 / (len(own) * own[0, 0].numel()))
    return abs(_scale(rows) - 1) <= _SIGMAS / math.sqrt(2 * own.numel()) and _looks_independent(rows / _scale(rows))


def _looks_independent(rows: Tensor) -> bool:
    """Of a matrix of unit scale. Training, and a dead layer, show in the sums and the lengths of its rows."""
    count, length = rows.shape
    slack = 1 + _SIGMAS * math.sqrt(2 / count) + 10 / count
    sums, squares = rows.sum(1) / math.sqrt(length), (rows.square().sum(1) - length) / math.sqrt(2 * length)
    return abs(float(sums.sum())) <= _SIGMAS * math.sqrt(count) and max(_scale(sums), _scale(squares)) ** 2 <= slack
