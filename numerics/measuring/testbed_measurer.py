"""A testbed's checkpoints through torch, with the ranks on the examples that the paper's protocol prescribes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from torch import nn

from ..diagnostics.diagnose import diagnose
from ..diagnostics.ranks import entk_matrix
from ..diagnostics.table import DiagnosticRow
from ..problem.data import OpenData
from ..quantities import energy_rank
from .torch_measurer import TorchMeasurer


@dataclass(frozen=True)
class TestbedMeasurer(TorchMeasurer):
    hessian_method: Literal["exact", "gram"] = "gram"

    def options(self, data: OpenData) -> dict[str, Any]:
        return {"rank_examples": len(data)}

    def values(
        self, rows: Sequence[DiagnosticRow], model: nn.Module, data: OpenData, where: tuple[int, int, int | None]
    ) -> dict[str, float]:
        prescribed = {"hessian_rank": self._hessian_rank, "entk_rank": self._entk_rank}
        usual = super().values([row for row in rows if row.name not in prescribed], model, data, where)
        return usual | {row.name: prescribed[row.name](model, data) for row in rows if row.name in prescribed}

    def _hessian_rank(self, model: nn.Module, data: OpenData) -> float:
        method = self.hessian_method
        count = len(data) if method == "exact" else min(len(data), self.settings.hessian_examples)
        sample = data.part(np.arange(count))
        found = diagnose(model, sample, self.loss, diagnostics="hessian_rank", kernel_examples=count, hessian=method)
        return found["hessian_rank"]

    def _entk_rank(self, model: nn.Module, data: OpenData) -> float:
        """On all the examples, from their few distinct rows."""
        rows, counts = data.examples.take(np.arange(len(data))).inputs.unique(dim=0, return_counts=True)
        scales = counts.double().sqrt()
        return energy_rank(entk_matrix(model, rows.to(self.device)).cpu() * scales * scales[:, None])
