"""What the user's `layer=` selects."""

from dataclasses import dataclass

from torch import nn

from ...arguments import one_of
from ...backend.tracing.graph import Graph, Operation, nearest
from ...backend.tracing.hidden_layers import HiddenLayer


@dataclass(frozen=True)
class ChosenLayer:
    module: str
    call: int | None
    """Which of the module's calls, from 1."""

    @classmethod
    def of(cls, model: nn.Module, layer: str | nn.Module) -> "ChosenLayer":
        modules = dict(model.named_modules(remove_duplicate=False))
        if isinstance(layer, nn.Module):
            layer = next((name for name, module in modules.items() if module is layer), "a module of another model")
        path, _, call = str(layer).partition("#")
        module = modules[one_of("layer", path, [name for name in modules if name])]
        if call and not call.isdecimal():
            raise ValueError(f"expected a call's number after the # of {layer!r}")
        return cls(next(name for name, each in modules.items() if each is module), int(call or 0) or None)

    def __str__(self) -> str:
        return self.module + (f"#{self.call}" if self.call else "")

    def outputs(self, graph: Graph, *, one: bool = False) -> list[Operation]:
        """What the module gave in the chosen call, or else in all of them, of which there must be `one` if so asked."""
        calls = graph.module_outputs.get(self.module, [])
        if not calls:
            raise ValueError(f"layer {self} is never called by the model")
        if (self.call or 0) > len(calls) or (one and len(calls) > 1 and not self.call):
            raise ValueError(f"layer {self} is called {len(calls)} times: add #1 to #{len(calls)} to its name")
        return calls[self.call - 1 : self.call] if self.call else calls

    def hidden_layers(self, graph: Graph, layers: dict[str, HiddenLayer]) -> dict[str, HiddenLayer]:
        """Those that the module helps to make: by their weights, their activation or a step between the two.

        If there are none, the module's own outputs are the units.
        """
        outputs, chosen = self.outputs(graph), {}
        every_unit = {unit for layer in layers.values() for unit in layer.calls}

        def is_within(step: Operation) -> bool:
            return step in outputs or (not self.call and f"{step.module}.".startswith(f"{self.module}."))

        def helps(unit: Operation) -> bool:
            # Not through a skip connection: that is an earlier layer.
            steps = nearest(
                [unit], _latest, lambda each: is_within(each) or each.has_weights or each in every_unit - {unit}
            )
            return any(is_within(each) and (each is unit or each not in every_unit) for each in steps)

        for name, layer in layers.items():
            if calls := list(filter(helps, layer.calls)):
                chosen[name] = HiddenLayer(name, calls, layer.incoming, upstream=layer.upstream)
        return chosen or {str(self): HiddenLayer(str(self), outputs)}


def _latest(step: Operation) -> list[Operation]:
    depth = max((each.depth for each in step.carriers), default=0)
    return [each for each in step.carriers if each.depth == depth]
