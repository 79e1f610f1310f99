"""Trying the user's functions before any long work: that they run, that they repeat, and what they give."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from trainability.numerics.generators import globally_seeded
from trainability.numerics.problem.data import OpenData
from trainability.numerics.problem.inspection import open_problem
from trainability.numerics.quantities import Floats
from trainability.numerics.sketches import sketch, sketches_agree
from trainability.numerics.torch_compat import one_thread
from trainability.numerics.training.any_model.own_code import OwnCode, sketch_of_data
from trainability.numerics.training.any_model.states import model_state

from ..storage.records import HELD_OUT


@dataclass(frozen=True)
class Survey:
    model_name: str
    parameters: int
    state_bytes: int
    same_model: bool
    """Whether `make_model` hands out tensors that it has handed out before."""
    held_out_sizes: list[int]
    sketches: dict[str, list[list[float]]]
    """By what they speak of."""


def survey(code: OwnCode, runs: int, held_out_tasks: int, *, tasks_are_data: bool) -> Survey:
    with one_thread():
        model, twin = code.model(0), code.model(0)
        same_model = not {id(each) for each in model.parameters()}.isdisjoint(map(id, twin.parameters()))
        code, places = replace(code, same_model=same_model), list(np.ndindex(runs, held_out_tasks))
        held_out = np.array([sketch_of_data(code.held_out_data(*place)) for place in places]).reshape(-1, 3, 2)
        sketches = {}
        if tasks_are_data:
            _require_repeats("tasks", lambda: sketch_of_data(code.task_data(0, 0)))
            sketches["the loss of make_model on the first of the tasks"] = _first_loss(code, code.task_data(0, 0))
        if places:
            _require_repeats("held_out", lambda: sketch_of_data(code.held_out_data(0, 0)))
            sketches[HELD_OUT] = np.vstack([*held_out, _first_loss(code, code.held_out_data(0, 0))])
        sketches["make_model"] = _require_repeats("make_model", partial(_initial_weights, code))
    return Survey(
        type(model).__name__,
        sum(each.numel() for each in model.parameters()),
        sum(each.nbytes for each in model_state(model).values()),
        same_model,
        held_out[:, 0, 0].astype(int).tolist(),
        {name: each.tolist() for name, each in sketches.items()},
    )


def _require_repeats(name: str, make: Callable[[], Floats]) -> Floats:
    if not sketches_agree(first := make(), make()):
        raise ValueError(
            f"{name} gave two different results for the same arguments, so runs could be neither paired nor resumed: "
            "draw from the global generators, which are seeded for each call, or seed your own from the arguments"
        )
    return first


def _initial_weights(code: OwnCode) -> Floats:
    return sketch(model_state(code.model(0)).values())[None]


def _first_loss(code: OwnCode, data: OpenData) -> Floats:
    """This also makes sure that the model and the loss take the data."""
    with globally_seeded(0), open_problem(code.model(0), data, code.loss, train=True) as task, torch.no_grad():
        loss = task.loss(task.take(task.trial_rows))[0].item()
        task.require_finite("the loss", loss)
    # A loss gathers the rounding of every layer.
    return np.array([[loss, 10 * max(abs(loss), 1e-3)]])
