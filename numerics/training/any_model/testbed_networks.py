"""A testbed's perceptron as a torch model, which may have what the engine lacks: layer norm and CReLU."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from ...engine.from_torch.modules import ACTIVATION_MODULES
from ...perceptrons import random_layer
from ..continual import TrainingSettings


class CReLU(nn.Module):
    """Both relu(z) and relu(−z) (Shang et al., 2016), so a unit cannot die. The next layer has twice the inputs."""

    def forward(self, values: Tensor) -> Tensor:
        return torch.cat([values, -values], dim=-1).relu()


def random_network(settings: TrainingSettings, sizes: tuple[int, ...], random: np.random.Generator) -> nn.Sequential:
    """Drawn as the engine draws its networks."""
    activation = (ACTIVATION_MODULES | {"crelu": CReLU})[settings.activation]
    modules: list[nn.Module] = []
    for below, above in pairwise(sizes):
        if modules:
            modules += [*{"none": [], "layer": [nn.LayerNorm(below)]}[settings.normalization], activation()]
            below *= 2 if activation is CReLU else 1
        drawn = torch.from_numpy(random_layer((below + 1, above), settings.init, random))
        modules.append(linear := nn.Linear(below, above, device="meta"))
        linear.load_state_dict({"weight": drawn[:-1].T.contiguous(), "bias": drawn[-1].clone()}, assign=True)
    return nn.Sequential(*modules)
