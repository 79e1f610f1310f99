"""The user's code behind the folders in version-2 and version-3. They resume only while it computes what it did."""

import torch
from torch import nn

import trainability as tr

BENCH = {
    "runs": 2,
    "train_tasks": 2,
    "checkpoint_every": 1,
    "train_examples": 20,
    "held_out_tasks": 1,
    "held_out_examples": 40,
    "widths": 3,
    "slow_bits": 2,
    "rollouts": 4,
    "steps": 2,
    "subsample_sizes": 10,
    "remedies": "none,shrink_perturb(shrink=[0.5, 0.9])",
    "perturb": 0.2,
    "tune": 2,
    "tuning_runs": 1,
}
TUNED = {"tuning_runs": 1, "tuning_lrs": (0.003, 0.03), "tune_by": "test_loss"}
"""What version-3 adds to both."""
STUDY = {
    "runs": 2,
    "train_tasks": 2,
    "held_out_tasks": 1,
    "rollouts": 2,
    "sampled_batches": 2,
    "steps": 2,
    "train_lr": 0.01,
}


def output_size(model, inputs, labels, loss):
    return model(inputs).abs().mean()


def make_model():
    return nn.Sequential(nn.Linear(3, 4, bias=False), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 2))


def tasks(run, index):
    inputs = torch.randn(48, 3)
    return inputs, (inputs @ torch.randn(3, 2)).argmax(1)


class Halve(tr.remedies.Remedy):
    factor: float = 0.5

    def between_tasks(self, learner, state):
        for weight in learner.weights.values():
            weight *= self.factor


def study(out, **changes):
    options = {"remedies": ["none", Halve()], "workers": 1, "figures": False} | changes
    return tr.study(make_model, tasks, tasks, "cross_entropy", out=out, **options, **STUDY)
