"""The ranks of the representation."""

import numpy as np
from numpy.typing import NDArray

from ... import quantities as spectra
from ..diagnosis import Diagnostic
from ..forward_pass import forward_pass
from ..passes import Passes, shared


def effective_rank(passes: Passes) -> Diagnostic:
    return _rank(passes, spectra.effective_rank_of_spectrum(_spectrum(passes)), spectra.EFFECTIVE_RANK_CONVENTION)


def energy_rank(passes: Passes) -> Diagnostic:
    return _rank(passes, spectra.energy_rank_of_spectrum(_spectrum(passes)), spectra.ENERGY_RANK_CONVENTION)


@shared
def _spectrum(passes: Passes) -> NDArray[np.float64]:
    return forward_pass(passes).features.spectrum()


def _rank(passes: Passes, value: NDArray[np.float64], convention: str) -> Diagnostic:
    found = forward_pass(passes).features
    examples, convention = len(found.rows), f"{found.name} ({found.units:,} units): {convention}"
    return Diagnostic(float(value), convention, examples, cap=examples if examples < found.units else None)
