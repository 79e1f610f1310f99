"""The networks that the benchmarks time, each with random data."""

import itertools

import torch
from torch import Tensor, nn

Workload = tuple[nn.Module, Tensor, Tensor]


def mlp(examples: int = 10_000, widths: tuple[int, ...] = (784, 100, 100, 100, 10)) -> Workload:
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1]), torch.rand(examples, widths[0]), torch.randint(widths[-1], (examples,))


def small_cnn(examples: int = 2000) -> Workload:
    features = [nn.Conv2d(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3), nn.ReLU(), nn.MaxPool2d(2)]
    model = nn.Sequential(*features, nn.Flatten(), nn.Linear(800, 64), nn.ReLU(), nn.Linear(64, 10))
    return model, torch.rand(examples, 1, 28, 28), torch.randint(10, (examples,))


class _Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(1000, 64), nn.Parameter(torch.randn(32, 64))
        self.blocks = nn.Sequential(*(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True) for _ in range(2)))
        self.head = nn.Linear(64, 10)

    def reset_parameters(self) -> None:
        nn.init.normal_(self.places)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.blocks(self.words(tokens) + self.places).mean(1))


def small_transformer(examples: int = 1000) -> Workload:
    return _Transformer().eval(), torch.randint(1000, (examples, 32)), torch.randint(10, (examples,))


class _Recurrent(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.cells, self.head = nn.GRU(9, width, batch_first=True), nn.Linear(width, 7)

    def forward(self, sequences: Tensor) -> Tensor:
        return self.head(self.cells(sequences)[0][:, -1])


def gru(examples: int, width: int = 48, steps: int = 10) -> Workload:
    return _Recurrent(width), torch.randn(examples, steps, 9), torch.randint(7, (examples,))


class _Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.body = nn.Sequential(*_normed(before, after, 3, stride), nn.ReLU(True), *_normed(after, after, 3, 1))
        self.skip = nn.Sequential(*_normed(before, after, 1, stride) if stride > 1 else ())

    def forward(self, images: Tensor) -> Tensor:
        return self.body(images).add_(self.skip(images)).relu_()


def _normed(before: int, after: int, kernel: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(after)]


def resnet18(examples: int = 1000) -> Workload:
    stem = [*_normed(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)]
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    blocks = [_Block(*pair) for pair in itertools.pairwise(widths)]
    model = nn.Sequential(*stem, nn.ReLU(True), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10))
    return model.eval(), torch.rand(examples, 3, 32, 32), torch.randint(10, (examples,))
