"""The role of each of a model's parameters, from the module that holds it."""

import math

from torch import Tensor, jit, nn

from ...weight_roles import WeightRole


def roles(model: nn.Module) -> dict[str, WeightRole]:
    found, modules = {}, dict(model.named_modules())  # TorchScript has no get_submodule.
    for name, parameter in model.named_parameters():
        path, _, own = name.rpartition(".")
        found[name] = _role(modules[path], own, parameter)
    return found


def _role(module: nn.Module, name: str, parameter: Tensor) -> WeightRole:
    kinds = [each.__name__ for each in type(module).__mro__]
    kinds += [module.original_name] if isinstance(module, jit.ScriptModule) else []
    is_norm = any(each.endswith(("Norm", "Norm1d", "Norm2d", "Norm3d")) for each in kinds)
    if is_norm:
        return WeightRole("offset" if name in ("bias", "beta") else "gain")
    # Class tokens and positions have a first axis of length 1.
    is_table = not {"Embedding", "EmbeddingBag"}.isdisjoint(kinds) or (
        parameter.ndim > 2 and len(parameter) == 1 and name != "weight"
    )
    weight = dict(module.named_parameters(recurse=False)).get(name.replace("bias", "weight"))
    if is_table or weight is None or weight.ndim < 2 or "ParametrizationList" in kinds:
        return WeightRole("other")
    # Hugging Face's Conv1D is a linear layer with a transposed weight.
    fan_in = len(weight) if "Conv1D" in kinds else math.prod(weight.shape[1:])
    return WeightRole("matrix" if weight is parameter else "bias", fan_in)
