"""`k_step_gain` beside the loop that one would write in plain PyTorch, on one core: python benchmarks/gain.py

Each rollout is 100 steps on batches of 4, with the loss on all the data after 1, 10 and 100.
"""

from functools import partial

import networks
import torch
from networks import Workload
from plain import PlainLoop
from threadpoolctl import threadpool_limits
from timing import cpu_seconds
from torch.nn.functional import cross_entropy

import trainability as tr


def compare(title: str, workload: Workload, rollouts: int = 32) -> None:
    model, *data = workload
    batches = torch.randint(len(data[1]), (100, 4))
    plain = cpu_seconds(partial(PlainLoop(*data, cross_entropy).rollout, model, batches, (1, 10, 100), 1e-3), 2)
    ours = cpu_seconds(partial(tr.k_step_gain, model, data, "cross_entropy", rollouts=rollouts)) / rollouts
    print(
        f"| {title}; {len(data[1]):,} | {plain * 1e3:,.0f} ms | {ours * 1e3:,.0f} ms | {plain / ours:.1f} |", flush=True
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    print("| Model and examples | Plain loop | `k_step_gain` | Ratio |\n| --- | --- | --- | --- |")
    torch.set_num_threads(1)
    with threadpool_limits(1):
        model, *data = networks.mlp(100)
        tr.forecast(model, data, "cross_entropy")  # Compiles the engine.
        compare("784-100-100-100-10", networks.mlp())
        compare("90-200-60-7", networks.mlp(50_000, (90, 200, 60, 7)))
        compare("Small CNN", networks.small_cnn(), 16)
        compare("Small transformer", networks.small_transformer(), 16)
        compare("GRU", networks.gru(500))
        compare("GRU", networks.gru(5000))
