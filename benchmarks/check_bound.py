"""Time `trainability check-bound`, start-up included, and one exact gain against a plain torch loop.

Arguments pick kinds of bound, such as k-step.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
from timing import TRAINABILITY, run_python, wall_seconds

from trainability.numerics.smooth.bounds import NAMED_BOUNDS
from trainability.numerics.smooth.problems import LeastSquares
from trainability.numerics.smooth.steps import Step, take_step

TARGET_SECONDS = 60
STATEMENTS = Path(__file__).with_name("bound_statements.py")
KINDS = {
    **{name: ("--bound", name) for name in NAMED_BOUNDS},
    "k-step, 12 steps": ("--bound", "k-step", "--horizon", "12"),
    "statement": ("--bound", f"{STATEMENTS}:preconditioned"),
}


def time_command(kind: str, examples: int) -> None:
    seconds, peak = run_python(*TRAINABILITY, "check-bound", *KINDS[kind], "--examples", str(examples))
    print(
        f"{kind:<18}{examples:>7,} cases: {seconds:5.1f} s, {seconds / TARGET_SECONDS:.2f} of a minute, {peak:.0f} MiB"
    )


def plain_gain(step: Step) -> float:
    """The same expectation by autograd, one ordered batch at a time."""
    import torch

    inputs, labels = torch.from_numpy(step.problem.inputs), torch.from_numpy(step.problem.labels)
    start = torch.tensor(step.problem.parameters, requires_grad=True)
    after = []
    for batch in map(list, itertools.product(range(len(inputs)), repeat=step.batch_size)):
        (gradient,) = torch.autograd.grad((inputs[batch] @ start - labels[batch]).square().mean(), start)
        after.append((inputs @ (start - step.lr * gradient) - labels).square().mean().item())
    return 1 - float(np.mean(after)) / step.loss


def time_one_gain() -> None:
    rng = np.random.default_rng(0)
    problem = LeastSquares(rng.standard_normal((6, 4)), rng.standard_normal(6), rng.standard_normal(4))
    step = take_step(problem, 3, 1.0)
    assert abs(plain_gain(step) - step.gain) < step.rounding
    ours = wall_seconds(lambda: take_step(problem, 3, 1.0), 20)
    plain = wall_seconds(lambda: plain_gain(step), 5)
    print(
        f"one exact gain (6 examples, batch 3): {ours * 1e3:.2f} ms, {plain / ours:.0f} times as fast as a torch loop"
    )


if __name__ == "__main__":
    for kind in sys.argv[1:] or KINDS:
        time_command(kind, 10_000)
    if not sys.argv[1:]:
        for count in (1, 1000):
            time_command("sharp", count)
        time_one_gain()
