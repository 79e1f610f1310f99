"""A user's model and tasks, small enough to study in a second."""

import torch
from torch import nn

import trainability as tr

FEW = {
    "runs": 2,
    "train_tasks": 4,
    "checkpoint_every": 2,
    "held_out_tasks": 1,
    "rollouts": 2,
    "sampled_batches": 2,
    "steps": (1, 2),
    "batch_size": 8,
    "train_lr": 0.01,
    "figures": False,
    "workers": 1,
}


def make_model():
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3))


def tasks(run, index):
    images = torch.randn(80, 1, 4, 4)
    return images, (images.flatten(1) @ torch.randn(16, 3)).argmax(1)


def held_out(run, index):
    return tasks(run, index)


class Halve(tr.remedies.Remedy):
    factor: float = 0.5

    def between_tasks(self, learner, state):
        for weight in learner.weights.values():
            weight *= self.factor


def small_study(out, model=make_model, training=tasks, held=held_out, loss="cross_entropy", **changes):
    return tr.study(model, training, held, loss, out=out, **FEW | changes)
