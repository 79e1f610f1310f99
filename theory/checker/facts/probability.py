"""Facts about random draws: Markov's inequality, and what independence gives.

Each must also hold where an outcome has probability 0, which `distributions` relies on.
"""

from ..language.notation import (
    K,
    d,
    equal,
    expectation,
    i,
    i2,
    i3,
    i4,
    identity,
    indices,
    j,
    j2,
    j3,
    j4,
    k_before,
    m,
    n,
    omega,
    outcome,
    p,
    size,
    step,
)
from ..language.substitution import Symbol
from ..language.terms import NO_AXIS, Term
from ..proofs import Statement
from .elementary import a

variable = Symbol("X", 1)(omega)
MARKOV = Statement(
    "a variable that is not negative is seldom large",
    (variable >= 0, a > 0),
    (expectation(step(variable - a), omega) <= expectation(variable, omega) / a,),
)

batch = outcome("B", "batches")
draw, draw2 = indices("t t′", m)
drawn = Symbol("D", 1, (m, n), meaning="D(B)[t, i] is 1 if draw t of the batch B is example i, and otherwise 0")(batch)
with_replacement = Symbol("with_replacement", 2, meaning="a batch is {0} independent uniform draws from {1} examples")
_one_draw = identity(m)[draw, draw2]
UNIFORM_DRAWS = Statement(
    "draws with replacement",
    (with_replacement(m, n) > 0,),
    (
        equal(expectation(drawn[draw, i], batch), 1 / n),
        equal(
            expectation(drawn[draw, i] * drawn[draw2, i2], batch),
            _one_draw * identity(n)[i, i2] / n + (1 - _one_draw) / n**2,
        ),
    ),
)

signs = Symbol("W", 1, (d, n), meaning="the weights in the outcome ω")(omega)
fair_signs = Symbol("fair_signs", 2, meaning="the {0} by {1} entries of W are independent, each ±1 with equal chance")
_places = [(j, i), (j2, i2), (j3, i3), (j4, i4)]
_w1, _w2, _w3, _w4 = (signs[place] for place in _places)


def _same(first: int, second: int) -> Term:
    (row, column), (row2, column2) = _places[first - 1], _places[second - 1]
    return identity(d)[row, row2] * identity(n)[column, column2]


_pairings = _same(1, 2) * _same(3, 4) + _same(1, 3) * _same(2, 4) + _same(1, 4) * _same(2, 3)
SIGN_MOMENTS = Statement(
    "a product of independent signs has mean 1 if they pair off, and otherwise 0",
    (fair_signs(d, n) > 0,),
    (
        equal(_w1**2, 1),
        equal(expectation(_w1 * _w2, omega), _same(1, 2)),
        equal(expectation(_w1 * _w2 * _w3, omega), 0),
        equal(expectation(_w1 * _w2 * _w3 * _w4, omega), _pairings - 2 * _same(1, 2) * _same(1, 3) * _same(1, 4)),
    ),
)

iterate = Symbol("θ", 2, (p, NO_AXIS), meaning="θ(k, ω) is the iterate after k steps of the run ω")
batch_used = Symbol("B", 2, meaning="B(k, ω) is the batch that the run ω draws at θ(k, ω)")
fresh_batches = Symbol(
    "fresh_batches", 2, meaning="at each k below {0}, B(k, ω) is distributed as B, independently of θ(k, ω) in ℝ^{1}"
)
of_step = Symbol("ψ", 2)
FRESH_BATCH = Statement(
    "an independent batch can be averaged first",
    (fresh_batches(K, p) > 0,),
    (
        equal(
            expectation(of_step(iterate(k_before, omega), batch_used(k_before, omega)), omega),
            expectation(of_step(iterate(k_before, omega), batch), omega, batch),
        ),
    ),
)

rollouts, draws = size("q"), outcome("D", "draws")
(rollout,) = indices("t", rollouts)
followed = Symbol("ω", 2, meaning="ω(t, D) is the run whose batches rollout t takes, when the draws are D")(
    rollout, draws
)
fair_rollouts = Symbol("fair_rollouts", 1, meaning="for each t up to {0}, ω(t, D) by itself is a run distributed as ω")
of_run = Symbol("V", 1, (p, NO_AXIS))
SAME_MEAN = Statement(
    "equal distributions give equal means",
    (fair_rollouts(rollouts) > 0,),
    (equal(expectation(variable.data(followed), draws), expectation(variable, omega)),),
)
SAME_RUNS = Statement(
    "what holds of every run holds of a drawn one",
    (fair_rollouts(rollouts) > 0, equal(of_run(omega), 0)),
    (equal(of_run(followed), 0),),
)
