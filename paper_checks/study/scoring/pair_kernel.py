"""The compiled loop over pairs of checkpoints. It stands apart so that reading stored scores needs no numba."""

from trainability.numerics.engine.compiling import kernel
from trainability.numerics.quantities import Floats


@kernel
def count_pairs_in_rows(values: Floats, gains: Floats, counts: Floats) -> None:
    """Fill `counts` with each row's pairs of unequal gains, and those that `values` orders rightly and wrongly."""
    for row in range(len(gains)):
        value, gain = values[row], gains[row]
        pairs = right = wrong = 0
        for i in range(len(gain)):
            for j in range(i):
                better, worse = gain[i] > gain[j], gain[i] < gain[j]
                higher, lower = value[i] > value[j], value[i] < value[j]
                pairs += better | worse
                right += (better & higher) | (worse & lower)
                wrong += (better & lower) | (worse & higher)
        counts[0, row], counts[1, row], counts[2, row] = pairs, right, wrong
