"""What a model is compared with: its own architecture freshly initialised, another model, or a factory's models."""

import copy
import inspect
from collections.abc import Callable, Collection
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn, optim

from ..generators import seeded
from ..problem.copying import Copier
from ..problem.initialisation import Initialiser
from ..problem.model import ModelCopy
from ..seeds import Purpose, derived_seed
from ..torch_compat import MODULE_TABLES, has_step_hooks, unwrapped_model, unwrapped_optimizer
from ..training.loop import Start
from ..training.optimizers import OptimizerLike

Reference = nn.Module | Callable[[], nn.Module] | None
Series = Callable[[int], Start]
"""Gives the start of each repeat."""
_NOT_COMPARED = dict.fromkeys([*MODULE_TABLES, "training"])
_OTHER_SCHEMES = nn.init.kaiming_normal_, partial(nn.init.normal_, std=0.02)
"""The usual initialisations of a matrix, beside torch's own. They start the biases at 0."""
_MOST_BARE = 0.25
"""If more of the model than this cannot be drawn, the reference is too much like it to show `kept`."""


class References:
    """A reference for each repeat, under each initialisation that the model may have had."""

    def __init__(
        self, model: nn.Module, private: ModelCopy, trained: Collection[str], seed: int, given: Reference
    ) -> None:
        """`private` is our copy of the model. Without a `given` reference, its `trained` weights are drawn afresh."""
        if not (given is None or callable(given)):
            raise TypeError(f"reference must be a model or a function that builds one, got {type(given).__name__}")
        self._model, self._private, self._given = model, private, given
        self._seed = partial(derived_seed, seed, Purpose.FRESH_WEIGHTS)
        self.is_drawn = not isinstance(given, nn.Module)
        """Whether each repeat has an initialisation of its own."""
        self.series: list[Series] = [self.start]
        """For each initialisation that is tried, the start of each repeat."""
        self.bare: list[str] = []
        """The weights that nothing draws, which keep the model's values."""
        self.is_mostly_fresh = True
        # One is made now, so that a reference that cannot be made fails before any training.
        if given is None:
            self._settle_schemes(trained)
        self.module = lru_cache(1)(self._module)
        """The given model, or the factory's for a repeat."""
        self.shares_modules = given is None or _computes_alike(model, self.module(0))
        """Whether a reference is only another `start` for the model's modules. If not, it is a `module` of its own."""

    def _settle_schemes(self, trained: Collection[str]) -> None:
        self._initialiser = Initialiser(self._private, trained)
        drawn, weights = self._initialiser(self._seed(0)), self._private.weights
        self.bare = [name for name in trained if name not in drawn]
        bare, whole = (sum(weights[name].numel() for name in names) for names in (self.bare, trained))
        self.is_mostly_fresh = bare <= _MOST_BARE * whole
        # What torch does not draw at random, such as a norm's gain, is the same under every scheme.
        other = self._initialiser(self._seed(1))
        self._unstated = [
            name for name in self._initialiser.unstated if name in drawn and not torch.equal(drawn[name], other[name])
        ]
        if self._unstated:
            self.series += [partial(self._under, scheme) for scheme in _OTHER_SCHEMES]

    @property
    def description(self) -> str:
        if self._given is not None:
            return "new models from your function" if self.is_drawn else "the given model"
        how = "in up to three usual ways" if self._unstated else "as it or its library states"
        return f"the model, initialised afresh {how}"

    def start(self, repeat: int) -> Start:
        """The reference's weights and buffers, without an optimiser's state, which belongs to the model's."""
        private = self._private
        if self._given is None:
            tensors = self._initialiser(self._seed(repeat))
        elif _computes_alike(self._model, built := self.module(repeat)):
            held = _tensors(built)
            tensors = {
                name: held[name].detach().to(each) for name, each in (private.weights | private.buffers()).items()
            }
        else:
            raise ValueError("the reference function must build the same architecture each time")
        return Start(tensors, keeps_state=False)

    def _under(self, scheme: Callable[..., Tensor], repeat: int) -> Start:
        start, random = self.start(repeat), torch.Generator(self._private.device).manual_seed(self._seed(repeat))
        for name in self._unstated:
            # A weight norm's lengths, and what a parametrization holds, are no matrices of their own.
            weight, own = start.tensors[name], name.rpartition(".")[2]
            if "bias" in own:
                weight.zero_()
            elif weight.ndim > 1 and not own.startswith("original") and not own.endswith(("_g", "_v")):
                scheme(weight, generator=random)
        return start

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
