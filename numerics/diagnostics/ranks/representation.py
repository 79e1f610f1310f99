"""The representation Φ: one layer's outputs, examples by units, not centred."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trainability.numerics import spectra
from trainability.numerics.arguments import one_of
from trainability.numerics.backend.losses.objective import prediction
from trainability.numerics.backend.model.hidden_layers import HiddenLayers
from trainability.numerics.backend.per_example.gram import MOST_ROWS, Unmeasurable
from trainability.numerics.backend.task import TRIAL_EXAMPLES, Task
from trainability.numerics.backend.tensors import agree, map_tensors, select_rows, tensors, widen
from trainability.numerics.batches import Rows
from trainability.numerics.diagnostics.diagnosis import Diagnostic
from trainability.numerics.diagnostics.passes import Passes, shared
from trainability.numerics.progress import Progress
from trainability.numerics.spectra import singular_values

DEFAULT_EXAMPLES = 2048
MOST_ELEMENTS = 2**28
WIDE = 4096
"""Past this many units, an SVD takes many times as long as the eigenvalues of ΦΦᵀ."""


class Representation:
    """Of the module named `layer` (`name#2` for its second call), by default of the input to the model's head."""

    def __init__(self, task: Task, layer: str | nn.Module | None) -> None:
        self._task, self._call = task, 0
        modules = dict(task.model.as_written.named_modules(remove_duplicate=False))
        if isinstance(layer, nn.Module):
            layer = task.model.follow(layer)
            layer = next((name for name, module in modules.items() if module is layer), "a module of another model")
        self.name = "last hidden layer" if layer is None else f"layer {layer}"
        self._module = None
        if layer is not None:
            path, _, call = str(layer).partition("#")
            self._module = modules[one_of("layer", path, [name for name in modules if name])]
            if call and not call.isdecimal():
                raise ValueError(f"expected a call's number after the # of {layer!r}")
            self._call = int(call or 0)
        self._axis, self.units = self._layout()

    def affordable_examples(self) -> int:
        return max(1, min(DEFAULT_EXAMPLES, MOST_ELEMENTS // self.units))

    def require_fit(self, examples: int) -> None:
        most = min(2 * MOST_ELEMENTS // self.units, MOST_ROWS)
        if self.units > WIDE and examples > most:
            raise ValueError(
                f"{examples:,} examples of the {self.units:,} units of {self.name} do not fit: "
                f"ask for rank_examples of at most {most:,}"
            )

    def spectrum(self, rows: Rows, progress: Progress) -> NDArray[np.float64]:
        """The singular values of Φ on these examples."""
        task = self._task
        held: list[Tensor] = []
        done = 0
        for chunk in task.chunks(rows=rows):
            held.append(self._matrix(chunk))
            if held[-1].shape[1] != held[0].shape[1]:
                raise Unmeasurable(f"the width of {self.name} changes from batch to batch")
            task.require_finite(self.name, float(held[-1].detach().abs().max()))
            if self.units <= WIDE and sum(map(len, held)) > 2 * WIDE:
                # R has the singular values of QR, in far fewer rows.
                held = [torch.linalg.qr(torch.cat([widen(each) for each in held]), mode="r").R]
            progress("representation", done := done + len(chunk), len(rows))
        return _wide_spectrum(held) if self.units > WIDE else singular_values(torch.cat([widen(each) for each in held]))

    def _matrix(self, rows: Rows) -> Tensor:
        inputs = self._task.take(rows).inputs
        if self._axis is not None:
            return self._values(inputs).movedim(self._axis, 0).reshape(len(rows), -1)
        return torch.stack([self._alone(inputs, row) for row in range(len(rows))])

    def _alone(self, inputs: Any, row: int) -> Tensor:
        return self._values(select_rows(inputs, slice(row, row + 1))).flatten()

    def _layout(self) -> tuple[int | None, int]:
        """The axis of the examples, or None if they must be run one by one, and the number of units."""
        task = self._task
        values = self._values(task.take(task.trial_rows).inputs)
        axes = [axis for axis, size in enumerate(values.shape) if size and size % TRIAL_EXAMPLES == 0]
        units = max(values.numel() // TRIAL_EXAMPLES, 1)
        if task.traits.model_coupling or task.traits.needs_pairs:
            if TRIAL_EXAMPLES not in values.shape:
                raise Unmeasurable(f"{self.name} does not have one row for each example")
            return values.shape.index(TRIAL_EXAMPLES), units
        alone = [self._alone(task.take(task.trial_rows).inputs, row) for row in (1, TRIAL_EXAMPLES - 2)]
        for axis in axes:
            matrix = values.movedim(axis, 0).reshape(TRIAL_EXAMPLES, -1)
            # Equal rows would fit any axis.
            if agree(alone, [matrix[1], matrix[-2]], task.tolerance) and (
                len(axes) == 1 or not agree(alone[0], alone[1], 0)
            ):
                return axis, units
        return None, len(alone[0])

    @torch.no_grad()
    def _values(self, inputs: Any) -> Tensor:
        return self._head_input(inputs) if self._module is None else self._module_output(self._module, inputs)

    def _head_input(self, inputs: Any) -> Tensor:
        with HiddenLayers(inputs) as layers:
            outputs = self._task.outputs(inputs)
        with suppress(ValueError):
            outputs = prediction(outputs)
        values = layers.origin(outputs).head_input
        if values is None:
            raise Unmeasurable("no hidden layer was found beneath the model's head: name one with layer=")
        return values

    def _module_output(self, module: nn.Module, inputs: Any) -> Tensor:
        calls: list[Tensor] = []
        # Cloned, because the next layer may work in place.
        hook = module.register_forward_hook(lambda _, __, output: calls.append(tensors(output)[0].clone()))
        with hook, self._task.model.running_as_written():
            self._task.outputs(map_tensors(torch.clone, inputs))
        if not calls:
            raise ValueError(f"{self.name} is never called by the model")
        if self._call > len(calls) or (len(calls) > 1 and not self._call):
            raise ValueError(f"{self.name} is called {len(calls)} times: add #1 to #{len(calls)} to its name")
        return calls[self._call - 1]


def _wide_spectrum(parts: list[Tensor]) -> NDArray[np.float64]:
    blocks = (
        widen(torch.cat([part[:, start : start + WIDE] for part in parts]))
        for start in range(0, parts[0].shape[1], WIDE)
    )
    gram = sum(block @ block.T for block in blocks)
    squares = singular_values(gram)
    return np.sqrt(np.where(squares > squares.max() * len(squares) * np.finfo(np.float64).eps, squares, 0))


def effective_rank(passes: Passes) -> Diagnostic:
    return _rank(passes, spectra.effective_rank_of_spectrum(_spectrum(passes)), spectra.EFFECTIVE_RANK_CONVENTION)


def energy_rank(passes: Passes) -> Diagnostic:
    return _rank(passes, spectra.energy_rank_of_spectrum(_spectrum(passes)), spectra.ENERGY_RANK_CONVENTION)


@shared
def sampled_representation(passes: Passes) -> tuple[Representation, Rows]:
    found, options = Representation(passes.task, passes.options.layer), passes.options
    rows = passes.task.sample(options.rank_examples or found.affordable_examples(), options.seed)
    found.require_fit(len(rows))
    return found, rows


@shared
def _spectrum(passes: Passes) -> NDArray[np.float64]:
    found, rows = sampled_representation(passes)
    return found.spectrum(rows, passes.progress)


def _rank(passes: Passes, value: NDArray[np.float64], convention: str) -> Diagnostic:
    found, rows = sampled_representation(passes)
    convention = f"{found.name} ({found.units:,} units): {convention}"
    return Diagnostic(float(value), convention, len(rows), cap=len(rows) if len(rows) < found.units else None)
