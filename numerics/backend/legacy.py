"""Old spellings, until their users have moved to the new ones."""
# ruff: noqa: ANN

from contextlib import nullcontext
from enum import Enum
from types import SimpleNamespace

from .. import torch_compat as thread_state
from ..generators import intercept
from ..problem import copying, losses, model, problem, rewrites

State = Enum("State", "NONE MODULES ALL")
survey = lambda task, vet=True: task.survey()  # noqa: E731
same_loss, vet_loss = problem.Problem.same_loss, problem.Problem.check_mean
internals = SimpleNamespace(wrapped=lambda m: None if (i := thread_state.unwrapped_model(m)) is m else i)


class Batching(rewrites.Rewrites):
    def __init__(self, *, mapped):
        super().__init__(rewrites.MAPPED if mapped else {})
        self.mapped = mapped


def _keep(self):
    self.draws = self._intercepts = True
    intercept(True)


_init = copying.Copier.__init__
copying.Copier.__init__ = lambda self, *a, state=None, **k: _init(self, *a, **({"everything": state is State.ALL} | k))
losses.Objective.opaque = property(lambda self: self.custom)
losses.Objective.masses = lambda self, labels: self.loss_weights(labels)


def _subclass(cls):
    if "opaque" in vars(cls):
        cls.custom = cls.opaque
    if "masses" in vars(cls):
        cls.loss_weights = cls.masses


losses.Objective.__init_subclass__ = classmethod(_subclass)
problem.Problem.masses = problem.Problem.loss_weights
problem.Problem.fast_kernels = lambda self: nullcontext()
problem.Traits.rowwise = property(lambda self: self.perceptron is not None)
problem.Traits.__setattr__ = object.__setattr__
model.Arguments.offers_labels = True
model.ModelCopy.as_written = property(lambda self: self.module)
model.ModelCopy.running_as_written = lambda self: nullcontext()
model.ModelCopy.keep_intercepting = _keep
