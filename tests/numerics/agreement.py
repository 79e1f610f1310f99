"""Every measurement of one task against the oracle."""

from functools import partial

import numpy as np
import pytest

import trainability as tr
from tests.numerics import oracle
from trainability.numerics.seeds import draw_batches


def assert_measured_rightly(model, data, loss, loss_of_rows, count, rel=1e-9):
    """`loss_of_rows(model, rows)` is the loss as the user's own training loop would take it."""
    expected = oracle.enumerated_readiness(model, partial(loss_of_rows, model), count, 2)
    found = tr.readiness(model, data, loss, 2)
    assert (found.method, found.examples) == ("exact", count), found.notes
    assert found.to_dict() == pytest.approx(expected, rel=rel)

    gains = oracle.descended_gains(model, loss_of_rows, count, draw_batches(count, 3, 2, 2, 0), 0.05)
    np.testing.assert_allclose(tr.k_step_gain(model, data, loss, 2, 0.05, 2, 3)[2].values, gains, rtol=100 * rel)

    # To first order, one step gains the step size times the strength.
    forecast = tr.forecast(model, data, loss, 1, 1e-3, 2, rollouts=8)[1]
    assert forecast == pytest.approx(1e-3 * expected["strength"], rel=0.9)

    diagnosis = tr.diagnose(model, data, loss, 2, hessian="gram")
    assert diagnosis["readiness"] == pytest.approx(expected["readiness"], rel=rel)
    return diagnosis
