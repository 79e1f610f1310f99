"""The exact counterexamples as torch models."""

import torch
from torch import Tensor

from trainability.constructions.deep import RANGES, deep_balanced
from trainability.constructions.families import BALANCED, FAMILIES, Construction

from ..arguments import one_of, whole_number
from ..backend.losses.named import NamedLoss
from .networks import first_layer, later_layer, network
from .storage import MOST_DEPTH, MOST_NUMBERS, Counterexample, CounterexampleRecipe


def counterexample(
    family: str,
    n: int = 16,
    loss: str = "mse",
    width: int | None = None,
    seed: int | None = None,
    *,
    depth: int = 1,
    activation: str = "relu",
) -> Counterexample:
    """A checkpoint that misleads a diagnostic, with its task.

    Args:
        family: "balanced", "twins" or "silent", which have high rank although full-batch descent cannot move them, or
            "dead", which has high readiness and gain although it can only learn a constant.
        n: The number of examples.
        loss: "mse", or for "balanced" and "twins" also "logistic".
        width: A multiple of the family's own, which is n, n/2, n − 1 and n in the order above.
        seed: Picks another member of the family.
        depth: For "balanced", the number of hidden layers.
        activation: For "balanced", "relu", "leaky_relu", "tanh", "sigmoid", "gelu" or "silu".

    >>> c = counterexample("twins", n=4)
    >>> c.loss(c.model(c.inputs), c.labels).backward()
    >>> max(float(p.grad.abs().max()) for p in c.model.parameters())
    0.0
    """
    recipe = _checked_recipe(family, n, loss, width, seed, depth, activation)
    hidden, construction = _hidden_weights(recipe)
    head = torch.zeros(1, recipe.width, dtype=torch.float64, device="cpu")
    bias = None if construction.output_bias is None else head.new_tensor([construction.output_bias])
    return Counterexample(
        model=network([*hidden, head], recipe.activation, bias),
        inputs=torch.eye(recipe.n, dtype=torch.float64, device="cpu"),
        labels=torch.from_numpy(construction.labels).double()[:, None],
        loss=NamedLoss(recipe.loss),
        recipe=recipe,
    )


def _checked_recipe(
    family: str, n: int, loss: str, width: int | None, seed: int | None, depth: int, activation: str
) -> CounterexampleRecipe:
    chosen = FAMILIES[one_of("family", family, FAMILIES)]
    if NamedLoss(loss) not in chosen.losses:
        raise ValueError(f"{family} supports only {' and '.join(chosen.losses)}, not {loss}")
    n, depth = whole_number("n", n), whole_number("depth", depth, most=MOST_DEPTH)
    width = chosen.repeats(n, None if width is None else whole_number("width", width)) * chosen.own_width(n)
    activation = one_of("activation", activation, RANGES)
    if chosen is not BALANCED and (depth, activation) != (1, "relu"):
        raise ValueError(f"{family} has one ReLU layer; only balanced takes a depth or an activation")
    numbers = n * n + n * width + (depth - 1) * width * width
    if numbers > MOST_NUMBERS:
        raise ValueError(
            f"n = {n:,}, width {width:,} and depth {depth} need {numbers:,} numbers; the limit is {MOST_NUMBERS:,}"
        )
    seed = None if seed is None else whole_number("seed", seed, least=0)
    return CounterexampleRecipe(
        family=family, n=n, loss=str(loss), width=width, seed=seed, depth=depth, activation=activation
    )


def _hidden_weights(recipe: CounterexampleRecipe) -> tuple[list[Tensor], Construction]:
    activation = recipe.activation
    if recipe.family != BALANCED.name:
        shallow = FAMILIES[recipe.family].instance(recipe.n, recipe.width, recipe.seed)
        return [first_layer(shallow.features, activation)], shallow
    deep = deep_balanced(recipe.n, recipe.depth, activation, recipe.width, recipe.seed)
    first, *later = [deep.early] * (recipe.depth - 1) + [deep.last.features]
    return [first_layer(first, activation), *(later_layer(deep.early, each, activation) for each in later)], deep.last
