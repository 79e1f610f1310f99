"""The built-in diagnostics, and the measured gain and outcome, in the form of a user's metric."""

from torch import Tensor, nn

from trainability.numerics.arguments import one_of
from trainability.numerics.backend.losses.named import NamedLoss
from trainability.numerics.diagnostics.diagnose import diagnose
from trainability.numerics.diagnostics.gains.measure import k_step_gain
from trainability.numerics.diagnostics.table import DIAGNOSTICS, OF_A_CHECKPOINT, Need

from ..user_metric import Metric, declared_settings
from .recipes import KINDS

BUILT_IN = (*(name for name in OF_A_CHECKPOINT if Need.LEARNING not in DIAGNOSTICS[name].needs), *KINDS)


def as_metric(metric: Metric | str) -> Metric:
    if not isinstance(metric, str):
        declared_settings(metric)
        return metric
    if metric == "age":
        raise ValueError("age counts the tasks of a training run, so it has no value on the audit's checkpoints")
    if metric == "probe":
        raise ValueError("probe trains on a tenth of a task, and the audit's tasks are too small to have one")
    return _built_in(one_of("metric", metric, BUILT_IN))


def _built_in(name: str) -> Metric:
    def metric(
        model: nn.Module,
        inputs: Tensor,
        labels: Tensor,
        loss: NamedLoss,
        *,
        batch_size: int | None,
        lr: float,
        steps: int,
        seed: int,
    ) -> float:
        case = model, (inputs, labels), loss
        if name in KINDS:  # The controls: the targets themselves.
            gains = k_step_gain(*case, steps=steps, lr=lr, batch_size=batch_size, seed=seed)
            return gains[steps].mean if name == "gain" else gains[steps].fall - gains.loss
        value = diagnose(*case, batch_size, lr=lr, steps=steps, diagnostics=name, seed=seed)[name]
        return DIAGNOSTICS[name].sign * value

    metric.__name__ = name
    return metric
