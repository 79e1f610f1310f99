"""Recognising the loss that a user passes."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from ...arguments import one_of
from .classification import Classification
from .custom import BinaryCrossEntropy, Custom
from .named import NamedLoss
from .objective import Elementwise, Objective
from .own import ModelLoss

LossLike = str | Callable[[Any, Any], Tensor]
_MODULES: dict[Any, Callable[[], nn.Module]] = {
    functional.mse_loss: nn.MSELoss,
    functional.cross_entropy: nn.CrossEntropyLoss,
    functional.nll_loss: nn.NLLLoss,
    functional.soft_margin_loss: nn.SoftMarginLoss,
    functional.binary_cross_entropy: nn.BCELoss,
    functional.binary_cross_entropy_with_logits: nn.BCEWithLogitsLoss,
}


def make_objective(loss: LossLike) -> Objective:
    if isinstance(loss, str):
        if one_of("loss", loss, [*(each.value for each in NamedLoss), "model"]) == "model":
            return ModelLoss()
        name = NamedLoss(loss)
        return Classification(None) if name is NamedLoss.CROSS_ENTROPY else Elementwise(name)
    if isinstance(loss, type) or not callable(loss):
        raise TypeError(f"loss must be a name or a function of outputs and labels, such as nn.MSELoss(), got {loss!r}")
    module = next((kind() for function, kind in _MODULES.items() if function is loss), loss)
    if getattr(module, "reduction", None) == "sum":
        raise ValueError("the loss must be a mean over examples, not a sum: use reduction='mean'")
    if type(module) is nn.MSELoss:
        return Elementwise(NamedLoss.MSE)
    if type(module) is nn.SoftMarginLoss:
        return Elementwise(NamedLoss.LOGISTIC)
    if type(module) is nn.CrossEntropyLoss or type(module) is nn.NLLLoss:
        # With smoothing, a label of weight zero adds to the loss but not to its mass.
        massless = getattr(module, "label_smoothing", 0) and module.weight is not None and not module.weight.all()
        return Classification(module) if module.reduction == "mean" and not massless else Custom(module)
    return BinaryCrossEntropy(module) if type(module) in (nn.BCELoss, nn.BCEWithLogitsLoss) else Custom(module)
