"""Checked proofs, counterexamples, diagnostics and benchmarks for loss of plasticity."""

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainability import callbacks as callbacks
    from trainability import proofs as proofs
    from trainability import remedies as remedies
    from trainability import strategies as strategies
    from trainability.numerics.diagnostics.diagnose import Diagnosis as Diagnosis
    from trainability.numerics.diagnostics.diagnose import diagnose as diagnose
    from trainability.numerics.diagnostics.forecast import Forecast as Forecast
    from trainability.numerics.diagnostics.forecast import forecast as forecast
    from trainability.numerics.diagnostics.history import History as History
    from trainability.numerics.diagnostics.history import history as history
    from trainability.numerics.diagnostics.k_step_gain import Gain as Gain
    from trainability.numerics.diagnostics.k_step_gain import Gains as Gains
    from trainability.numerics.diagnostics.k_step_gain import k_step_gain as k_step_gain
    from trainability.numerics.diagnostics.passes import Diagnostic as Diagnostic
    from trainability.numerics.diagnostics.plasticity import plasticity as plasticity
    from trainability.numerics.diagnostics.readiness import Readiness as Readiness
    from trainability.numerics.diagnostics.readiness import readiness as readiness
    from trainability.numerics.diagnostics.repairs import repairs as repairs
    from trainability.numerics.diagnostics.verdict import Plasticity as Plasticity
    from trainability.numerics.instances.counterexample import Counterexample as Counterexample
    from trainability.numerics.instances.counterexample import counterexample as counterexample
    from trainability.numerics.instances.counterexample import load_counterexample as load_counterexample
    from trainability.numerics.instances.stalling import FoundLabels as FoundLabels
    from trainability.numerics.instances.stalling import stalling_labels as stalling_labels
    from trainability.numerics.instances.stalling import strongest_labels as strongest_labels
    from trainability.numerics.instances.stuck_network import stuck_network as stuck_network
    from trainability.numerics.intervals import Interval as Interval
    from trainability.numerics.quantities import effective_rank as effective_rank
    from trainability.numerics.quantities import energy_rank as energy_rank
    from trainability.numerics.routes import Route as Route
    from trainability.numerics.routes import force as force
    from trainability.paper_checks.audit.pairs import WitnessCase as WitnessCase
    from trainability.paper_checks.audit.run import Audit as Audit
    from trainability.paper_checks.audit.run import AuditVerdict as AuditVerdict
    from trainability.paper_checks.audit.run import audit as audit
    from trainability.paper_checks.audit.witness import Witness as Witness
    from trainability.paper_checks.audit.witness import load_witness as load_witness
    from trainability.paper_checks.bound_check.cases import BoundCase as BoundCase
    from trainability.paper_checks.bound_check.run import BoundCheck as BoundCheck
    from trainability.paper_checks.bound_check.run import check_bound as check_bound
    from trainability.paper_checks.ledger.results import ClaimResult as ClaimResult
    from trainability.paper_checks.ledger.results import Claims as Claims
    from trainability.paper_checks.ledger.verify import verify as verify
    from trainability.paper_checks.study.bench import bench as bench
    from trainability.paper_checks.study.own_study import study as study
    from trainability.paper_checks.study.results import Results as Results
    from trainability.paper_checks.study.results import load_results as load_results
    from trainability.paper_checks.study.run import MetricWarning as MetricWarning
    from trainability.paper_checks.study.scores import MetricReport as MetricReport
    from trainability.paper_checks.study.scores import OnlineScore as OnlineScore
    from trainability.paper_checks.study.scores import OutcomeScores as OutcomeScores
    from trainability.paper_checks.study.scores import Performance as Performance
    from trainability.paper_checks.study.scores import Trial as Trial
    from trainability.paper_checks.study.scores import ranking_accuracy as ranking_accuracy
    from trainability.paper_checks.study.settings import Settings as Settings
    from trainability.paper_checks.study.tables import Table as Table

# In a checkout the subpackages lie beside this folder, and the links to them are plain files where git makes no links.
if not (Path(__path__[0]) / "theory").is_dir():
    __path__.append(str(Path(__path__[0]).parent))


def _homes() -> dict[str, str]:
    """The module of each public name, read from the imports above, which are the one list of them."""
    tree = ast.parse(Path(__file__).read_text(encoding="utf-8"))
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    return {each.asname: str(node.module) for node in imports for each in node.names if each.asname}


_HOMES = _homes()
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    """Names load on first use: torch alone takes longer to import than a symbolic proof takes to check."""
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'trainability' has no attribute {name!r}")
    if _HOMES[name] == __name__:
        return import_module(f"{__name__}.{name}")
    globals()[name] = getattr(import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
