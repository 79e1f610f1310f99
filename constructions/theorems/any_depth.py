"""`balanced` at any depth, for any activation that takes the few values asked of it."""

from functools import cache

from trainability.constructions.theorems.features import projections
from trainability.constructions.theorems.hypotheses import BALANCED_LABELS, REST, A
from trainability.theory.checker.facts.elementary import EXP_ABOVE_CUBIC, EXP_INCREASES, LOG_INCREASES
from trainability.theory.checker.facts.linear_algebra import M, P, Q
from trainability.theory.checker.language.notation import (
    d,
    equal,
    i,
    identity,
    j,
    k,
    log,
    matrix,
    n,
    named,
    number,
    scalars,
    table,
    trace,
    x,
    z,
)
from trainability.theory.checker.language.substitution import Definition, Symbol
from trainability.theory.checker.language.terms import Operand, Term
from trainability.theory.checker.proofs import Statement, Theorem
from trainability.theory.proving import Proof
from trainability.theory.theorems.networks.definitions import y
from trainability.theory.theorems.networks.ranks import (
    EFFECTIVE,
    effective_rank,
    effective_rank_of_two_levels,
    gram,
    high,
    low,
    mu,
    s,
    t,
)

_most_level, _most_log, _least_total = number(201, 100), number(71, 100), number(399, 100)
_deficit = number(14271, 10000)  # 2.01 × 0.71

NEARLY_FLAT = Statement(
    "One singular value of up to about twice the rest costs little effective rank",
    (*EFFECTIVE.assumptions, equal(high, 1), mu <= _most_level, t >= _least_total),
    (effective_rank(M) >= number(9, 10) * (t - number(99, 100)),),
)


@cache
def _nearly_flat() -> Theorem:
    proof, (once, small, large) = Proof(), NEARLY_FLAT.assumptions[-3:]
    closed_form = proof.use(effective_rank_of_two_levels())
    cubic = proof.use(EXP_ABOVE_CUBIC, {x: _most_log})
    log_small = proof.use(
        LOG_INCREASES, {x: mu, z: _most_log}, given=[mu > 0, cubic + small + number(70211, 6 * 10**6)]
    )
    cost = proof.have(high * mu * log(mu) <= _deficit, (mu > 0) * log_small + _most_log * small, substituting=[once])
    increases = proof.use(EXP_INCREASES, {x: -(_deficit / t), z: -(high * mu * log(mu) / t)}, given=[cost / (t > 0)])
    cubic = proof.use(EXP_ABOVE_CUBIC, {x: -(_deficit / t)})
    # The cubic t³/10 − bt² + ct − e in t, written in powers of t − 3.99, has positive coefficients.
    b, c, e = _deficit.data - number(891, 1000).data, _deficit.data**2 / 2, _deficit.data**3 / 6
    at = _least_total.data
    powers = large**3 / 10 + (3 * at / 10 - b) * large**2 + (3 * at**2 / 10 - 2 * b * at + c) * large
    margin = proof.have(
        t * cubic.args[1] >= NEARLY_FLAT.conclusions[0].args[1],
        (powers + (at**3 / 10 - b * at**2 + c * at - e)) / (t > 0) ** 2,
    )
    proof.have(NEARLY_FLAT.conclusions[0], closed_form + (t > 0) * (increases + cubic) + margin)
    return proof.of(NEARLY_FLAT)


shift, last_scale = scalars("c s′")
widen, last_widen, wanted, last_wanted = (matrix(name, n, d) for name in ("T", "T′", "Z", "Z′"))
activation, hidden = Symbol("act", 1), Symbol("h", 1, (n, d))
layer = Definition("layer", (M,), table(activation(M[i, j]), i, j), "the activation of each entry")
_others = identity(n) - A
_early_core, _last_core = (1 + shift) * A + _others, (2 + shift) * A + REST
early = named("H", _early_core @ widen, "a shifted identity; T repeats, reorders and rescales units")
last = named("F", _last_core @ last_widen, "the balanced features, shifted")
undo = named("H⁺", widen.T @ (A / (1 + shift) + _others) / s**2, "a right inverse of H")

DEEP_LAYERS = Statement(
    "Weights Zᵀ, then (H⁺Z)ᵀ as often as you like, then (H⁺Z′)ᵀ, give layers of high rank that end orthogonal to y",
    (
        *(*BALANCED_LABELS, n >= 4, shift >= number(-1, 100), shift <= number(1, 100)),
        *(s > 0, equal(widen @ widen.T, s**2 * identity(n))),
        *(last_scale > 0, equal(last_widen @ last_widen.T, last_scale**2 * identity(n))),
        *(equal(layer(wanted), early), equal(layer(last_wanted), last)),
        *(equal(hidden(0), layer(wanted)), equal(hidden(k + 1), layer(hidden(k) @ undo @ wanted))),
    ),
    (
        *(equal(hidden(k), early), equal(layer(hidden(k) @ undo @ last_wanted), last), equal(last.T @ y, 0)),
        *(effective_rank(early) >= number(9, 10) * (n - 1), effective_rank(last) >= number(9, 10) * (n - 1)),
    ),
)


def _high_rank(proof: Proof, line: Term, base: int, split: tuple[Term, ...], scaled: tuple[Term, ...]) -> None:
    """The layer is ((base + c)A + Q)T, by the lines `split` on A and Q and the lines `scaled` on T."""
    _, _, large, above, below, *_ = DEEP_LAYERS.assumptions
    (outputs,), rest, level, (positive, widened) = line.args[0].args, split[1].args[1], base + shift, scaled
    core, scale = level * A + rest, positive.args[0]
    levels = proof.have(
        equal(outputs @ outputs.T, scale**2 * (level**2 * A + rest)),
        core @ widened @ core.T + scale**2 * gram(level, split[:3]),
    )
    values: dict[Term, Operand] = {M: outputs, P: A, Q: rest, s: scale, mu: level, high: 1, low: n - base, t: n + shift}
    signs: list[Operand] = [above + number(100 * base - 1, 100), 0, large + above + _least_total]
    given: list[Operand] = [*split, levels, positive, *signs, 0, below + (2 - base), large + above]
    proof.have(line, proof.use(_nearly_flat(), values, given=given) + number(9, 10) * above)


@cache
def deep_layers() -> Theorem:
    proof, (carried, ends, orthogonal, early_rank, last_rank) = Proof(), DEEP_LAYERS.conclusions
    _, _, _, above, _, *scaled, reaches, reaches_last, first, next_layer = DEEP_LAYERS.assumptions
    proof.have(1 + shift > 0, above + number(99, 100))
    undone = proof.have(equal(early @ undo, identity(n)), _early_core @ scaled[1] @ (A / (1 + shift) + _others) / s**2)
    proof.have(equal(hidden(0), early), first + reaches)
    onward = Proof()
    onward.have(equal(hidden(k + 1), early), next_layer + reaches, substituting=[carried, undone])
    proof.induction(k, [carried], onward)
    proof.have(ends, reaches_last, substituting=[carried, undone])

    *split, kills, also_kills = proof.apply(projections(), giving=range(7))
    proof.have(orthogonal, last_widen.T @ ((2 + shift) * kills + also_kills))
    identities = [equal(_others @ _others.T, _others), equal(A @ _others.T, 0), equal(trace(_others), n - 1)]
    squared, apart, counted = map(proof.have, identities)
    _high_rank(proof, early_rank, 1, (split[0], squared, apart, split[3], counted), tuple(scaled[:2]))
    _high_rank(proof, last_rank, 2, tuple(split), tuple(scaled[2:]))
    return proof.of(DEEP_LAYERS)
