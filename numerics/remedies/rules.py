"""The remedies: first those that act on the weights, then those that replace hidden units. This needs no torch."""

import math
from fractions import Fraction
from functools import cache, lru_cache, reduce
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveInt

from ..settings import Rate
from .remedy import GradientLearner, LayerStatistics, Learner, Remedy, RemedyState, StepRule

_FIRST_ITERATIONS = 20
"""The power iterations with which `Spectral` starts."""
_LEAST_EXAMPLES = 64
"""`ReDo` judges a unit on at least so many."""
_SHORTEST, _LONGEST = 100, 20_000
"""The range in which a patience of `SelfNormalizedResets` adapts."""
_FAR_AHEAD = 1024
"""Beyond so many steps, a lower bound will do for the wait of `ContinualBackprop`."""


# Loshchilov and Hutter (2019).
class WeightDecay(Remedy):
    """θ ← (1 − α × weight_decay)θ in each step, as in AdamW, where α is the optimiser's current step size."""

    weight_decay: Rate = Field(0.01, description="Decoupled weight decay of the weight_decay remedy.")

    on_engine = True
    grid = {"weight_decay": (0.001, 0.01, 0.1)}

    def step_rule(self, learner: Learner, state: RemedyState) -> StepRule:
        return StepRule(decay=self.weight_decay)


# Ash and Adams (2020), with the perturbation of Kumar, Marklund and Van Roy (2023).
class ShrinkPerturb(Remedy):
    """θ ← shrink × θ + perturb × θ′, where θ′ is a new initialisation each time. The optimiser's state stays.

    It acts between tasks, or with `every` after each so many steps.
    """

    shrink: Rate = Field(0.8, le=1, description="shrink_perturb multiplies the weights by this between tasks.")
    perturb: Rate = Field(0.1, description="shrink_perturb then adds this multiple of fresh initial weights.")
    every: NonNegativeInt = Field(0, description="If not 0, shrink_perturb acts after each so many steps instead.")

    on_engine = True
    grid = {"shrink": (0.5, 0.8, 0.95)}

    @classmethod
    def options(cls) -> dict[str, str]:
        return {"shrink": "shrink", "perturb": "perturb", "shrink_every": "every"}

    def steps_until_due(self, learner: Learner, state: RemedyState) -> int | None:
        return self.every or None

    def after_step(self, learner: Learner, state: RemedyState) -> None:
        fresh = learner.fresh_weights(learner.weights)
        for name, weight in learner.weights.items():
            weight *= self.shrink
            weight += self.perturb * fresh[name]

    def between_tasks(self, learner: Learner, state: RemedyState) -> None:
        if not self.every:
            self.after_step(learner, state)


# Regenerative regularisation, by Kumar, Marklund and Van Roy (2023).
class L2Init(Remedy):
    """Train as if the loss had the term (strength/2)‖θ − θ₀‖², where θ₀ are the weights when it is attached.

    The gains and offsets of normalisations are left out.
    """

    strength: Rate = Field(0.001, description="How strongly l2_init pulls the weights towards their initial values.")

    on_engine = True
    grid = {"strength": (0.0001, 0.001, 0.01)}
    option_prefix = "l2_init_"

    def start(self, learner: Learner) -> RemedyState:
        pulled = [name for name, role in learner.roles.items() if role.kind not in ("gain", "offset")]
        return {"initial": learner.copy_weights(pulled)}

    def step_rule(self, learner: Learner, state: RemedyState) -> StepRule:
        return StepRule(pull=self.strength, targets=state["initial"])


# Elsayed, Lan, Lyle and Mahmood (2024).
class WeightClipping(Remedy):
    """After each step, clamp each layer's weights and biases to ±kappa/√(inputs to a unit).

    torch's default initialisation fills that range for kappa = 1, and Kaiming's for kappa = √6. Embeddings and
    normalisations have no such scale, and are left out.
    """

    kappa: Rate = Field(2.0, gt=0, description="weight_clipping keeps each weight within this over √(fan-in).")

    on_engine = True
    grid = {"kappa": (1.0, 2.0, 5.0)}
    option_prefix = "clipping_"

    def step_rule(self, learner: Learner, state: RemedyState) -> StepRule:
        roles = learner.roles.items()
        return StepRule(bounds={name: self.kappa / math.sqrt(role.fan_in) for name, role in roles if role.fan_in})


# The projection of Normalize-and-Project, by Lyle et al. (2024).
class NormalizeProject(Remedy):
    """W ← W × ‖W₀‖/‖W‖ for each matrix W, where W₀ is its value when the remedy is attached.

    The method's other half is a normalisation before each nonlinearity, which the model must bring: only then does
    the projection leave the function as it is. A matrix that starts at zero is left out.
    """

    every: PositiveInt = Field(1, description="Steps between the projections of normalize_project.")

    grid = {"every": (1, 100, 1000)}
    option_prefix = "project_"

    def start(self, learner: Learner) -> RemedyState:
        matrices = [name for name, role in learner.roles.items() if role.kind == "matrix"]
        return {"norms": {name: norm for name in matrices if (norm := float(learner.weights[name].norm()))}}

    def steps_until_due(self, learner: Learner, state: RemedyState) -> int:
        return self.every

    def after_step(self, learner: Learner, state: RemedyState) -> None:
        for name, initial in state["norms"].items():
            weight = learner.weights[name]
            weight *= (initial / weight.norm()).nan_to_num(posinf=1.0)


# Lewandowski et al. (2025).
class Spectral(Remedy):
    """Train as if the loss had the term strength × Σ [(σ₁(W)² − 1)² + ‖b‖⁴ + ‖γ − 1‖²].

    W is each matrix, with a kernel flattened to one row for each channel, and σ₁ its largest singular value. b is each
    bias, and γ each gain of a normalisation. σ₁ follows W by one power iteration in each step.
    """

    strength: Rate = Field(0.001, description="Weight of the penalty of spectral.")

    grid = {"strength": (0.0001, 0.001, 0.01)}
    option_prefix = "spectral_"

    def start(self, learner: Any) -> RemedyState:
        vectors = {}
        for name, role in learner.roles.items():
            if role.kind == "matrix":
                matrix = learner.weights[name].flatten(1)
                vectors[name] = learner.noise(matrix[0])
                for _ in range(_FIRST_ITERATIONS):
                    _power_iteration(matrix, vectors[name])
        return {"vectors": vectors}

    def before_step(self, learner: GradientLearner, state: RemedyState) -> None:
        for name, weight in learner.weights.items():
            kind = learner.roles[name].kind
            if kind == "matrix":
                right = state["vectors"][name]
                left, sigma = _power_iteration(weight.flatten(1), right)
                slope = 4 * self.strength * sigma * (sigma**2 - 1)
                learner.add_to_gradient(name, (slope * left).outer(right).view(weight.shape))
            elif kind == "bias":
                learner.add_to_gradient(name, 4 * self.strength * weight.square().sum() * weight)
            elif kind == "gain":
                learner.add_to_gradient(name, 2 * self.strength * (weight - 1))


def _power_iteration(matrix: Any, right: Any) -> tuple[Any, Any]:
    """Improve the right singular vector in place, unless the matrix is zero. Return the left one, and σ₁."""
    left = matrix @ right
    left = (left / left.norm()).nan_to_num()
    image = left @ matrix
    sigma = image.norm()
    right.copy_((image / sigma).where(sigma > 0, right))
    return left, sigma


# Utility-based perturbed gradient descent, by Elsayed and Mahmood (2024).
class UPGD(Remedy):
    """Useful weights are protected from the step, and the others are perturbed.

    Each weight's utility is U ← decay × U + (1 − decay)(−gθ). With M the network's largest U, its protection after t
    steps is Ū = sigmoid(U/(1 − decayᵗ)/M). Then θ ← (1 − α × weight_decay)θ + (Δ − αξ)(1 − Ū), where Δ is the
    optimiser's own update, α its step size, and ξ ~ N(0, noise²). The paper's rule is this with SGD, where Δ = −αg.
    """

    decay: Rate = Field(0.9, lt=1, description="How much of its utility a weight keeps in each step of upgd.")
    noise: Rate = Field(0.001, description="Standard deviation of the noise that upgd adds to the gradient.")
    weight_decay: Rate = Field(0.0, description="Decoupled weight decay of upgd.")

    grid = {"noise": (0.001, 0.01, 0.1)}
    option_prefix = "upgd_"

    def start(self, learner: Learner) -> RemedyState:
        utility = {name: weight.new_zeros(weight.shape) for name, weight in learner.weights.items()}
        return {"utility": utility, "counts": dict.fromkeys(utility, 0), "before": {}}

    def before_step(self, learner: GradientLearner, state: RemedyState) -> None:
        if state["before"]:  # LBFGS takes several gradients in one step.
            return
        gradients = learner.gradients
        state["before"] = learner.copy_weights(gradients)
        for name, gradient in gradients.items():
            state["utility"][name].mul_(self.decay).addcmul_(gradient, learner.weights[name], value=self.decay - 1)
            state["counts"][name] += 1

    def after_step(self, learner: Any, state: RemedyState) -> None:
        before, state["before"] = state["before"], {}
        if not before:
            return
        # M stays a tensor, so that the step does not wait for the device.
        peaks = [state["utility"][name].max() for name in before]
        # The paper assumes a positive M. A negative one would protect the least useful weights, so take its size.
        largest = reduce(lambda a, b: a.maximum(b.to(a.device)), peaks).abs()
        largest += largest == 0
        for name, old in before.items():
            weight, step_size = learner.weights[name], learner.step_size(name)
            scale = largest.to(weight.device) * (self.decay ** state["counts"][name] - 1)
            exposure = (state["utility"][name] / scale).sigmoid_()
            weight.sub_(old).sub_(learner.noise(weight), alpha=step_size * self.noise).mul_(exposure)
            weight.add_(old, alpha=1 - step_size * self.weight_decay)


# Nikishin et al. (2022), and Dohare et al. (2024), who zero the head.
class ResetHead(Remedy):
    """Between tasks, initialise each head anew, or zero it, and clear the optimiser's state of its weights."""

    to: Literal["fresh", "zero"] = Field("fresh", description="What reset_head sets the last layer to.")

    on_engine = True
    grid = {"to": ("fresh", "zero")}
    option_prefix = "reset_head_"

    def start(self, learner: Learner) -> RemedyState:
        return {"head": list(learner.head)}

    def between_tasks(self, learner: Learner, state: RemedyState) -> None:
        fresh = learner.fresh_weights(state["head"]) if self.to == "fresh" else dict.fromkeys(state["head"], 0)
        for name in state["head"]:
            learner.weights[name][...] = fresh[name]
        learner.reset_optimizer(state["head"])


# The recycling of dormant units, by Sokar, Agarwal, Castro and Evci (2023).
class ReDo(Remedy):
    """After each `every` steps, reset the units whose mean |h| is at most `threshold` times their layer's.

    The mean is over the last step's examples. If those are fewer than 64, earlier steps since the last reset join in.
    """

    threshold: Rate = Field(0.1, lt=1, description="redo resets units at most this active, relative to their layer.")
    every: PositiveInt = Field(1000, description="Steps between the resets of redo.")

    reads = ("size",)
    lookback = _LEAST_EXAMPLES
    on_engine = True
    grid = {"threshold": (0.0, 0.025, 0.1)}
    option_prefix = "redo_"

    def steps_until_due(self, learner: Learner, state: RemedyState) -> int:
        return self.every

    def after_step(self, learner: Learner, state: RemedyState) -> None:
        chosen = {}
        for layer, seen in learner.statistics().items():
            examples = seen["examples"]
            recent = examples.sum() - examples.cumsum() < _LEAST_EXAMPLES
            chosen[layer] = self.dormant(examples[recent] @ seen["size"][recent])
        learner.reset_units(chosen)

    def dormant(self, sizes: NDArray[Any]) -> NDArray[np.intp]:
        """The units to reset, from each one's mean |h|. In a layer that is wholly silent, that is all of them."""
        return np.flatnonzero(sizes <= self.threshold * sizes.mean())


# Farias and Jozefiak (2025), by the rule of the authors' code.
class SelfNormalizedResets(Remedy):
    """Reset a unit once it has not fired (h > 0) for as many examples as its own patience.

    After each `adapt_every` tasks, a unit's patience becomes the `quantile` of the silences that it has ended since,
    if that is shorter, and otherwise doubles. Unlike in the source, the next layer's bias takes over a silent unit's
    last mean. That is 0 for a ReLU, and keeps the function as it is for a saturated tanh or ELU.
    """

    patience: int = Field(
        1000, ge=_SHORTEST, description="Silent examples after which self_normalized_resets at first resets a unit."
    )
    quantile: Rate = Field(0.99, gt=0, le=1, description="The quantile of its silences that a unit's patience follows.")
    adapt_every: PositiveInt = Field(16, description="Tasks between the adaptations of each unit's patience.")

    reads = ("mean", "firing")
    on_engine = True
    grid = {"quantile": (0.99, 0.999, 0.9999)}
    option_prefix = "snr_"

    def start(self, learner: Learner) -> RemedyState:
        """`ended` counts each unit's silences. `long` counts those of at least 100 examples, by unit and length."""
        return {
            layer: {
                "silence": np.zeros(count, np.int64),
                "patience": np.full(count, self.patience),
                "ended": np.zeros(count, np.int64),
                "long": {},
            }
            for layer, count in learner.units.items()
        }

    def steps_until_due(self, learner: Learner, state: RemedyState) -> int:
        if learner.batch_size is None:
            return 1
        # A unit that fires just now cannot be due sooner than one that goes on being silent.
        examples = min(int((own["patience"] - own["silence"]).min()) for own in state.values())
        return max(-(-examples // learner.batch_size), 1)

    def after_step(self, learner: Learner, state: RemedyState) -> None:
        chosen, means = {}, {}
        for layer, seen in learner.statistics().items():
            own = state[layer]
            _follow_silences(own, seen)
            if len(units := np.flatnonzero(own["silence"] >= own["patience"])):
                chosen[layer], means[layer] = units, seen["mean"][-1, units]
                own["ended"][units] += 1
                _note_long(own, units, own["silence"][units])
                own["silence"][units] = 0
        learner.reset_units(chosen, means)

    def between_tasks(self, learner: Learner, state: RemedyState) -> None:
        if learner.tasks % self.adapt_every:
            return
        for own in state.values():
            usual, longer = np.zeros_like(own["patience"]), np.zeros_like(own["ended"])
            for (unit, length), count in sorted(own["long"].items(), reverse=True):
                if own["ended"][unit] - longer[unit] >= self.quantile * own["ended"][unit]:
                    usual[unit] = length
                longer[unit] += count
            usual[own["ended"] - longer >= self.quantile * own["ended"]] = 0
            adapted = np.where(usual < own["patience"], usual, 2 * own["patience"])
            own["patience"] = adapted.clip(_SHORTEST, max(_LONGEST, self.patience))
            own["ended"][:], own["long"] = 0, {}


def _follow_silences(own: RemedyState, seen: LayerStatistics) -> None:
    fired, clock = seen["firing"] > 0, seen["examples"].cumsum()[:, None]
    # The count of examples at each unit's latest firing: before the first step, and after each.
    latest = np.maximum.accumulate(np.vstack([-own["silence"], np.where(fired, clock, -own["silence"])]))
    lengths = (clock - seen["examples"][:, None] - latest[:-1]) * fired
    own["ended"] += np.count_nonzero(lengths, axis=0)
    steps, units = np.nonzero(lengths >= _SHORTEST)
    _note_long(own, units, lengths[steps, units])
    own["silence"] = clock[-1] - latest[-1]


def _note_long(own: RemedyState, units: NDArray[np.intp], lengths: NDArray[Any]) -> None:
    for key in zip(units.tolist(), lengths.tolist(), strict=True):
        own["long"][key] = own["long"].get(key, 0) + 1


# Dohare et al. (2024), with the contribution utility of their Algorithm 1.
class ContinualBackprop(Remedy):
    """Replace the least useful units at a steady rate.

    After each step, a unit's age a rises by 1, its mean is f ← decay × f + (1 − decay) mean h, and its utility is
    u ← decay × u + (1 − decay) mean |h| × mean |outgoing weight|. Each unit older than `maturity` adds
    `replacement_rate` to its layer's quota. Each whole 1 in the quota resets the mature unit of least
    u/(1 − decayᵃ). The next layer's bias takes over its f/(1 − decayᵃ), and its a, f and u become 0.
    """

    replacement_rate: Rate = Field(
        0.0001, le=1, description="Share of the mature units that continual_backprop replaces in each step."
    )
    maturity: NonNegativeInt = Field(100, description="Steps for which continual_backprop spares a new unit.")
    decay: Rate = Field(0.99, lt=1, description="How much of its utility a unit keeps in a step of continual_backprop.")

    reads = ("mean", "contribution")
    on_engine = True
    grid = {"replacement_rate": (0.00001, 0.0001, 0.001)}
    option_prefix = "cbp_"

    def start(self, learner: Learner) -> RemedyState:
        return {
            layer: {"age": np.zeros(count, np.int64), "mean": np.zeros(count), "utility": np.zeros(count), "quota": 0}
            for layer, count in learner.units.items()
        }

    def after_step(self, learner: Learner, state: RemedyState) -> None:
        chosen, means = {}, {}
        for layer, seen in learner.statistics().items():
            own = state[layer]
            self._catch_up(own, seen)
            count, own["quota"] = divmod(own["quota"], _as_ratio(self.replacement_rate)[1])
            if count:
                mature = (own["age"] > self.maturity).nonzero()[0]
                correction = 1 - self.decay ** own["age"][mature]
                least = (own["utility"][mature] / correction).argsort(kind="stable")[:count]
                chosen[layer] = units = mature[least]
                means[layer] = own["mean"][units] / correction[least]
                own["age"][units] = own["mean"][units] = own["utility"][units] = 0
        learner.reset_units(chosen, means)

    def _catch_up(self, own: RemedyState, seen: LayerStatistics) -> None:
        """Several steps at once. No unit was due for replacement before the last of them."""
        steps = len(seen["examples"])
        shares = _shares(self.decay, steps, seen["mean"].dtype)
        own["mean"] = self.decay**steps * own["mean"] + shares @ seen["mean"]
        own["utility"] = self.decay**steps * own["utility"] + shares @ seen["contribution"]
        own["quota"] += _as_ratio(self.replacement_rate)[0] * self._mature_steps(own, steps)
        own["age"] += steps

    def _mature_steps(self, own: RemedyState, steps: int) -> int:
        """Over so many more steps, the sum of the numbers of mature units."""
        young = own["age"][own["age"] < self.maturity].tolist()
        return steps * len(own["age"]) - sum(min(self.maturity - age, steps) for age in young)

    def steps_until_due(self, learner: Learner, state: RemedyState) -> int | None:
        numerator, denominator = _as_ratio(self.replacement_rate)
        if not numerator:
            return None
        waits = []
        for own in state.values():
            steps, needed = 0, -((own["quota"] - denominator) // numerator)
            missing = needed
            while missing > 0:
                steps += -(-missing // len(own["age"]))
                missing = needed - self._mature_steps(own, steps) if steps < _FAR_AHEAD else 0
            waits.append(steps)
        return min(waits)


@lru_cache(64)
def _shares(decay: float, steps: int, dtype: np.dtype) -> np.ndarray:
    """The weight of each of the last steps in a running mean."""
    return ((1 - decay) * decay ** np.arange(steps - 1, -1, -1)).astype(dtype)


@cache
def _as_ratio(rate: float) -> tuple[int, int]:
    """The quota counts in whole fractions of the rate, so that rounding never moves a replacement by a step."""
    return Fraction(str(rate)).as_integer_ratio()


REMEDIES: dict[str, type[Remedy]] = {
    "none": Remedy,
    "weight_decay": WeightDecay,
    "shrink_perturb": ShrinkPerturb,
    "l2_init": L2Init,
    "weight_clipping": WeightClipping,
    "normalize_project": NormalizeProject,
    "spectral": Spectral,
    "upgd": UPGD,
    "reset_head": ResetHead,
    "redo": ReDo,
    "self_normalized_resets": SelfNormalizedResets,
    "continual_backprop": ContinualBackprop,
}
"""The remedies by their names in `bench`. A new one needs its class and a row here."""
