"""Studies whose right scores are known, made without training anything."""

import numpy as np

import trainability as tr
from trainability.numerics.testbeds.tasks import DataSource
from trainability.paper_checks.study.results import write_results
from trainability.paper_checks.study.scores import StudyArrays
from trainability.paper_checks.study.settings import given_settings, settings_of
from trainability.paper_checks.study.store import Experiment

HUMP = np.array([0.1, 0.5, 0.9, 0.8, 0.6, 0.4, 0.3, 0.2])


def planted_study(*, curve=HUMP, readiness_noise=0.01, rival_noise=1.0, runs=5, remedies="none", seed=0):
    """Gains follow `curve`, and each diagnostic is the gain plus noise."""
    sizes = {"runs": runs, "train_tasks": len(curve) - 1, "checkpoint_every": 1, "held_out_tasks": 3}
    given = given_settings(None, sizes | {"steps": (1, 10), "subsample_sizes": 10, "remedies": remedies})
    settings = settings_of("scr", "quick", given)
    rng = np.random.default_rng(seed)
    shape = (len(settings.remedies), runs, 3, len(curve))
    gain = curve + 0.01 * rng.normal(size=shape)
    noises = {"readiness": readiness_noise, "readiness_sampled": readiness_noise, "effective_rank": rival_noise}
    diagnostics = {name: gain + noise * rng.normal(size=shape) for name, noise in noises.items()}
    gains = {f"gain_{k}{part}": gain.copy() for k in settings.steps for part in ("", "_half_a", "_half_b")}
    age = np.broadcast_to(np.arange(len(curve), dtype=float), shape)
    online = {name: rng.random((*shape[:2], settings.train_tasks)) for name in ("loss", "fresh_loss")}
    return StudyArrays(settings, gains | diagnostics | {"age": age}, {10: diagnostics}, online)


def write_folder(folder, study):
    experiment = Experiment("quick", study.settings, DataSource("planted data"), "exact", "cpu", {})
    write_results(folder, experiment, study, {"tuning": {}, "metrics": {}}, figures=False)
    return folder


def scored(folder, study):
    return tr.load_results(write_folder(folder, study))
