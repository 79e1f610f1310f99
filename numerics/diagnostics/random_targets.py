"""A task that needs no labels: each network fits its own outputs plus noise, on a few inputs."""

import math
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..problem.data import Batch
from ..problem.losses import Custom, Elementwise, NamedLoss, all_outputs
from ..problem.problem import TRIAL_EXAMPLES, Problem
from ..problem.tensors import all_finite, concatenated, has_rows, map_tensors, nodes, tensors
from ..quantities import Floats
from ..seeds import Purpose, Rows, generator
from ..training.loop import Start, in_eval_mode, using
from .scores import DIVERGED, Score
from .splitting import first_alike

RANDOM_TARGETS = 128
"""Few enough for a small network to memorise in some thousand steps."""
_FREQUENCIES = np.geomspace(1, 4, 8)
"""Of the waves, in radians for each standard deviation of the inputs."""
_MOST_COLUMNS = 32
"""The columns of an output no wider than this are judged one by one, since each may be a head of its own."""


class RandomTargets(Problem):
    """After Lyle et al.'s test, for data without labels and for a loss without a zero: fitting f(x) + sin φ.

    f is the network as it starts, so each starts at a loss of ½ and has nothing to unlearn. They take its mean output
    instead. Their φ is 10⁵ times a random network's output, which is as good as uniform and independent between inputs,
    so here it is drawn directly. Where there are more inputs than each has numbers, even a fresh network may memorise
    next to nothing, so half of the noise is then smooth waves. A copy is scored on the inputs that it trained on.
    """

    def __init__(self, problem: Problem, batch_size: int, seed: int) -> None:
        with torch.no_grad():
            outputs = problem.outputs(problem.trial().inputs)
        if not (heads := problem.read_outputs(outputs)):
            raise ValueError("random targets need the model's outputs, but it gives only its loss")
        self.by_example = problem.examples.stacked and has_rows(heads, TRIAL_EXAMPLES)
        """Whether the outputs can be cut into examples. If not, as with graphs, each row is one whole batch."""
        self._is_plain = self.by_example and isinstance(outputs, Tensor)
        objective = Elementwise(NamedLoss.MSE) if self._is_plain else Custom(self._squared_error)
        objective.reads = problem.objective.reads  # type: ignore[method-assign]
        traits = replace(problem.traits, loss_differentiates=False, loss_reads_weights=False, loss_coupling=None)
        traits = replace(traits, batch_first=traits.batch_first and self.by_example)
        super().__init__(problem.model, problem, objective, traits)
        self.examples, self._seed = SimpleNamespace(stacked=self.by_example), seed
        count = max(RANDOM_TARGETS, 0 if self.by_example else batch_size)
        rows = np.random.default_rng(seed).permutation(problem.size)[: 8 * count]
        self.chosen = rows[np.unique(first_alike(problem, rows))][:count]
        parts = np.array_split(self.chosen, math.ceil(len(self.chosen) / batch_size))
        self._inputs = [problem.take(part).inputs for part in parts]
        """Read once, so that no augmentation changes them. The model gets clones, since it may write to its inputs."""
        with in_eval_mode(self.model):
            heads = self._heads(self._inputs[0])
        self.feeding: dict[str, set[str]] = {}
        """For each output that is judged, by its name, the weights that it depends on."""
        names = {id(weight): name for name, weight in self.model.weights.items()}
        for place, head in enumerate(heads):
            reached = {names[key] for node in nodes(head) if (key := id(getattr(node, "variable", None))) in names}
            width, name = len(self._columns(head)), f"output {place}" if len(heads) > 1 else "the output"
            self.feeding |= {f"column {column} of " * (width > 1) + name: reached for column in range(width)}

    def _heads(self, inputs: Any) -> list[Tensor]:
        return self.read_outputs(self.outputs(map_tensors(torch.clone, inputs)))

    def _columns(self, head: Tensor) -> Tensor:
        """The entries of an output, in a row for each part of it that is judged."""
        return head.T if self.by_example and head.ndim == 2 and head.shape[1] <= _MOST_COLUMNS else head.reshape(1, -1)

    @torch.no_grad()
    def _batches_of_outputs(self) -> list[Batch]:
        """The inputs, with the model's outputs as their labels. A model that samples always draws alike here."""
        with in_eval_mode(self.model), self.model.seeded(self._seed):
            parts = [Batch(each, self._heads(each)) for each in self._inputs]
        return [concatenated(parts)] if self.by_example else parts

    def draw(self, starts: list[Start]) -> list[Rows]:
        """From now on, hold a set of targets for each start, all with the same noise. Returns each set's rows."""
        self._targets = list[list[Batch]]()
        for start in starts:
            with using(self.model, start.tensors):
                parts, random = self._batches_of_outputs(), generator(self._seed, Purpose.TEACHER)
            if not all_finite([heads for _, heads in parts]):
                raise ValueError("random targets lie around the model's outputs, but those hold NaN or infinity")
            for inputs, heads in parts:
                heads[:] = [each + self._noise(inputs, each.shape, random).to(each) for each in heads]
            self._targets.append(parts)
        self._batches: Any = [
            Batch(inputs, heads[0] if self._is_plain else heads) for parts in self._targets for inputs, heads in parts
        ]
        self.size = len(self._batches) * (len(self.chosen) if self.by_example else 1)
        self._batches = concatenated(self._batches) if self.by_example else self._batches
        self.named_labels = self._batches.labels if self._is_plain else None
        self.trial_rows = np.arange(TRIAL_EXAMPLES) % self.size
        return np.split(np.arange(self.size), len(starts))

    def _noise(self, inputs: Any, shape: torch.Size, random: np.random.Generator) -> Tensor:
        noise = np.sin(random.uniform(0, 2 * math.pi, shape))
        if self.by_example and sum(each[0].numel() for each in tensors(inputs)) < len(noise) > noise[0].size:
            rows = torch.cat([each.reshape(len(each), -1).cpu().double() for each in tensors(inputs)], 1).numpy()
            directions = random.normal(size=(rows.shape[1], noise[0].size, len(_FREQUENCIES))) * _FREQUENCIES
            angles = np.tensordot(_standardised(rows), directions / math.sqrt(rows.shape[1]), 1)
            waves = np.sin(angles + random.uniform(0, 2 * math.pi, angles.shape[1:])).sum(-1).reshape(shape)
            noise = (_standardised(noise) + _standardised(waves)) / 2
        return torch.from_numpy(noise)

    def score(self, copy: int) -> Score:
        """Of the weights that the model is using, on the targets that were drawn for this one of the starts."""
        try:
            parts = zip(self._batches_of_outputs(), self._targets[copy], strict=True)
        except ValueError:  # A distribution refuses the parameters that diverged weights give it.
            return DIVERGED
        errors = [map(torch.sub, found.labels, wanted.labels) for found, wanted in parts]
        by_head = (torch.cat(list(map(self._columns, each)), 1) for each in zip(*errors, strict=True))
        losses = [each.square().mean(1).cpu().double().numpy() for each in by_head]
        loss = float(np.mean([each.mean() for each in losses]))
        return Score(loss, block_errors=np.zeros(1), by_output=np.concatenate(losses)) if loss < math.inf else DIVERGED

    def take(self, rows: Rows) -> Batch:
        if self.by_example:
            return map_tensors(lambda each: each[rows], self._batches)
        return map_tensors(torch.clone, self._batches[rows.item()])

    def _squared_error(self, outputs: Any, targets: list[Tensor]) -> Tensor:
        return all_outputs([head - own for head, own in zip(self.read_outputs(outputs), targets, strict=True)], None)


def _standardised(rows: Floats) -> Floats:
    return (rows - rows.mean(0)) / np.maximum(rows.std(0), 1e-12)
