"""One traced pass through a private copy of the model, which shows its hidden units and its heads."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ....backend.model.isolation import private_copy
from ....backend.resets.wiring import Wiring, find_wiring
from ....backend.tensors import map_tensors
from ....backend.tracing.graph import Graph
from ....backend.tracing.recorder import trace


@contextmanager
def traced(model: nn.Module, inputs: Any, wanted: str) -> Iterator[tuple[Graph, nn.Module]]:
    """The graph, and the copy that it is of. The model's buffers and the global generators stay as they are."""
    if inputs is None:
        raise TypeError(f"this remedy needs a batch of inputs to find {wanted}: use attach(model, optimizer, inputs)")
    with private_copy(model) as copy:

        def own(tensor: Tensor) -> Tensor:
            return tensor.detach().to(copy.device, copy.dtype if tensor.is_floating_point() else None, copy=True)

        def forward() -> Any:
            with copy.following_aliases():
                outputs = run(copy.module)
            # A Hugging Face model also returns its caches, which are no heads.
            return outputs.logits if isinstance(outputs, dict) and hasattr(outputs, "logits") else outputs

        if callable(inputs) and not hasattr(inputs, "keys"):
            run = copy.follow(inputs)
        else:
            given = map_tensors(own, dict(inputs) if isinstance(inputs, Mapping) else inputs)
            run = lambda _: copy(given if isinstance(given, Tensor | tuple | list | dict) else (given,))  # noqa: E731
        try:
            graph = trace(copy.module, forward)
        except (RuntimeError, TypeError, IndexError) as error:
            raise ValueError(
                f"the model failed on the inputs given to attach, which take no labels: {error}"
            ) from error
        with torch.no_grad():
            yield graph, copy.module


def required_wiring(graph: Graph, model: nn.Module, trained: Collection[str]) -> Wiring:
    wiring = find_wiring(graph, model, trained)
    if not wiring.layers:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in wiring.left_alone.items())
        raise ValueError(f"no hidden unit of this model can be reset safely{reasons or ': it has no hidden layer'}")
    return wiring
