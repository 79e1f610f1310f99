import subprocess
import sys

from trainability.numerics.diagnostics.table import DIAGNOSTICS, OF_A_CHECKPOINT


def test_every_row_has_the_function_of_its_name():
    assert [DIAGNOSTICS[name].load().__name__ for name in OF_A_CHECKPOINT] == list(OF_A_CHECKPOINT)


def test_the_table_is_read_without_torch():
    code = "import sys, trainability.numerics.diagnostics.table; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
