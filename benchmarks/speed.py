"""Each measurement beside what one would write in plain PyTorch, as ratios within one run.

    python benchmarks/speed.py [--device cuda] [WORD ...]        only the rows whose names hold one of the words

On the CPU it uses one core, and counts processor time. On a GPU it counts the wall clock, and has more examples.
"""

import copy
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory

import networks
import torch
from networks import Workload
from plain import PlainLoop, PullBack, fresh, loss
from threadpoolctl import threadpool_limits
from timing import Work, cpu_seconds, wall_seconds
from torch import Tensor, nn

import trainability as tr

BATCH, ROLLOUTS, HORIZONS = 32, 8, (1, 10, 100)
MODELS: dict[str, tuple[Callable[[int], Workload], int, int, int]] = {
    # The model, its examples on the CPU and on a GPU, and the steps of training.
    "784-100-100-100-10": (networks.mlp, 10_000, 10_000, 300),
    "CNN": (networks.small_cnn, 1000, 10_000, 50),
    "Transformer": (networks.small_transformer, 300, 10_000, 30),
    "GRU": (networks.gru, 1000, 5000, 100),
    "ResNet-18": (networks.resnet18, 100, 2000, 15),
}
TESTBEDS = {"scr": ((21, 5, 5, 1), {"runs": 8, "train_tasks": 200}), "pmnist": ((784, 100, 100, 100, 10), {"runs": 1})}


def seconds(work: Work, repeats: int = 1) -> float:
    if torch.cuda.is_initialized():  # The first call on a GPU loads kernels.
        return wall_seconds(lambda: (work(), torch.cuda.synchronize()), repeats + 1)
    return cpu_seconds(work, repeats)


def gradient(model: nn.Module, inputs: Tensor, labels: Tensor) -> None:
    model.train(any(isinstance(each, nn.RNNBase) for each in model.modules()))  # cuDNN's need train mode.
    torch.autograd.grad(loss(model(inputs), labels), list(model.parameters()))
    model.eval()


def example_gradients(model: nn.Module, inputs: Tensor, labels: Tensor, chunk: int) -> None:
    """What readiness needs, by torch.func."""

    def one_loss(weights: dict[str, Tensor], example: Tensor, label: Tensor) -> Tensor:
        return loss(torch.func.functional_call(model, weights, example[None]), label[None])

    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    for batch in zip(inputs.split(chunk), labels.split(chunk), strict=True):
        for gradients in torch.vmap(torch.func.grad(one_loss), (None, 0, 0))(weights, *batch).values():
            gradients.sum(0), torch.linalg.vector_norm(gradients)


def training(workload: Workload, steps: int, remedy: tr.remedies.Remedy | None = None, batch: int = BATCH) -> Work:
    model, inputs, labels = workload
    learner = copy.deepcopy(model).train()
    optimizer = torch.optim.Adam(learner.parameters())
    if remedy:
        remedy.attach(learner, optimizer, inputs[:BATCH])
    batches = torch.randint(len(labels), (steps, batch), device=labels.device)
    return partial(PlainLoop(inputs, labels).steps, learner, optimizer, batches)


def measurements(workload: Workload, steps: int) -> list[str]:
    model, *data = workload
    task, batches = (model, data, "cross_entropy"), torch.randint(len(data[1]), (max(HORIZONS), 4))
    one_gradient, trained = seconds(partial(gradient, *workload), 3), seconds(training(workload, steps), 2)
    rollout = seconds(partial(PlainLoop(*data).rollout, model, batches.to(data[1].device), HORIZONS, 1e-3), 2)
    is_recurrent = any(isinstance(each, nn.RNNBase) for each in model.modules())  # No vmap rule, and no resets.
    chunks = () if is_recurrent else (16, 256) if data[1].is_cuda else (8, 32)
    by_func = min((seconds(partial(example_gradients, *workload, chunk)) for chunk in chunks), default=None)
    ratios = [
        seconds(partial(tr.readiness, *task), 3) / one_gradient,
        by_func and by_func / one_gradient,
        seconds(partial(tr.diagnose, *task), 2) / one_gradient,
        seconds(partial(tr.k_step_gain, *task, HORIZONS, rollouts=ROLLOUTS), 2) / (ROLLOUTS * rollout),
        seconds(partial(tr.plasticity, *task, steps=steps, reference=partial(fresh, model))) / (8 * trained),
        None if is_recurrent else seconds(training(workload, steps, tr.remedies.ContinualBackprop()), 2) / trained,
    ]
    return [
        f"{one_gradient * 1e3:.3g} ms",
        *(f"{each:.{int(each < 10)}f}" if each else "" for each in ratios),
    ]


def engine_steps(testbed: str) -> list[str]:
    """The microseconds of one training step on one example: in a plain loop, and in `bench` under some remedies."""
    widths, sizes = TESTBEDS[testbed]
    found = [seconds(training(networks.mlp(1000, widths), 500, batch=1), 3) / 500]
    for remedy, smaller in [("none", {}), ("continual_backprop", {}), (PullBack(), {"train_tasks": 5})]:
        with TemporaryDirectory() as out:
            settings = {"remedies": {"timed": remedy}, "held_out_tasks": 0, **sizes, **smaller}
            results = tr.bench(testbed, out=out, workers=1, figures=False, **settings)
            found.append(results.performance["timed"].seconds.mean / results.settings.train_examples)
    return [f"{each * 1e6:.3g} µs" for each in found]


def print_table(header: list[str], rows: dict[str, Callable[[], list[str]]], words: list[str]) -> None:
    print("\n|", " | ".join(header), "|\n" + "| --- " * len(header) + "|")
    for name, cells in rows.items():
        if any(word in name for word in words or [""]):
            print("|", " | ".join([name, *cells()]), "|", flush=True)


def main(device: str, words: list[str]) -> None:
    def row(build: Callable[[int], Workload], examples: int, steps: int) -> list[str]:
        torch.manual_seed(0)
        return measurements(tuple(each.to(device) for each in build(examples)), steps)

    row(networks.mlp, 1000, 10)  # Loads libraries, and compiles the engine.
    rows = {
        f"{name}; {sizes[device != 'cpu']:,}": partial(row, build, sizes[device != "cpu"], steps)
        for name, (build, *sizes, steps) in MODELS.items()
    }
    measured = ["`readiness`", "torch.func", "`diagnose`", "`k_step_gain`", "`plasticity`", "Continual backprop"]
    print_table(["Model; examples", "One gradient", *measured], rows, words)
    if device == "cpu":
        header = ["Testbed", "Plain loop", "`bench`", "With continual backprop", "With your own remedy"]
        print_table(header, {name: partial(engine_steps, name) for name in TESTBEDS}, words)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--device", default="cpu")
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False  # The plain loops are then as exact as a measurement.
    with threadpool_limits(1):
        main(**vars(parser.parse_args()))
