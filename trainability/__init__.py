"""Checked proofs, counterexamples, diagnostics and benchmarks for loss of plasticity."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainability import proofs as proofs
    from trainability import remedies as remedies
    from trainability import strategies as strategies
    from trainability.numerics.diagnostics.diagnose import diagnose as diagnose
    from trainability.numerics.diagnostics.diagnosis import Diagnosis as Diagnosis
    from trainability.numerics.diagnostics.diagnosis import Diagnostic as Diagnostic
    from trainability.numerics.diagnostics.forecast.any_model import forecast as forecast
    from trainability.numerics.diagnostics.forecast.result import Forecast as Forecast
    from trainability.numerics.diagnostics.gains.measure import k_step_gain as k_step_gain
    from trainability.numerics.diagnostics.gains.result import Gain as Gain
    from trainability.numerics.diagnostics.gains.result import Gains as Gains
    from trainability.numerics.diagnostics.plasticity.measure import plasticity as plasticity
    from trainability.numerics.diagnostics.plasticity.repairs import repairs as repairs
    from trainability.numerics.diagnostics.plasticity.result import Plasticity as Plasticity
    from trainability.numerics.diagnostics.readiness import Readiness as Readiness
    from trainability.numerics.diagnostics.readiness import readiness as readiness
    from trainability.numerics.instances.counterexample import counterexample as counterexample
    from trainability.numerics.instances.stalling import FoundLabels as FoundLabels
    from trainability.numerics.instances.stalling import stalling_labels as stalling_labels
    from trainability.numerics.instances.stalling import strongest_labels as strongest_labels
    from trainability.numerics.instances.storage import Counterexample as Counterexample
    from trainability.numerics.instances.storage import load_counterexample as load_counterexample
    from trainability.numerics.instances.stuck_network import stuck_network as stuck_network
    from trainability.numerics.intervals import Interval as Interval
    from trainability.numerics.spectra import effective_rank as effective_rank
    from trainability.numerics.spectra import energy_rank as energy_rank
    from trainability.paper_checks.audit.results import Audit as Audit
    from trainability.paper_checks.audit.results import AuditVerdict as AuditVerdict
    from trainability.paper_checks.audit.run import audit as audit
    from trainability.paper_checks.audit.witness import Witness as Witness
    from trainability.paper_checks.audit.witness import WitnessCase as WitnessCase
    from trainability.paper_checks.audit.witness import load_witness as load_witness
    from trainability.paper_checks.bound_check.results import BoundCase as BoundCase
    from trainability.paper_checks.bound_check.results import BoundCheck as BoundCheck
    from trainability.paper_checks.bound_check.run import check_bound as check_bound
    from trainability.paper_checks.ledger.results import ClaimResult as ClaimResult
    from trainability.paper_checks.ledger.results import Claims as Claims
    from trainability.paper_checks.ledger.verify import verify as verify
    from trainability.paper_checks.study.bench import bench as bench
    from trainability.paper_checks.study.driver import MetricWarning as MetricWarning
    from trainability.paper_checks.study.own_study import study as study
    from trainability.paper_checks.study.reporting.results import Results as Results
    from trainability.paper_checks.study.reporting.results import load_results as load_results
    from trainability.paper_checks.study.reporting.tables import Table as Table
    from trainability.paper_checks.study.scoring.outcomes import OutcomeScores as OutcomeScores
    from trainability.paper_checks.study.scoring.performance import OnlineScore as OnlineScore
    from trainability.paper_checks.study.scoring.performance import Performance as Performance
    from trainability.paper_checks.study.scoring.scorer import ranking_accuracy as ranking_accuracy
    from trainability.paper_checks.study.scoring.tuning import Trial as Trial
    from trainability.paper_checks.study.settings.flat import Settings as Settings
    from trainability.paper_checks.study.storage.records import MetricReport as MetricReport

# In a checkout the subpackages lie beside this folder, and the links to them are plain files where git makes no links.
if not (Path(__path__[0]) / "theory").is_dir():
    __path__.append(str(Path(__path__[0]).parent))

# Names load on first use: torch alone takes longer to import than a symbolic proof takes to check.
_HOMES = {
    "Audit": "trainability.paper_checks.audit.results",
    "AuditVerdict": "trainability.paper_checks.audit.results",
    "BoundCase": "trainability.paper_checks.bound_check.results",
    "BoundCheck": "trainability.paper_checks.bound_check.results",
    "ClaimResult": "trainability.paper_checks.ledger.results",
    "Claims": "trainability.paper_checks.ledger.results",
    "Counterexample": "trainability.numerics.instances.storage",
    "Diagnosis": "trainability.numerics.diagnostics.diagnosis",
    "Diagnostic": "trainability.numerics.diagnostics.diagnosis",
    "Forecast": "trainability.numerics.diagnostics.forecast.result",
    "FoundLabels": "trainability.numerics.instances.stalling",
    "Gain": "trainability.numerics.diagnostics.gains.result",
    "Gains": "trainability.numerics.diagnostics.gains.result",
    "Interval": "trainability.numerics.intervals",
    "MetricReport": "trainability.paper_checks.study.storage.records",
    "MetricWarning": "trainability.paper_checks.study.driver",
    "OnlineScore": "trainability.paper_checks.study.scoring.performance",
    "OutcomeScores": "trainability.paper_checks.study.scoring.outcomes",
    "Performance": "trainability.paper_checks.study.scoring.performance",
    "Plasticity": "trainability.numerics.diagnostics.plasticity.result",
    "Readiness": "trainability.numerics.diagnostics.readiness",
    "Results": "trainability.paper_checks.study.reporting.results",
    "Settings": "trainability.paper_checks.study.settings.flat",
    "Table": "trainability.paper_checks.study.reporting.tables",
    "Trial": "trainability.paper_checks.study.scoring.tuning",
    "Witness": "trainability.paper_checks.audit.witness",
    "WitnessCase": "trainability.paper_checks.audit.witness",
    "audit": "trainability.paper_checks.audit.run",
    "bench": "trainability.paper_checks.study.bench",
    "check_bound": "trainability.paper_checks.bound_check.run",
    "counterexample": "trainability.numerics.instances.counterexample",
    "diagnose": "trainability.numerics.diagnostics.diagnose",
    "effective_rank": "trainability.numerics.spectra",
    "energy_rank": "trainability.numerics.spectra",
    "forecast": "trainability.numerics.diagnostics.forecast.any_model",
    "k_step_gain": "trainability.numerics.diagnostics.gains.measure",
    "load_counterexample": "trainability.numerics.instances.storage",
    "load_results": "trainability.paper_checks.study.reporting.results",
    "load_witness": "trainability.paper_checks.audit.witness",
    "plasticity": "trainability.numerics.diagnostics.plasticity.measure",
    "ranking_accuracy": "trainability.paper_checks.study.scoring.scorer",
    "readiness": "trainability.numerics.diagnostics.readiness",
    "repairs": "trainability.numerics.diagnostics.plasticity.repairs",
    "stalling_labels": "trainability.numerics.instances.stalling",
    "strongest_labels": "trainability.numerics.instances.stalling",
    "stuck_network": "trainability.numerics.instances.stuck_network",
    "study": "trainability.paper_checks.study.own_study",
    "verify": "trainability.paper_checks.ledger.verify",
}

__all__ = [*_HOMES, "proofs", "remedies", "strategies"]


def __getattr__(name: str) -> Any:
    if name in ("proofs", "remedies", "strategies"):
        return import_module(f"trainability.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("trainability")
    if name not in _HOMES:
        raise AttributeError(f"module 'trainability' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted(__all__)
