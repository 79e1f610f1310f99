"""The definitions, one example at a time in float64, with nothing from the package."""

import copy
from collections import Counter
from itertools import product

import numpy as np
import torch
from torch.utils._pytree import tree_map


def twin(model):
    derived = [each for module in model.modules() for each in vars(module).values() if getattr(each, "grad_fn", None)]
    return copy.deepcopy(model, {id(each): each.detach() for each in derived})


def in_float64(model):
    return twin(model).double().eval()


def call(model, inputs, rows):
    inputs = tree_map(lambda x: x[rows].double() if x.is_floating_point() else x[rows], inputs)
    inputs = tree_map(torch.clone, inputs)
    if isinstance(inputs, dict):
        outputs = model(**inputs)
    else:
        outputs = model(*inputs) if isinstance(inputs, tuple) else model(inputs)
    if isinstance(outputs, dict):
        return outputs["logits"]
    return outputs[0] if isinstance(outputs, tuple) else outputs


def flat_gradient(value, model):
    weights = [p for p in model.parameters() if p.requires_grad]
    parts = torch.autograd.grad(value, weights, retain_graph=True, allow_unused=True)
    pairs = zip(parts, weights, strict=True)
    return torch.cat([(torch.zeros_like(w) if g is None else g.to_dense()).flatten() for g, w in pairs])


def example_gradients(model, inputs, labels, loss):
    losses = [loss(call(model, inputs, slice(i, i + 1)), labels[i : i + 1]) for i in range(len(labels))]
    return torch.stack(losses).mean().item(), torch.stack([flat_gradient(each, model) for each in losses])


def readiness(model, inputs, labels, loss, batch_size):
    mean_loss, gradients = example_gradients(model, inputs, labels, loss)
    squared = gradients.mean(0).square().sum().item()
    variance = (gradients - gradients.mean(0)).square().sum(1).mean().item()
    strength, reliability = squared / mean_loss, squared / (squared + variance / batch_size)
    return {"loss": mean_loss, "strength": strength, "reliability": reliability, "readiness": strength * reliability}


def entk(model, inputs, count):
    outputs = [call(model, inputs, slice(i, i + 1)).flatten() for i in range(count)]
    jacobian = torch.stack([flat_gradient(value, model) for each in outputs for value in each])
    return jacobian @ jacobian.T


def gains(model, inputs, labels, loss, batches, steps, make_optimizer, train=False):
    """(rollouts, horizons)"""

    def full_loss(net):
        return loss(call(net, inputs, slice(None)), labels).item()

    values = []
    for rollout in batches:
        net = in_float64(model).train(train)
        optimizer, start, row = make_optimizer(net), full_loss(twin(net)), []
        for taken, rows in enumerate(rollout, 1):
            optimizer.zero_grad()
            loss(call(net, inputs, rows), labels[rows]).backward()
            optimizer.step()
            if taken in steps:
                row.append(1 - full_loss(twin(net)) / start)
        values.append(row)
    return np.array(values)


def effective_rank(matrix):
    sizes = torch.linalg.svdvals(matrix.detach().double())
    return torch.special.entr(sizes / sizes.sum()).sum().exp().item()


def energy_rank(matrix):
    squares = torch.linalg.svdvals(matrix.detach().double()).square()
    return next(r for r in range(1, len(squares) + 1) if squares[:r].sum() >= 0.99 * squares.sum())


def enumerated_readiness(model, loss_of_rows, count, batch_size):
    """From every mini-batch that can be drawn. One without labels has no gradient."""

    def squared(rows):
        loss = loss_of_rows(list(rows))
        return 0 if loss.isnan() else flat_gradient(loss, model).square().sum().item()

    batches = Counter(tuple(sorted(rows)) for rows in product(range(count), repeat=batch_size))
    second_moment = sum(times * squared(rows) for rows, times in batches.items()) / count**batch_size
    loss, whole = loss_of_rows(list(range(count))).item(), squared(range(count))
    strength, reliability = whole / loss, whole / second_moment
    return {"loss": loss, "strength": strength, "reliability": reliability, "readiness": strength * reliability}


def descended_gains(model, loss_of_rows, count, batches, lr):
    """After all of each rollout's steps of SGD. `loss_of_rows` takes the model and the rows."""
    values = []
    for rollout in batches:
        net = twin(model)
        optimizer = torch.optim.SGD(net.parameters(), lr)
        for rows in rollout.tolist():
            optimizer.zero_grad()
            loss_of_rows(net, rows).backward()
            optimizer.step()
        values.append(1 - (loss_of_rows(net, range(count)) / loss_of_rows(model, range(count))).item())
    return values
