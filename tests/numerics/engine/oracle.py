"""Plain torch loops in float64, for the engine to be compared with."""

import copy
from itertools import pairwise

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from trainability.numerics.activations import activation_module
from trainability.numerics.perceptrons import Architecture, ExampleTable, as_layers, as_states, state_views
from trainability.numerics.problem.losses import NamedLoss


def split(network, vectors):
    """The layers of networks given one to a row, as `parameters_to_vector` lays them out."""
    return as_layers(as_states(network, vectors))


def join(layers):
    return np.hstack([each.reshape(len(each), -1) for each in state_views(layers).values()])


def as_vectors(checkpoints):
    return join(as_layers(checkpoints.model))


def build_module(network, parameters):
    modules = []
    for sizes in pairwise(network.sizes):
        modules += [torch.nn.utils.skip_init(torch.nn.Linear, *sizes), activation_module(network.activation)]
    module = torch.nn.Sequential(*modules[:-1])
    vector_to_parameters(torch.tensor(parameters, dtype=torch.float32), module.parameters())
    return module


def random_problem(sizes, activation, loss, rows=70, networks=1, seed=0):
    """A network, its parameters and examples. Half of the inputs are zero."""
    random = np.random.default_rng(seed)
    network = Architecture.with_biases(sizes, activation, loss)
    parameters = np.concatenate(
        [random.normal(size=(networks, fan * width)) * 1.5 / fan**0.5 for fan, width in network.shapes], axis=1
    )
    inputs = random.normal(size=(rows, sizes[0])) * random.integers(2, size=(rows, sizes[0]))
    targets = random.normal(size=(rows, sizes[-1]))
    if loss == "logistic":
        targets = np.sign(targets)
    if loss == "cross_entropy":
        targets = np.eye(sizes[-1])[targets.argmax(axis=1)]
    return network, parameters.astype(np.float32), ExampleTable(inputs.astype(np.float32), targets.astype(np.float32))


def torch_problem(network, parameters, examples):
    inputs, targets = (torch.tensor(part, dtype=torch.float64) for part in examples)
    labels = targets.argmax(dim=1) if network.loss == "cross_entropy" else targets
    return build_module(network, parameters).double(), inputs, labels, NamedLoss(network.loss)


def take_step(model, optimizer, inputs, labels, loss):
    """Returns the outputs before the step."""
    optimizer.zero_grad()
    outputs = model(inputs)
    loss(outputs, labels).backward()
    optimizer.step()
    return outputs.detach().numpy()


def flat_weights(model):
    return parameters_to_vector(model.parameters()).detach().numpy()


def torch_rollout_losses(model, inputs, labels, loss, batches, steps, lr):
    """(rollouts, 1 + horizons), the initial loss first."""
    losses = []
    for rollout in batches:
        learner = copy.deepcopy(model)
        optimizer = torch.optim.SGD(learner.parameters(), lr=lr)
        losses.append([loss(learner(inputs), labels).item()])
        for step, batch in enumerate(rollout, start=1):
            take_step(learner, optimizer, inputs[batch], labels[batch], loss)
            if step in steps:
                losses[-1].append(loss(learner(inputs), labels).item())
    return np.array(losses)
