import subprocess
import sys

import trainability as tr
from tests.numerics.zoo import ZOO
from trainability.numerics.diagnostics.diagnose import FUNCTIONS, diagnose_problem
from trainability.numerics.diagnostics.passes import DiagnoseOptions
from trainability.numerics.diagnostics.table import DIAGNOSTICS, OF_A_CHECKPOINT, DiagnosticRow, Need
from trainability.numerics.problem.inspection import open_problem


def test_every_row_has_a_function_and_every_function_a_row():
    assert set(FUNCTIONS) == set(OF_A_CHECKPOINT)


def test_a_row_of_ones_own_is_measured_with_the_others_on_an_open_problem():
    model, inputs, labels = ZOO["mlp"]()
    own = DiagnosticRow("size", 1, Need.WEIGHTS, function=lambda passes: tr.Diagnostic(passes.problem.size, "", 0))
    rows = [DIAGNOSTICS["readiness_sampled"], own]
    with open_problem(model, (inputs, labels), "cross_entropy") as problem:
        found = diagnose_problem(problem, rows, DiagnoseOptions(batch_size=2, seed=3, batches=9))
    expected = tr.readiness(model, (inputs, labels), "cross_entropy", 2, method="sampled", batches=9, seed=3)
    assert [each.value for each in found.values()] == [expected.readiness, len(labels)]


def test_the_table_is_read_without_torch():
    code = "import sys, trainability.numerics.diagnostics.table; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
