"""How often `plasticity` gives each verdict, on networks whose state is known: python benchmarks/plasticity_verdicts.py

Each seed has its own task, network and measurement. A number on the command line sets how many seeds there are.
"""

import sys
from collections import Counter
from collections.abc import Callable
from functools import partial

import torch
from plain import PlainLoop
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

import trainability as tr

Teacher = Callable[[int], tuple[Tensor, Tensor]]
KINDS = ("classes", "regression", "random targets")


def mlp(outputs: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    return nn.Sequential(nn.Linear(20, 64), activation(), nn.Linear(64, 64), activation(), nn.Linear(64, outputs))


def teacher(kind: str) -> Teacher:
    first, second = torch.randn(20, 8) / 20**0.5, torch.randn(8, 4)

    def examples(count: int) -> tuple[Tensor, Tensor]:
        inputs = torch.randn(count, 20)
        scores = (inputs @ first).tanh() @ second + 0.3 * torch.randn(count, 4)
        return inputs, scores.argmax(1) if kind == "classes" else scores

    return examples


def initialised(scheme: Callable[[Tensor], Tensor], examples: Teacher) -> nn.Module:
    model = mlp(4)
    for layer in model[::2]:
        scheme(layer.weight)
        nn.init.zeros_(layer.bias)
    return model


def head_start(examples: Teacher) -> nn.Module:
    model, (inputs, labels) = mlp(4), examples(2000)
    loop = PlainLoop(inputs, labels, mse_loss if labels.ndim > 1 else cross_entropy)
    loop.steps(model, torch.optim.Adam(model.parameters(), fused=True), torch.randint(2000, (200, 32)))
    return model


def scaled(activation: type[nn.Module], factor: float, examples: Teacher) -> nn.Module:
    model = mlp(4, activation)
    for weight in model.parameters():
        weight.detach().mul_(factor)
    return model


def dead(examples: Teacher) -> nn.Module:
    model = mlp(4)
    nn.init.constant_(model[2].bias, -10)
    return model


NETWORKS: dict[str, Callable[[Teacher], nn.Module]] = {
    "Fresh": lambda examples: mlp(4),
    "Fresh, Kaiming": partial(initialised, nn.init.kaiming_normal_),
    "Fresh, orthogonal": partial(initialised, partial(nn.init.orthogonal_, gain=2**0.5)),
    "Fresh, N(0, 0.02²)": partial(initialised, partial(nn.init.normal_, std=0.02)),
    "Head start": head_start,
    "Dead layer": dead,
    "Saturated tanh, weights × 20": partial(scaled, nn.Tanh, 20),
    "Weights × 10": partial(scaled, nn.ReLU, 10),
}


def measured(make: Callable[[Teacher], nn.Module], kind: str, seed: int) -> tr.Plasticity:
    torch.manual_seed(seed)
    examples = teacher(kind)
    loss = {"classes": "cross_entropy", "regression": "mse", "random targets": None}[kind]
    return tr.plasticity(make(examples), examples(2000), loss, seed=seed)


if __name__ == "__main__":
    torch.set_num_threads(1)
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else 20)
    print(f"Lost / unclear / kept, of {len(seeds)} seeds\n\n| Network | {' | '.join(KINDS)} |\n" + "| --- " * 4 + "|")
    covered = []
    for title, make in NETWORKS.items():
        results = [[measured(make, kind, seed) for seed in seeds] for kind in KINDS]
        counts = [Counter(each.verdict for each in column) for column in results]
        cells = [" / ".join(str(each[verdict]) for verdict in ("lost", "unclear", "kept")) for each in counts]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)
        covered += [each.gap.low <= 0 <= each.gap.high for column in results for each in column if "Fresh" in title]
    print(f"\nThe gap's interval holds 0 for {sum(covered)} of {len(covered)} fresh networks.")
