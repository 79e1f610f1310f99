"""Checked proofs, counterexamples, diagnostics and benchmarks for loss of plasticity."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainability import strategies as strategies
    from trainability.numerics.diagnostics.diagnose import diagnose as diagnose
    from trainability.numerics.diagnostics.diagnosis import Diagnosis as Diagnosis
    from trainability.numerics.diagnostics.diagnosis import Diagnostic as Diagnostic
    from trainability.numerics.diagnostics.forecast.any_model import forecast as forecast
    from trainability.numerics.diagnostics.gain import Gain as Gain
    from trainability.numerics.diagnostics.gain import Gains as Gains
    from trainability.numerics.diagnostics.gain import k_step_gain as k_step_gain
    from trainability.numerics.diagnostics.readiness import Readiness as Readiness
    from trainability.numerics.diagnostics.readiness import readiness as readiness
    from trainability.numerics.instances.counterexample import counterexample as counterexample
    from trainability.numerics.instances.stalling import stalling_labels as stalling_labels
    from trainability.numerics.instances.stalling import strongest_labels as strongest_labels
    from trainability.numerics.instances.storage import load_counterexample as load_counterexample
    from trainability.numerics.spectra import effective_rank as effective_rank
    from trainability.numerics.spectra import energy_rank as energy_rank
    from trainability.paper_checks.audit.run import audit as audit
    from trainability.paper_checks.audit.witness import load_witness as load_witness
    from trainability.paper_checks.bound_check import check_bound as check_bound
    from trainability.paper_checks.ledger.verify import verify as verify
    from trainability.paper_checks.study.bench import bench as bench
    from trainability.paper_checks.study.reporting.results import load_results as load_results

# In a checkout the subpackages lie beside this folder, and the links to them are plain files where git makes no links.
if not (Path(__path__[0]) / "theory").is_dir():
    __path__.append(str(Path(__path__[0]).parent))

# Names load on first use: torch alone takes longer to import than a symbolic proof takes to check.
_HOMES = {
    "Diagnosis": "trainability.numerics.diagnostics.diagnosis",
    "Diagnostic": "trainability.numerics.diagnostics.diagnosis",
    "Gain": "trainability.numerics.diagnostics.gain",
    "Gains": "trainability.numerics.diagnostics.gain",
    "Readiness": "trainability.numerics.diagnostics.readiness",
    "audit": "trainability.paper_checks.audit.run",
    "bench": "trainability.paper_checks.study.bench",
    "check_bound": "trainability.paper_checks.bound_check",
    "counterexample": "trainability.numerics.instances.counterexample",
    "diagnose": "trainability.numerics.diagnostics.diagnose",
    "effective_rank": "trainability.numerics.spectra",
    "energy_rank": "trainability.numerics.spectra",
    "forecast": "trainability.numerics.diagnostics.forecast.any_model",
    "k_step_gain": "trainability.numerics.diagnostics.gain",
    "load_counterexample": "trainability.numerics.instances.storage",
    "load_witness": "trainability.paper_checks.audit.witness",
    "load_results": "trainability.paper_checks.study.reporting.results",
    "readiness": "trainability.numerics.diagnostics.readiness",
    "stalling_labels": "trainability.numerics.instances.stalling",
    "strongest_labels": "trainability.numerics.instances.stalling",
    "verify": "trainability.paper_checks.ledger.verify",
}

__all__ = [*_HOMES, "strategies"]


def __getattr__(name: str) -> Any:
    if name == "strategies":
        return import_module("trainability.strategies")
    if name == "__version__":
        return import_module("importlib.metadata").version("trainability")
    if name not in _HOMES:
        raise AttributeError(f"module 'trainability' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted(__all__)
