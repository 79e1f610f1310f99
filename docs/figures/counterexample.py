"""Draw counterexample.png: `python docs/figures/counterexample.py`."""

import copy
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import nn

import trainability as tr

STEPS, LR = 300, 0.5


def losses(model: nn.Module, c: tr.Counterexample) -> list[float]:
    """Of plain full-batch gradient descent, so that the picture rests on torch alone."""
    optimizer, found = torch.optim.SGD(model.parameters(), LR), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(c.inputs), c.labels)
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return found


torch.manual_seed(0)
c = tr.counterexample("twins", n=64)
random = copy.deepcopy(c.model).apply(lambda layer: getattr(layer, "reset_parameters", int)())

figure = Figure(figsize=(9, 3.2), layout="constrained")
spectrum, training = figure.subplots(1, 2)
for name, model, colour in ("Counterexample", c.model, "tab:red"), ("Random weights", random, "tab:blue"):
    features = model[:-1](c.inputs).detach()
    values, rank = torch.linalg.svdvals(features), tr.effective_rank(features)
    label = f"{name}: effective rank {rank:.0f} of {len(values)}"
    spectrum.plot(range(1, len(values) + 1), values / values[0], "o", markersize=4, color=colour, label=label)
    training.plot(losses(model, c), color=colour, linewidth=2, label=name)
spectrum.set(title="Its features have full rank…", xlabel="singular value", ylabel="size, over the largest")
training.set(title="…yet its loss never moves", xlabel="step of gradient descent", ylabel="mean squared error")
for axes in spectrum, training:
    axes.legend(frameon=False, loc="center right")
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_ylim(bottom=-0.03)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)
