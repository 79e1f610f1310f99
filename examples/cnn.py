"""A CNN memorises random labels for the same images, task after task."""

import torch
from common import options, report
from torch import Tensor, nn

import trainability as tr

IMAGES = torch.randn(256, 1, 12, 12, generator=torch.Generator().manual_seed(0))
FULL = {"runs": 8, "train_tasks": 8, "checkpoint_every": 1, "epochs": 40, "train_batch_size": 32, "train_lr": 0.003}
QUICK = {"epochs": 2}


def make_model() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 4 * 4, 128), nn.ReLU()),
        nn.Linear(128, 10),
    )


def random_labels(run: int, index: int) -> tuple[Tensor, Tensor]:
    """The study seeds each call, so held-out tasks get other labels than training tasks."""
    return IMAGES, torch.randint(10, (len(IMAGES),))


if __name__ == "__main__":
    results = tr.study(make_model, random_labels, random_labels, "cross_entropy", **options("cnn", FULL, QUICK))
    report(results, "outcome_late_loss", sign=-1)
