"""The hidden layers of `balanced` at any depth, for any activation that takes the few values asked of it.

The first hidden layer has the weights Zᵀ, each later one (H⁺Z)ᵀ, and the last has Z′ in place of Z. So X(k), the
output of k layers times H⁺, is what the next layer multiplies by Z or Z′.
"""

from functools import cache

from trainability.theory.checker.facts import M, P, Q
from trainability.theory.checker.notation import (
    d,
    equal,
    i,
    identity,
    j,
    k,
    matrix,
    n,
    named,
    number,
    scalars,
    table,
    trace,
)
from trainability.theory.checker.proofs import Statement, Theorem
from trainability.theory.checker.terms import Definition, Operand, Symbol, Term
from trainability.theory.proving import Proof
from trainability.theory.theorems.networks.definitions import (
    y,
)
from trainability.theory.theorems.networks.nearly_flat import nearly_flat
from trainability.theory.theorems.networks.ranks import effective_rank, gram, high, low, mu, s, t

from .features import projections
from .hypotheses import BALANCED_LABELS, REST, A

shift, last_level = scalars("shift s′")
widen, last_widen = matrix("T", n, d), matrix("T′", n, d)
activation, preimage, carried = Symbol("act", 1), Symbol("preimage", 1), Symbol("X", 1, (n, n))
layer = Definition("layer", (M,), table(activation(M[i, j]), i, j), "the activation of each entry")
_others = identity(n) - A
_early_core, _last_core = (1 + shift) * A + _others, (2 + shift) * A + REST
early = named("H", _early_core @ widen, "a shifted identity, which each layer but the last is to output")
last = named("F", _last_core @ last_widen, "the balanced features, shifted, which the last layer is to output")
wanted = named("Z", table(preimage(early[i, j]), i, j), "the pre-activations that give H")
last_wanted = named(
    "Z′", table(preimage(last[i, j]), i, j), "the pre-activations that give F, in place of Z in the last layer"
)
undo = named("H⁺", widen.T @ (A / (1 + shift) + _others) / s**2, "a right inverse of H")
hidden = Definition(
    "hidden",
    (k,),
    layer(carried(k) @ wanted),
    "the output of layer k + 1, unless it is the last; the first has the weights Zᵀ and later ones (H⁺Z)ᵀ",
)

SCALED = [
    (equal(each @ each.T, level**2 * identity(n)), level > 0) for each, level in [(widen, s), (last_widen, last_level)]
]
_MATRICES = (*BALANCED_LABELS, n >= 4, *SCALED[0], *SCALED[1])
SMALL_SHIFT = (shift >= number(-1, 100), shift <= number(1, 100))
REACHED = tuple(equal(activation(preimage(each[i, j])), each[i, j]) for each in (early, last))
_forward = (equal(carried(0), identity(n)), equal(carried(k + 1), hidden(k) @ undo))
least_rank = 9 * (n - 1) / 10

DEEP_LAYERS = Statement(
    "The layers have high rank, and the last is orthogonal to the labels",
    (*_MATRICES, *SMALL_SHIFT, *REACHED, *_forward),
    (
        effective_rank(hidden(k)) >= least_rank,
        equal(layer(carried(k) @ last_wanted), last),
        effective_rank(last) >= least_rank,
        equal(last.T @ y, 0),
    ),
)


def _high_rank(proof: Proof, outputs: Term, base: int, split: tuple[Term, ...], scaled: tuple[Term, Term]) -> Term:
    """The layer is ((base + shift)A + Q)T, by the lines `split` on A and Q and the lines `scaled` on T."""
    large, (above, below), (widened, positive) = n >= 4, SMALL_SHIFT, scaled
    rest, level, scale = split[1].args[1], base + shift, positive.args[0]
    core = level * A + rest
    levels = proof.have(
        equal(outputs @ outputs.T, scale**2 * (level**2 * A + rest)),
        core @ widened @ core.T + scale**2 * gram(level, split[:3]),
    )
    values: dict[Term, Operand] = {M: outputs, P: A, Q: rest, s: scale, mu: level, high: 1, low: n - base, t: n + shift}
    signs: list[Operand] = [above + number(100 * base - 1, 100), 0, large + above + number(399, 100)]
    given: list[Operand] = [*split, levels, positive, *signs, 0, below + (2 - base), large + above + number(49, 100)]
    bound = proof.use(nearly_flat(), values, given=given)
    return proof.have(effective_rank(outputs) >= least_rank, bound + 9 * above / 10 + number(2, 125))


@cache
def deep_layers() -> Theorem:
    proof, (early_rank, ends, _, orthogonal) = Proof(), DEEP_LAYERS.conclusions
    reaches = proof.have(equal(layer(wanted), early), table(REACHED[0], i, j))
    reaches_last = proof.have(equal(layer(last_wanted), last), table(REACHED[1], i, j))
    proof.have(1 + shift > 0, SMALL_SHIFT[0] + number(99, 100))
    undone = proof.have(
        equal(early @ undo, identity(n)), _early_core @ SCALED[0][0] @ (A / (1 + shift) + _others) / s**2
    )
    restored, onward = equal(carried(k), identity(n)), Proof()
    onward.have(equal(carried(k + 1), identity(n)), _forward[1] + reaches @ undo + undone, substituting=[restored])
    proof.induction(k, [restored], onward)
    outputs = proof.have(equal(hidden(k), early), reaches, substituting=[restored])
    proof.have(ends, reaches_last, substituting=[restored])

    *split, kills, also_kills = proof.apply(projections(), giving=range(7))
    proof.have(orthogonal, last_widen.T @ ((2 + shift) * kills + also_kills))
    identities = [equal(_others @ _others.T, _others), equal(A @ _others.T, 0), equal(trace(_others), n - 1)]
    squared, apart, counted = map(proof.have, identities)
    of_early = _high_rank(proof, early, 1, (split[0], squared, apart, split[3], counted), SCALED[0])
    proof.have(early_rank, of_early, substituting=[outputs])
    _high_rank(proof, last, 2, tuple(split), SCALED[1])
    return proof.of(DEEP_LAYERS)
