import time
from concurrent.futures import ThreadPoolExecutor

import torch

from trainability.paper_checks.user_metric import evaluate_metric


def slow_and_random(model, inputs, labels, loss):
    time.sleep(0.02)
    return torch.rand(())


def test_a_random_metric_gives_the_same_values_from_several_threads():
    case = torch.nn.Linear(1, 1), torch.ones(1, 1), torch.ones(1, 1), torch.nn.MSELoss()

    def score(seed):
        return evaluate_metric(slow_and_random, *case, batch_size=4, lr=0.1, steps=1, seed=seed)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(score, range(4)))
    assert together == [score(seed) for seed in range(4)]
