"""Each family's loss again, in torch and from its textbook form, and a way to sample a strategy."""

import torch
from hypothesis import HealthCheck, given, seed, settings
from torch.nn import functional


def example_losses(problem, point):
    inputs, labels = torch.from_numpy(problem.inputs), torch.from_numpy(problem.labels)
    dimension = inputs.shape[1]
    match problem.family:
        case "least_squares":
            return functional.mse_loss(inputs @ point, labels, reduction="none")
        case "robust_regression":
            return torch.log(1 + (inputs @ point - labels) ** 2)
        case "logistic_regression":
            return -functional.logsigmoid(labels * (inputs @ point))
        case "softmax_regression":
            logits = functional.linear(inputs, point.view(-1, dimension))
            return functional.cross_entropy(logits, labels.argmax(1), reduction="none")
    width = len(point) // (dimension + 1)
    weights, head = point.split([width * dimension, width])
    return (functional.linear(inputs, weights.view(width, dimension)).tanh() @ head - labels) ** 2


def curvatures(problem, point):
    """The Hessian's eigenvalues at `point`."""
    hessian = torch.func.jacrev(torch.func.grad(lambda at: example_losses(problem, at).mean()))(torch.from_numpy(point))
    return torch.linalg.eigvalsh(hessian).numpy()


def sample(strategy, count):
    drawn = []

    @seed(0)
    @settings(max_examples=count, database=None, deadline=None, suppress_health_check=list(HealthCheck))
    @given(strategy)
    def draw(each):
        drawn.append(each)

    draw()
    return drawn
