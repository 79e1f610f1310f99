"""How often the forecast's 95% interval covers the gain: python benchmarks/forecast_coverage.py [--development]

The gain is measured with many plain rollouts, less their first-order noise, and its own standard error is printed
beside the forecast's. It counts against the forecast. The rule for the standard error was developed on the models and
seeds of --development, and the default ones were first run after that. MNIST is read as in engine.py.
"""

import argparse
import copy
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, cross_entropy, mse_loss
from torch.nn.utils import parameters_to_vector

import trainability as tr
from trainability.numerics.testbeds.mnist import load_images
from trainability.numerics.torch_compat import one_thread

Data = tuple[Tensor, Tensor]
ROLLOUTS = {1: 1200, 10: 240, 100: 60}
LOSSES = {"mse": mse_loss, "cross_entropy": cross_entropy}


def mlp(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Module:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(nn.Flatten(), *layers[:-1])


def cnn(first: int, second: int, activation: type[nn.Module] = nn.ReLU) -> nn.Module:
    features = [nn.Conv2d(1, first, 3, 2), activation(), nn.Conv2d(first, second, 3), activation()]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(16 * second, 10))


def cases(development: bool) -> Iterator[tuple[str, Callable[[], nn.Module], Data, str, float]]:
    """A name, the model's maker, the data, the loss and the step size."""
    images, rows = load_images(None, sample_suffices=True), slice(0, 1500) if development else slice(-3000, None)
    pixels = torch.tensor(images.train_pixels[rows] / images.train_pixels.max()).float().reshape(-1, 1, 28, 28)
    digits = avg_pool2d(pixels, 2), torch.tensor(images.train_labels[rows]).long()
    inputs = torch.randn(1000, 12)
    curve = inputs, (inputs[:, :1] * inputs[:, 1:2]).sin() + inputs[:, 2:3] + 0.1 * torch.randn(1000, 1)
    if development:
        yield "MLP", lambda: mlp(196, 64, 10), digits, "cross_entropy", 1e-3
        yield "CNN", lambda: cnn(8, 16), digits, "cross_entropy", 1e-3
        yield "CNN, larger step", lambda: cnn(8, 16), digits, "cross_entropy", 1e-2
        yield "Tiny MLP", lambda: mlp(12, 16, 1), curve, "mse", 1e-3
    else:
        yield "MLP", lambda: mlp(196, 48, 48, 10), digits, "cross_entropy", 1e-3
        yield "GELU MLP", lambda: mlp(196, 80, 10, activation=nn.GELU), digits, "cross_entropy", 2e-2
        yield "CNN", lambda: cnn(6, 20), digits, "cross_entropy", 1e-3
        yield "tanh CNN", lambda: cnn(10, 12, nn.Tanh), digits, "cross_entropy", 5e-3
        yield "Tiny tanh MLP", lambda: mlp(12, 20, 20, 1, activation=nn.Tanh), curve, "mse", 1e-2


def train(model: nn.Module, data: Data, loss: str, steps: int) -> None:
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for rows in torch.randint(len(data[1]), (steps, 64)):
        optimizer.zero_grad()
        LOSSES[loss](model(data[0][rows]), data[1][rows]).backward()
        optimizer.step()


def measured_gain(model: nn.Module, data: Data, loss: str, lr: float, k: int, trained: bool) -> tuple[float, float]:
    """By a plain loop, with its standard error. ⟨g, ḡ⟩ has a known mean, and is regressed out."""
    rollouts = ROLLOUTS[k]
    if not trained:  # The gain is then too small for float32, but has little noise.
        model, rollouts = copy.deepcopy(model).double(), rollouts // 4
        data = data[0].double(), data[1].double() if loss == "mse" else data[1]
    work, start = copy.deepcopy(model), copy.deepcopy(model.state_dict())

    def value(network: nn.Module, rows: Tensor | slice = slice(None)) -> Tensor:
        return LOSSES[loss](network(data[0][rows]), data[1][rows])

    def gradient(rows: Tensor | slice) -> Tensor:
        return parameters_to_vector(torch.autograd.grad(value(model, rows), list(model.parameters())))

    initial, slope, gains, noises = value(model).item(), gradient(slice(None)), [], []
    for batches in torch.randint(len(data[1]), (rollouts, k, 4)):
        work.load_state_dict(start)
        for rows in batches:
            for weight, part in zip(
                work.parameters(), torch.autograd.grad(value(work, rows), list(work.parameters())), strict=True
            ):
                weight.data.sub_(part, alpha=lr)
        with torch.no_grad():
            gains.append(1 - value(work).item() / initial)
        noises.append(float(slope @ (gradient(batches.flatten()) - slope)))
    cleaned = np.array(gains) - np.polyfit(noises, gains, 1)[0] * np.array(noises)
    return cleaned.mean(), cleaned.std(ddof=2) / len(cleaned) ** 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--keep", type=Path, help="A folder for the measured gains, so that a second call is quick.")
    options = parser.parse_args()
    first_seed, covered = 0 if options.development else 1000, []
    torch.manual_seed(first_seed)
    print("| Model | k | Gain | Forecast's median stderr | Mean rollouts | Covered | Wrong sign | …and sure of it |")
    print("| --- " * 8 + "|")
    for index, (name, make, data, loss, lr) in enumerate(cases(options.development)):
        for state, steps in (("untrained", 0), ("trained", 600)):
            torch.manual_seed(first_seed + index)
            train(model := make(), data, loss, steps)
            kept = options.keep and options.keep / f"{first_seed}-{index}-{state}.npy"
            truth = (
                np.load(kept)
                if kept and kept.exists()
                else [measured_gain(model, data, loss, lr, k, steps > 0) for k in ROLLOUTS]
            )
            if kept:
                np.save(kept, truth)
            found = [
                tr.forecast(model, data, loss, ROLLOUTS, lr, seed=first_seed + seed) for seed in range(options.seeds)
            ]
            for k, (gain, error) in zip(ROLLOUTS, truth, strict=True):
                values, errors, rollouts = np.array([(each[k], each.stderr[k], each.rollouts[k]) for each in found]).T
                covered.append(np.abs(values - gain) <= 1.96 * errors)
                wrong = np.sign(values) != np.sign(gain)
                cells = [f"{name}, {state}", k, f"{gain:.3g} ± {error:.1g}", f"{np.median(errors):.1g}"]
                cells += [
                    f"{rollouts.mean():.0f}",
                    f"{covered[-1].mean():.0%}",
                    wrong.sum(),
                    (wrong & (np.abs(values) > 1.96 * errors)).sum(),
                ]
                print("|", " | ".join(map(str, cells)), "|", flush=True)
    print(f"Covered: {np.mean(covered):.1%} of {np.size(covered):,}")


if __name__ == "__main__":
    with one_thread():
        main()
