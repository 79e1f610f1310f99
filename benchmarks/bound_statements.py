"""The statements that check_bound.py and interfaces.py time."""

from trainability.proofs import Proposition, scalars, sgd, smooth
from trainability.theory.theorems.one_step import preconditioned_bound

__all__ = ["descends", "of_3", "of_30", "preconditioned"]


def _round_a_cycle(count: int) -> Proposition:
    xs = scalars(" ".join(f"x{index}" for index in range(count)))
    return Proposition(sum(x * x for x in xs) >= sum(x * xs[index - 1] for index, x in enumerate(xs)))


_statement = preconditioned_bound().statement
preconditioned = Proposition(_statement.conclusions, _statement.assumptions)
of_3, of_30 = _round_a_cycle(3), _round_a_cycle(30)
_is_smooth = smooth(sgd.beta, sgd.theta, sgd.theta - sgd.eta * sgd.g_hat)
descends = Proposition(sgd.gain > 0, [sgd.unbiased, _is_smooth, sgd.eta > 0, sgd.eta < sgd.reliability / sgd.beta])
