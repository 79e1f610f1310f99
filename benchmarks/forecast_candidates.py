"""The methods that the forecast was chosen from, by their ranking error on results folders.

python benchmarks/forecast_candidates.py FOLDER... [--data-dir MNIST]
"""

import argparse
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from forecast_cells import STEPS, Cell, cells, ranking_errors

import trainability as tr
from trainability.numerics.diagnostics import forecast_estimator as estimator
from trainability.numerics.diagnostics.curvature import hessian_products
from trainability.numerics.problem.inspection import open_problem
from trainability.numerics.problem.problem import Problem
from trainability.numerics.problem.tensors import flattened
from trainability.numerics.quantities import Floats
from trainability.numerics.testbeds.tasks import held_out_arrays
from trainability.paper_checks.study.tables import Table

LANCZOS_STEPS = 4
NOISE_BATCHES = 8
LARGE_STEPS = 3


def linearised(problem: Problem, lr: float, batch_size: int) -> list[float]:
    """Descent on the quadratic model within a Krylov space of g, less η²/2·E ξᵀHξ for each step's noise ξ."""

    def gradient(rows: np.ndarray) -> tuple[float, torch.Tensor]:
        loss, parts = problem.loss_and_gradient(problem.model.weights, [problem.take(rows)])
        return loss, flattened(parts)

    (loss, slope), (times, _) = gradient(np.arange(problem.size)), hessian_products(problem, np.arange(problem.size))
    basis, products = [slope / slope.norm().clamp(min=1e-30)], []
    while len(products) < len(basis):
        products.append(times(basis[-1]))
        residual = products[-1] - sum(each * (each @ products[-1]) for each in basis)
        if len(basis) < LANCZOS_STEPS and residual.norm() > 1e-4 * products[-1].norm():
            basis.append(residual / residual.norm())
    curvatures, vectors = np.linalg.eigh((torch.stack(basis) @ torch.stack(products).T).double().numpy())
    curvatures, shares = np.maximum(curvatures, 1e-9), vectors[0] ** 2 * float(slope @ slope)
    noises = [
        gradient(rows)[1] - slope
        for rows in np.random.default_rng(0).integers(problem.size, size=(NOISE_BATCHES, batch_size))
    ]
    heating = lr**2 / 2 * np.mean([float(noise @ times(noise)) for noise in noises])
    top = max(float(curvatures.max()), 1e-9)
    falls = [shares @ ((1 - (1 - lr * curvatures) ** (2 * k)) / (2 * curvatures)) for k in STEPS]
    return [(fall - heating * min(k, 1 / (2 * lr * top) + 0.5)) / loss for fall, k in zip(falls, STEPS, strict=True)]


def predictions(cell: Cell) -> dict[str, Floats]:
    """Each as (horizons, checkpoints)."""
    stream, settings, found = cell.setup.engine.stream, cell.setup.settings, defaultdict(list)
    data = tuple(map(torch.from_numpy, held_out_arrays(stream, cell.run, cell.task)))
    for checkpoint in cell.checkpoints:
        model = cell.setup.in_torch.module(cell.run, checkpoint.model)
        found["readiness"].append([tr.readiness(model, data, stream.loss).readiness] * len(STEPS))
        with open_problem(model, data, stream.loss) as problem:
            falls = linearised(problem, settings.lr, settings.batch_size)
        found["Lanczos steps from g, with a noise term"].append(falls)
        large = [(min(k, LARGE_STEPS), settings.lr * k / min(k, LARGE_STEPS)) for k in STEPS]
        gains = [tr.k_step_gain(model, data, stream.loss, count, lr, None)[count].mean for count, lr in large]
        found["three large full-batch steps"].append(gains)

    by_name = {name: np.transpose(values) for name, values in found.items()}
    with patch.object(estimator, "latin_hypercube", lambda random, *shape: random.integers(shape[2], size=shape[:2])):
        by_name["rollouts and control variate"] = cell.forecast()
    with patch.object(estimator, "corrected", lambda gain, *_: gain):
        by_name["stratified rollouts"] = cell.forecast()
    with patch.object(estimator, "corrected", lambda gain, linear, expected: gain + expected - linear):
        by_name["both, the variate at full weight"] = cell.forecast()
    return by_name | {"both (the forecast)": cell.forecast()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--data-dir", type=Path)
    options = parser.parse_args()
    torch.set_num_threads(1)
    table: dict[str, list[str]] = defaultdict(list)
    for folder in options.folders:
        every = -(-tr.load_results(folder).settings.checkpoint_count // 26)
        errors = defaultdict(list)
        for cell in list(cells(folder, 2, every, options.data_dir))[:8]:
            gains = cell.precise_gains().mean(axis=0)
            for name, values in predictions(cell).items():
                errors[name].append(ranking_errors(values, gains))
        for name, each in errors.items():
            table[name].append(" / ".join(f"{error:.3f}" for error in np.nanmean(each, axis=0)))
    header = ["method", *(folder.name for folder in options.folders)]
    print(Table("Ranking error at k = 1 / 10 / 100", header, [[name, *row] for name, row in table.items()]).markdown())


if __name__ == "__main__":
    main()
