"""Default `diagnose` beside its target: three plain gradients or ten seconds, whichever is more, on one core.

python benchmarks/diagnose.py [NAME ...]        (by default all; the ResNet-18 alone takes over a minute)
"""

import sys
import time
import warnings
from functools import partial

import networks
import torch
from networks import Workload
from threadpoolctl import threadpool_limits
from timing import cpu_seconds
from torch.nn.functional import cross_entropy

import trainability as tr

WORKLOADS = {
    "mlp": networks.mlp,
    "wide-mlp": partial(networks.mlp, 3000, (784, 4096, 4096, 10)),
    "many-classes": partial(networks.mlp, 5000, (512, 1024, 1000)),
    "cnn": networks.small_cnn,
    "transformer": networks.small_transformer,
    "gru": partial(networks.gru, 1000, width=256, steps=100),
    "language-model": networks.language_model,
    "batch-statistics": partial(networks.resnet18, 200),
    "resnet50": networks.resnet50,
    "resnet18": partial(networks.resnet18, full_resolution=True),
}


def plain_gradient(workload: Workload, chunk: int) -> None:
    model, inputs, labels = workload
    for part, own in zip(inputs.split(chunk), labels.split(chunk), strict=True):
        cross_entropy(model(part).flatten(0, -2), own.flatten()).backward()
    model.zero_grad()


def compare(name: str) -> None:
    model, inputs, labels = workload = WORKLOADS[name]()
    chunk = 64 if inputs.ndim == 4 else len(inputs)
    plain_gradient((model, inputs[:2], labels[:2]), chunk)
    gradient = cpu_seconds(partial(plain_gradient, workload, chunk))
    started = time.process_time()
    found = tr.diagnose(model, (inputs, labels), "cross_entropy", train=name == "batch-statistics").details
    seconds, entk = time.process_time() - started, found["entk_rank"]
    print(
        f"{name:15} {len(inputs):6,} examples  gradient {gradient:6.2f} s  diagnose {seconds:6.2f} s, "
        f"{seconds / max(3 * gradient, 10):4.0%} of the target  eNTK {entk.method} on {entk.examples}, "
        f"Hessian on {found['hessian_rank'].examples}, {found['readiness'].convention}",
        flush=True,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    threadpool_limits(1)
    torch.manual_seed(0)
    for each in sys.argv[1:] or WORKLOADS:
        compare(each)
