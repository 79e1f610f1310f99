"""From a layer's exact outputs to the float64 weights that produce them."""

from collections.abc import Sequence
from fractions import Fraction

import torch
from torch import Tensor, nn

from trainability.constructions.families import ExactFeatures

from ..arguments import one_of
from ..engine.activations import ACTIVATIONS
from ..engine.from_torch.modules import ACTIVATION_MODULES


def network(weights: Sequence[Tensor], activation: str, output_bias: Tensor | None = None) -> nn.Sequential:
    """Linear layers with these weights, the activation between each two. Only the last may have a bias."""
    nonlinearity = ACTIVATION_MODULES[one_of("activation", activation, ACTIVATIONS)]
    layers: list[nn.Module] = []
    for weight in weights:
        # On the meta device, the layer draws no random start.
        linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
        linear.weight = nn.Parameter(weight.clone(memory_format=torch.contiguous_format))
        layers += [linear, nonlinearity()]
    if output_bias is not None:
        layers[-2].bias = nn.Parameter(output_bias.clone())
    return nn.Sequential(*layers[:-1])


def first_layer(outputs: ExactFeatures, activation: str) -> Tensor:
    """The weights that give these outputs on the inputs e_1 … e_n: the pre-activations, transposed."""
    levels = torch.tensor([preimage(level, activation) for level in outputs.levels], dtype=torch.float64, device="cpu")
    return torch.from_numpy(levels.numpy()[outputs.pattern.T])


def later_layer(inputs: ExactFeatures, outputs: ExactFeatures, activation: str) -> Tensor:
    """The weights that give these outputs after a layer that outputs aI + b11ᵀ, its units perhaps repeated."""
    n, width = inputs.pattern.shape
    b, a = inputs.levels[0], inputs.levels[1] - inputs.levels[0]
    wanted = first_layer(outputs, activation)
    # (aI + b11ᵀ)⁻¹ = (I − b11ᵀ/(a + nb))/a.
    weight = (wanted - float(b / (a + n * b)) * wanted.sum(dim=1, keepdim=True)) / float(a * (width // n))
    return weight.repeat(1, width // n)


def preimage(level: Fraction, activation: str) -> float:
    """A pre-activation, off any kink, that the activation maps to this level."""
    inverse = ACTIVATIONS[activation].inverse
    return inverse(level) if inverse else _bisect(ACTIVATION_MODULES[activation](), float(level))


def _bisect(activation: nn.Module, level: float) -> float:
    """For an activation that, as GELU and SiLU do, increases and lies between z/2 and z where z ≥ 0."""
    low, high = level, 2 * level
    below, above = activation(torch.tensor([low, high], dtype=torch.float64, device="cpu")).tolist()
    if not below <= level <= above:
        raise ValueError(f"{activation} needs an inverse in the table of activations")
    while low < (middle := (low + high) / 2) < high:
        if activation(torch.tensor(middle, dtype=torch.float64, device="cpu")).item() < level:
            low = middle
        else:
            high = middle
    return high
