"""Stalling and strongest labels on a trained SCR checkpoint and a small CNN, and their time against a dense SVD."""

from functools import partial

import torch
from timing import wall_seconds
from torch import Tensor, nn

import trainability as tr
from trainability.numerics.testbeds.tasks import held_out_arrays
from trainability.paper_checks.study.bench import setup_of


def scr_checkpoint(tasks: int) -> tuple[nn.Module, Tensor]:
    """After so many tasks, with the inputs of a held-out one."""
    setup = setup_of(tr.Settings(runs=1, train_tasks=tasks))
    model = setup.in_torch.module(0, setup.train(runs=[0], label="none")[0].checkpoints[-1].model)
    return model.double(), torch.from_numpy(held_out_arrays(setup.engine.stream, 0, 0)[0]).double()


def small_cnn(examples: int) -> tuple[nn.Module, Tensor]:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(72, 3))
    return model.double(), torch.randn(examples, 1, 8, 8, dtype=torch.float64)


def show(name: str, model: nn.Module, inputs: Tensor) -> None:
    print(f"{name}: {sum(each.numel() for each in model.parameters()):,} parameters, {len(inputs):,} examples")
    stalled, strongest = tr.stalling_labels(model, inputs), tr.strongest_labels(model, inputs)
    for label, found in (("stalling", stalled), ("strongest", strongest)):
        data = inputs, found.labels
        gain = tr.k_step_gain(model, data, "mse", steps=10, lr=1 / strongest.strength, batch_size=None)[10].mean
        ranks = tr.diagnose(model, data, "mse", diagnostics=["effective_rank", "entk_rank"])
        print(
            f"  {label:<9} strength {found.strength:.3g}, 10-step gain {gain:.3g}, "
            f"effective rank {ranks['effective_rank']:.3f}, eNTK rank {ranks['entk_rank']:.0f}"
        )


def dense_svd(model: nn.Module, inputs: Tensor) -> None:
    """The plain way: the whole Jacobian by torch.func, and its left singular vectors."""

    def outputs(weights: dict[str, Tensor], example: Tensor) -> Tensor:
        return torch.func.functional_call(model, weights, example[None])[0]

    weights = {name: each.detach() for name, each in model.named_parameters()}
    parts = torch.vmap(torch.func.jacrev(outputs), (None, 0))(weights, inputs)
    torch.linalg.svd(torch.cat([part.flatten(0, 1).flatten(1) for part in parts.values()], dim=1), full_matrices=False)


def compare_times(examples: int) -> None:
    model, inputs = small_cnn(examples)
    methods = tr.stalling_labels, tr.strongest_labels, dense_svd
    stalling, strongest, dense = (wall_seconds(partial(method, model, inputs)) for method in methods)
    print(
        f"{examples:>6,} examples: stalling {stalling:.2f} s, strongest {strongest:.2f} s, dense SVD {dense:.2f} s "
        f"({dense / stalling:.1f} and {dense / strongest:.1f} times as long)"
    )


if __name__ == "__main__":
    for age in (10, 100):
        show(f"SCR after {age} tasks", *scr_checkpoint(age))
    show("CNN", *small_cnn(1000))
    dense_svd(*small_cnn(10))
    for count in (1000, 10_000, 50_000):
        compare_times(count)
