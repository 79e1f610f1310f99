"""The remedies that act on the weights. This needs no torch.

Every scale comes from the initial weights. A published constant, such as 1/√fan-in, stands for the scale of torch's
default initialisation, so it is used exactly where the initial weights are a draw of that. A matrix that starts at or
near zero, as LoRA's B and a policy's head do, is meant to grow, so nothing is taken from it as a bound or a target.
"""

import math
import re
from functools import reduce
from statistics import median_high
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from ..settings import Rate
from .remedy import Arrays, GradientLearner, Learner, Remedy, RemedyState, StepRule

_FIRST_ITERATIONS = 20
"""The power iterations with which `Spectral` starts."""
_QUERY_OF_KEY = {"k": "q", "key": "query", "k_proj": "q_proj", "k_lin": "q_lin", "to_k": "to_q", "wk": "wq"}
_FUSED = {"in_proj_weight", "c_attn", "qkv", "qkv_proj", "to_qkv", "Wqkv"}
"""The layers whose outputs are the queries, then the keys and then the values."""


def _is_torch_default(weight: Any, fan_in: int) -> bool:
    """Whether it fills ±1/√fan-in as a uniform draw does 9,999 times in 10,000, up to half precision's rounding."""
    return 0.99 * 1e-4 ** (1 / math.prod(weight.shape)) <= float(abs(weight).max()) * math.sqrt(fan_in) <= 1.01


def _of_kind(learner: Learner, *kinds: str) -> list[str]:
    return [name for name, weight in learner.weights.items() if learner.roles[name].kind in kinds and all(weight.shape)]


def _near_zero(learner: Learner, initial: Arrays) -> set[str]:
    """The matrices whose gain, mean |w| × √fan-in, is at most a tenth of 1 and of the median, and their biases."""
    roles = learner.roles
    gains = {name: float(abs(initial[name]).mean()) * roles[name].fan_in ** 0.5 for name in _of_kind(learner, "matrix")}
    least = min(median_high(gains.values() or [0]), 1) / 10
    return {name for name in initial if gains.get(roles[name].matrix or name, math.inf) <= least}


class WeightDecay(Remedy):
    """Decay as AdamW does (Loshchilov and Hutter, 2019): θ ← (1 − α × weight_decay)θ, at the current step size α."""

    weight_decay: Rate = Field(0.01, description="Decoupled weight decay of the weight_decay remedy.")

    on_engine = True
    grid = {"weight_decay": (0.001, 0.01, 0.1, 1.0)}

    def step_rule(self, learner: Learner, state: RemedyState) -> StepRule:
        return StepRule(decay=self.weight_decay)


class ShrinkPerturb(Remedy):
    """Shrink and perturb (Ash and Adams, 2020): θ ← shrink × θ + perturb × θ′, where θ′ is a new initialisation.

    It acts between tasks, or after each `every` steps, and makes the model forget on purpose: train before you score
    or save it again. The perturbation is that of Kumar, Marklund and Van Roy (2023). The optimiser's state stays,
    whereas Ash and Adams start a new optimiser with each task.
    """

    shrink: Rate = Field(0.8, le=1, description="shrink_perturb multiplies the weights by this between tasks.")
    perturb: Rate = Field(0.1, description="shrink_perturb then adds this multiple of fresh initial weights.")
    every: NonNegativeInt = Field(0, description="If not 0, shrink_perturb acts after each so many steps instead.")

    on_engine = True
    grid = {"shrink": (0.1, 0.4, 0.8, 0.95)}
    published = ({"shrink": 0.4},)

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


class L2Init(Remedy):
    """Train as if the loss had the term (strength/2)‖θ − θ₀‖², where θ₀ are the initial weights.

    This is the regenerative regularisation of Kumar, Marklund and Van Roy (2023). It spares the normalisations.
    """

    strength: Rate = Field(0.001, description="How strongly l2_init pulls the weights towards their initial values.")

    on_engine = True
    grid = {"strength": (0.00001, 0.0001, 0.001, 0.01, 0.1)}
    option_prefix = "l2_init_"

    def start(self, learner: Learner) -> RemedyState:
        return {"initial": learner.initial_weights(_of_kind(learner, "matrix", "bias", "other"))}

    def step_rule(self, learner: Learner, state: RemedyState) -> StepRule:
        return StepRule(pull=self.strength, targets=state["initial"])


class WeightClipping(Remedy):
    """After each step, clamp each matrix to ±kappa times the largest size among its initial weights.

    For torch's default initialisation that is the ±kappa/√fan-in of Elsayed, Lan, Lyle and Mahmood (2024). A bias has
    its matrix's bound, unless it starts larger. Unlike them, we leave out embeddings, normalisations and layers that
    start at or near zero. With `fresh`, trained weights are cut down to the range of a new model.
    """

    kappa: Rate = Field(2.0, gt=0, description="weight_clipping keeps each layer within this times its initial range.")

    on_engine = True
    # Under Kaiming's initialisation, the authors' bounds of 1 and 2 over √fan-in are a kappa of 0.41 and 0.82.
    grid = {"kappa": (0.5, 1.0, 2.0, 3.0, 5.0)}
    published = ({"kappa": 1.0},)
    option_prefix = "clipping_"

    def start(self, learner: Learner) -> RemedyState:
        ranges, initial = {}, learner.initial_weights(_of_kind(learner, "matrix", "bias"))
        for name, weight in initial.items():
            fan_in = learner.roles[name].fan_in
            ranges[name] = fan_in**-0.5 if _is_torch_default(weight, fan_in) else float(abs(weight).max())
        ranges = {name: max(own, ranges.get(learner.roles[name].matrix, 0)) for name, own in ranges.items()}
        return {"ranges": ranges | dict.fromkeys(_near_zero(learner, initial), 0.0)}

    def step_rule(self, learner: Learner, state: RemedyState) -> StepRule:
        # A state of release 0.2.0 has no ranges, and goes on with the authors'.
        ranges = state.get("ranges", {name: role.fan_in**-0.5 for name, role in learner.roles.items() if role.fan_in})
        return StepRule(bounds={name: self.kappa * each for name, each in ranges.items() if each})


class NormalizeProject(Remedy):
    """W ← W × ‖W₀‖/‖W‖ for each matrix W that only a normalisation reads, where W₀ is its initial value.

    Its bias is scaled with it, so the function stays as it is and only the effective step size changes. The model must
    bring the normalisations. Other matrices, such as the head, are left out, and so is one that starts at zero. This is
    the projection of Lyle et al. (2024), who also constrain the gains. We follow a third party's code, not theirs.
    """

    every: PositiveInt = Field(1, description="Steps between the projections of normalize_project.")

    grid = {"every": (1, 10, 100, 1000)}
    option_prefix = "project_"

    def start(self, learner: Learner) -> RemedyState:
        _ = learner.scale_free  # Asked now, so that bad inputs fail at once. Without any, it is known only later.
        initial = learner.initial_weights(_of_kind(learner, "matrix"))
        return {"norms": {name: norm for name, weight in initial.items() if (norm := float(weight.norm()))}}

    def steps_until_due(self, learner: Learner, state: RemedyState) -> int:
        return self.every

    def after_step(self, learner: Learner, state: RemedyState) -> None:
        weights, norms = learner.weights, state["norms"]
        growths = {name: weights[name].norm() / norms[name] for name in norms.keys() & learner.scale_free}
        for name, weight in weights.items():
            if (matrix := learner.roles[name].matrix or name) in growths:
                weight /= growths[matrix] + (growths[matrix] == 0)


class Spectral(Remedy):
    """Train as if the loss had the term strength × Σ [(σ₁(W)² − s²)²/max(s², 1) + ‖b − b₀‖⁴ + ‖γ − γ₀‖²].

    W is each matrix, with a kernel flattened to one row for each channel, and σ₁ its largest singular value, which one
    power iteration in each step follows. b is each bias, and γ each gain of a normalisation. The targets s, b₀ and γ₀
    are their initial values, but for torch's default initialisation the published s = 1 and b₀ = 0. A layer that
    starts at or near zero is left out. The rule is that of Lewandowski et al. (2025), after a third party's code.
    """

    strength: Rate = Field(0.001, description="Weight of the penalty of spectral.")

    grid = {"strength": (0.0001, 0.001, 0.01, 0.1)}
    option_prefix = "spectral_"

    def start(self, learner: Any) -> RemedyState:
        vectors, targets, initial = {}, {}, learner.initial_weights(_of_kind(learner, "matrix", "bias", "gain"))
        for name, weight in initial.items():
            role = learner.roles[name]
            if role.kind == "matrix":
                matrix = weight.flatten(1)
                vectors[name] = learner.noise(matrix[0])
                for _ in range(_FIRST_ITERATIONS):
                    sigma = _power_iteration(matrix, vectors[name])[1]
                targets[name] = 1.0 if _is_torch_default(weight, role.fan_in) else float(sigma)
            else:
                targets[name] = 0.0 if _is_torch_default(weight, role.fan_in) else weight
        return {"vectors": vectors, "targets": targets | dict.fromkeys(_near_zero(learner, initial))}

    def before_step(self, learner: GradientLearner, state: RemedyState) -> None:
        for name in _of_kind(learner, "matrix", "bias", "gain"):
            weight, kind = learner.weights[name], learner.roles[name].kind
            target = state.get("targets", {}).get(name, float(kind != "bias"))  # Release 0.2.0 saved none.
            if target is None:
                continue
            if kind == "matrix":
                right = state["vectors"][name]
                left, sigma = _power_iteration(weight.flatten(1), right)
                # Without the divisor, the penalty would stiffen with s², and a step could overshoot a large matrix.
                slope = 4 * self.strength / max(target**2, 1) * sigma * (sigma**2 - target**2)
                learner.add_to_gradient(name, (slope * left).outer(right).view(weight.shape))
            else:
                gap = weight - target
                learner.add_to_gradient(name, self.strength * (4 * gap.square().sum() if kind == "bias" else 2) * gap)


def _power_iteration(matrix: Any, right: Any) -> tuple[Any, Any]:
    """Improve the right singular vector in place, unless the matrix is zero. Return the left one, and σ₁."""
    left = matrix @ right
    left = (left / left.norm()).nan_to_num()
    image = left @ matrix
    sigma = image.norm()
    right.copy_((image / sigma).where(sigma > 0, right))
    return left, sigma


class UPGD(Remedy):
    """Protect useful weights from the step, and perturb the others (Elsayed and Mahmood, 2024).

    Each weight's utility is U ← decay × U + (1 − decay)(−gθ). With M the network's largest U, its protection after t
    steps is Ū = sigmoid(U/(1 − decayᵗ)/M). Then θ ← (1 − α × weight_decay)θ + (Δ − αξ)(1 − Ū), where Δ is the
    optimiser's own update, α its step size, and ξ ~ N(0, noise²). The paper's rule is this with SGD, where Δ = −αg.
    That is what the authors' experiments run; the version in their README takes steps of 2α.
    """

    decay: Rate = Field(0.9, lt=1, description="How much of its utility a weight keeps in each step of upgd.")
    noise: Rate = Field(0.001, description="Standard deviation of the noise that upgd adds to the gradient.")
    weight_decay: Rate = Field(0.0, description="Decoupled weight decay of upgd.")

    grid = {"noise": (0.001, 0.01, 0.1, 1.0), "decay": (0.9, 0.999, 0.9999), "weight_decay": (0.0, 0.001, 0.01)}
    # On Permuted MNIST. The defaults are their settings on EMNIST.
    published = ({"decay": 0.9999, "noise": 0.1, "weight_decay": 0.01},)
    option_prefix = "upgd_"

    def start(self, learner: Learner) -> RemedyState:
        utility = {name: each.zero_() for name, each in learner.copy_weights(learner.weights).items()}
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


class ResetHead(Remedy):
    """Between tasks, initialise each head anew (Nikishin et al., 2022), or zero it (Dohare et al., 2024).

    A head is the last layer on a path to the outputs. The optimiser's state of its weights is cleared.
    """

    to: Literal["fresh", "zero"] = Field("fresh", description="What reset_head sets the last layer to.")

    on_engine = True
    grid = {"to": ("fresh", "zero")}
    option_prefix = "reset_head_"

    def start(self, learner: Learner) -> RemedyState:
        return {"head": list(learner.head)}  # Asking now makes a model without a head fail at once.

    def between_tasks(self, learner: Learner, state: RemedyState) -> None:
        head = learner.head
        fresh = learner.fresh_weights(head) if self.to == "fresh" else dict.fromkeys(head, 0)
        for name in head:
            learner.weights[name][...] = fresh[name]
        learner.reset_optimizer(head)


class FIRE(Remedy):
    """Between tasks, replace each matrix by its nearest orthogonal one, times √(outputs/inputs) × r (Han et al., 2026).

    That matrix is approached by Newton–Schulz steps X ← 1.5X − 0.5XXᵀX from W/‖W‖. A convolution is done position by
    position, and also divided by its kernel's area. r is the spread of the initial weights over that of torch's
    default, so for the default it is the authors' 1. A matrix that starts at or near zero is left out. The function
    changes, and takes some steps to recover. The optimiser's state stays, whereas they start a new optimiser.

    In a transformer only the queries and keys change, as in the authors' vision code; their language code changes every
    matrix. Like them, we know these layers by their names: `q_proj` and `k_proj`, `query` and `key`, `c_attn`, `qkv`
    and the like. An attention module that trains no such layer, as under LoRA, is refused.
    """

    iterations: PositiveInt = Field(10, description="Newton–Schulz steps of fire.")

    grid = {"iterations": (2, 5, 10, 20)}
    option_prefix = "fire_"

    def start(self, learner: Learner) -> RemedyState:
        scales, initial = {}, learner.initial_weights(_of_kind(learner, "matrix"))
        has_queries = _queries_and_keys(initial)
        for name, weight in initial.items():
            if not has_queries and weight.ndim == 2 and re.search(r"(attn|attention)\w*\.[a-z]\w*\.", name.lower()):
                raise ValueError(f"FIRE finds no trained queries and keys, such as q_proj and k_proj, beside {name}")
            fan_in, area = learner.roles[name].fan_in, math.prod(weight.shape[2:])
            spread = float(weight.float().square().mean() * 3 * fan_in) ** 0.5
            outputs, inputs = weight.numel() / fan_in, fan_in / area
            scales[name] = (1 if _is_torch_default(weight, fan_in) else spread) * math.sqrt(outputs / inputs) / area
        return {"scales": scales | dict.fromkeys(_near_zero(learner, initial), 0.0)}

    def between_tasks(self, learner: Learner, state: RemedyState) -> None:
        for name, weight in _queries_and_keys(learner.weights) or learner.weights.items():
            if scale := state["scales"].get(name):
                scale *= math.sqrt(weight.numel() / learner.weights[name].numel())  # A part has fewer outputs.
                # A view with a wide matrix for each position, for which XXᵀ is the smaller product.
                view = weight.movedim((0, 1), (-1, -2) if len(weight) > weight.shape[1] else (-2, -1))
                x = view.float() if view.itemsize < 4 else view
                x = (x / x.norm(dim=(-2, -1), keepdim=True)).nan_to_num()
                for _ in range(self.iterations):
                    x = 1.5 * x - 0.5 * (x @ x.mT @ x)
                view.copy_(scale * x)


def _queries_and_keys(weights: Arrays) -> list[tuple[str, Any]]:
    """The matrices that make them, by name. Those within a fused matrix are views of it."""
    found = []
    for name, weight in weights.items():
        layer = name.removesuffix(".weight").rpartition(".")[2] if weight.ndim > 1 else ""
        if layer in _QUERY_OF_KEY and (query := _QUERY_OF_KEY[layer].join(name.rsplit(layer, 1))) in weights:
            found += [(query, weights[query]), (name, weight)]
        elif layer in _FUSED and 3 * min(weight.shape[:2]) == max(weight.shape[:2]):
            found += [(name, part) for part in weight.chunk(3, int(len(weight) < weight.shape[1]))[:2]]
        elif layer in _FUSED or layer == "query_key_value":  # Its rows are in another order, so the values change too.
            found.append((name, weight))
    return found


class SelectiveReinit(Remedy):
    """After each `every` steps, redraw the weights whose |g × θ| is at most `threshold` times their tensor's mean.

    The rule is that of Hernandez-Garcia, Dohare, Luo and Sutton (2025). g is that step's gradient, so a weight that the
    batch does not use is redrawn, and batches should not be tiny. For that reason, unlike in the authors' code,
    embeddings are left out, and so is a tensor whose whole gradient is zero.
    """

    threshold: Rate = Field(
        0.00001, lt=1, description="selective_reinit redraws weights at most this useful, relative to their tensor."
    )
    every: PositiveInt = Field(2048, description="Steps between the redraws of selective_reinit.")

    grid = {"every": (256, 512, 1024, 2048, 4096, 8192), "threshold": (0.000001, 0.00001, 0.0001, 0.001, 0.01)}
    # For their small network on Permuted MNIST. The defaults are for their large one.
    published = ({"threshold": 0.000001},)
    option_prefix = "reinit_"

    def start(self, learner: Learner) -> RemedyState:
        return {"gradients": {}}

    def steps_until_due(self, learner: Learner, state: RemedyState) -> int:
        return self.every

    def before_step(self, learner: GradientLearner, state: RemedyState) -> None:
        if (learner.steps + 1) % self.every == 0:
            gradients = learner.gradients.items()
            state["gradients"] = {name: g.clone() for name, g in gradients if learner.roles[name].kind != "other"}

    def after_step(self, learner: Learner, state: RemedyState) -> None:
        gradients, state["gradients"] = state["gradients"], {}
        fresh = learner.fresh_weights(gradients)
        for name, gradient in gradients.items():
            weight = learner.weights[name]
            utility = (gradient * weight).abs()
            if gradient.any() and (chosen := utility <= self.threshold * utility.mean()).any():
                weight.copy_(fresh[name].where(chosen, weight))
