"""`k_step_gain` beside the loop that one would write in plain PyTorch, on one core: python benchmarks/gain.py

Each rollout is 100 steps on batches of 4, with the loss on all the data after 1, 10 and 100.
"""

import copy
from functools import partial

import networks
import torch
from networks import Workload
from timing import cpu_seconds
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import trainability as tr
from numerics.threads import one_thread


def plain_rollout(model: nn.Module, inputs: Tensor, labels: Tensor) -> None:
    learner = copy.deepcopy(model)
    optimizer = torch.optim.SGD(learner.parameters(), lr=1e-3)
    for taken, rows in enumerate(torch.randint(len(labels), (100, 4)), 1):
        optimizer.zero_grad()
        cross_entropy(learner(inputs[rows]), labels[rows]).backward()
        optimizer.step()
        if taken in (1, 10, 100):
            with torch.no_grad():
                cross_entropy(learner(inputs), labels).item()


def compare(title: str, workload: Workload, rollouts: int = 32) -> None:
    model, *data = workload
    plain = cpu_seconds(partial(plain_rollout, *workload), 2)
    ours = cpu_seconds(partial(tr.k_step_gain, model, data, "cross_entropy", rollouts=rollouts)) / rollouts
    print(
        f"| {title}; {len(data[1]):,} | {plain * 1e3:,.0f} ms | {ours * 1e3:,.0f} ms | {plain / ours:.1f} |", flush=True
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    print("| Model and examples | Plain loop | `k_step_gain` | Ratio |\n| --- | --- | --- | --- |")
    with one_thread():
        model, *data = networks.mlp(100)
        tr.forecast(model, data, "cross_entropy")  # Compiles the engine.
        compare("784-100-100-100-10", networks.mlp())
        compare("90-200-60-7", networks.mlp(50_000, (90, 200, 60, 7)))
        compare("Small CNN", networks.small_cnn(), 16)
        compare("Small transformer", networks.small_transformer(), 16)
        compare("GRU", networks.gru(500))
        compare("GRU", networks.gru(5000))
