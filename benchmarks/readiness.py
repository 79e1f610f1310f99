"""Exact readiness and `forecast` beside a plain gradient and their peers, on one core.

python benchmarks/readiness.py        (pip install opacus to time its ghost norms too)
"""

import copy
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import networks
import torch
from networks import Workload
from threadpoolctl import threadpool_limits
from timing import cpu_seconds, race
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import trainability as tr


def plain_gradient(model: nn.Module, inputs: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    return torch.autograd.grad(cross_entropy(model(inputs), labels), list(model.parameters()))


def paper_estimator(model: nn.Module, inputs: Tensor, labels: Tensor) -> None:
    plain_gradient(model, inputs, labels)
    for rows in torch.randint(len(labels), (128, 4)):
        sum(part.square().sum() for part in plain_gradient(model, inputs[rows], labels[rows]))


def torch_func(model: nn.Module, inputs: Tensor, labels: Tensor, chunk: int) -> None:
    def loss(weights: dict[str, Tensor], example: Tensor, label: Tensor) -> Tensor:
        return cross_entropy(torch.func.functional_call(model, weights, example[None]), label[None])

    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    for batch in zip(inputs.split(chunk), labels.split(chunk), strict=True):
        for gradients in torch.vmap(torch.func.grad(loss), (None, 0, 0))(weights, *batch).values():
            gradients.sum(0), torch.linalg.vector_norm(gradients)


def ghost_norms(model: nn.Module, inputs: Tensor, labels: Tensor) -> Callable[[], object]:
    from opacus.grad_sample import GradSampleModuleFastGradientClipping

    wrapped = GradSampleModuleFastGradientClipping(copy.deepcopy(model))
    return lambda: (cross_entropy(wrapped(inputs), labels).backward(), wrapped.get_norm_sample(), wrapped.zero_grad())


def compare(title: str, workload: Workload, *, with_peers: bool = False, is_large: bool = False) -> None:
    model, *data = workload
    rivals = {
        "plain gradient": partial(plain_gradient, *workload),
        "tr.readiness": partial(tr.readiness, model, data, "cross_entropy"),
    }
    if with_peers:
        rivals["the paper's estimator"] = partial(paper_estimator, *workload)
        if find_spec("opacus"):
            rivals["Opacus ghost norms"] = ghost_norms(*workload)
    seconds = race(rivals, rounds=7 if with_peers else 2)
    chunked = (cpu_seconds(partial(torch_func, *workload, chunk)) for chunk in ((8, 32) if is_large else (32, 128)))
    seconds["torch.func, best chunk size"] = min(chunked)
    if not is_large:
        seconds |= race({"tr.forecast": partial(tr.forecast, model, data, "cross_entropy")}, rounds=1)
    print(f"\n{title}, {len(data[1]):,} examples")
    for name, time in seconds.items():
        ratios = f"{time / seconds['plain gradient']:6.2f} gradients  {time / seconds['tr.readiness']:6.2f} × readiness"
        print(f"  {name:28} {time * 1e3:8.0f} ms  {ratios}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    threadpool_limits(1)
    torch.manual_seed(0)
    compare("784-100-100-100-10", networks.mlp(), with_peers=True)
    compare("300-512-512-20", networks.mlp(3000, (300, 512, 512, 20)), with_peers=True)
    compare("small CNN", networks.small_cnn())
    compare("all-convolutional CNN", networks.all_convolutional())
    compare("small transformer", networks.small_transformer())
    compare("ResNet-18 with the CIFAR stem", networks.resnet18(64, full_resolution=True), is_large=True)
