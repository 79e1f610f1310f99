"""What a user would bring to the cases of `interfaces.py`. Run as a script, it writes their checkpoints and data."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

import trainability as tr


def mlp(width: int = 200) -> nn.Sequential:
    return nn.Sequential(nn.Linear(90, width), nn.Tanh(), nn.Linear(width, 60), nn.Tanh(), nn.Linear(60, 7))


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rnn, self.head = nn.GRU(9, 48, batch_first=True), nn.Linear(48, 7)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.rnn(x.view(-1, 10, 9))[0][:, -1])


def cnn() -> nn.Module:
    features = [nn.Conv2d(1, 6, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 12, 3), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(300, 10))


def data(n: int) -> tuple[Tensor, Tensor]:
    return torch.randn(n, 90), torch.randint(7, (n,))


def gradient_norm(model: nn.Module, inputs: Tensor, labels: Tensor, loss: Callable[..., Tensor]) -> object:
    return sum(g.square().sum() for g in torch.autograd.grad(loss(model(inputs), labels), model.parameters()))


def layers(depth: int) -> object:
    blocks = [layer for _ in range(depth) for layer in (nn.Linear(90, 90), nn.LayerNorm(90), nn.GELU())]
    return tr.diagnose(nn.Sequential(*blocks, nn.Linear(90, 7)), data(2000), "cross_entropy").layers


def train(width: int, remedy: "tr.remedies.Remedy | None" = None) -> None:
    model, (inputs, labels) = mlp(width), data(3200)
    optimizer = torch.optim.Adam(model.parameters())
    if remedy:
        remedy.attach(model, optimizer, inputs[:32])
    for rows in torch.randint(3200, (2000, 32)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
        optimizer.step()


def study(n: int) -> None:
    """One run of two tasks, so three checkpoints, each measured on one task."""

    def tasks(run: int, index: int) -> tuple[Tensor, Tensor]:
        return torch.randn(n, 1, 28, 28), torch.randint(10, (n,))

    tr.study(cnn, tasks, tasks, "cross_entropy", out=f"study{n}", runs=1, train_tasks=2, held_out_tasks=1)


if __name__ == "__main__":
    for index in range(5):
        torch.save(mlp().state_dict(), f"{index}.pt")
    for n in 500, 50_000:
        x, y = data(n)
        np.savez(f"{n}.npz", inputs=x, labels=y)
        np.savetxt(f"{n}.csv", np.c_[x, y], "%.6g", ",", header="x," * 90 + "label", comments="")
