"""`balanced` is stuck at any depth: the layers of `deep_layers`, under a zero head."""

from functools import cache

from trainability.theory.checker.facts import LOG_ABOVE_ONE, SOFTPLUS_AT_ZERO, repeats
from trainability.theory.checker.notation import d, equal, i, j, k, n, number, relu, scalars, size, total, x
from trainability.theory.checker.proofs import Statement, Theorem
from trainability.theory.checker.terms import substitute
from trainability.theory.proving import Proof
from trainability.theory.theorems.networks.definitions import (
    DEEP,
    any_features,
    descent_from_zero_head,
    gain,
    iterate,
    logistic_beside_mse,
    objective,
    y,
)
from trainability.theory.theorems.networks.ranks import effective_rank, s
from trainability.theory.theorems.networks.zero_head import one_entry, relu_preimage, stuck

from ..matrices import existence
from ..matrices.deep_layers import (
    DEEP_LAYERS,
    REACHED,
    SCALED,
    SMALL_SHIFT,
    activation,
    carried,
    deep_layers,
    last,
    last_level,
    last_wanted,
    last_widen,
    layer,
    least_rank,
    preimage,
    shift,
    widen,
)
from ..matrices.explicit import ExplicitMatrices, specialised
from ..matrices.features import projections
from ..matrices.hypotheses import BALANCED_LABELS

depth, (last_scale,) = size("depth"), scalars("c′")
_mse, _logistic = objective(DEEP, "mse"), logistic_beside_mse(DEEP)
_start, _mse_descent = iterate(DEEP, 0), descent_from_zero_head(_mse)
_built = equal(any_features(_start[0]), layer(carried(depth - 1) @ last_wanted))

ANY_DEPTH = Statement(
    "A network of any depth, with hidden weights θ and representation Φ(θ), is stuck at high rank in every layer",
    (*DEEP_LAYERS.assumptions, _built, *_mse_descent, _logistic.same_start, *_logistic.descent),
    (
        *(DEEP_LAYERS.conclusions[0], effective_rank(any_features(_start[0])) >= least_rank),
        *(_mse.loss(*_start, y) > 0, equal(gain(_mse), 0)),
        *(_logistic.initial_loss > 0, equal(_logistic.gain, 0)),
    ),
)


@cache
def _stuck_at_any_depth() -> Theorem:
    proof, (_, last_rank, has_mse, _, has_logistic, no_logistic_gain) = Proof(), ANY_DEPTH.conclusions
    _, ends, of_last, orthogonal = proof.apply(deep_layers())
    represented = proof.have(equal(_built.args[0], last), _built + proof.at(ends, {k: depth - 1}))
    proof.have(last_rank, of_last, substituting=[represented])
    no_pull = proof.have(equal(_built.args[0].T @ y, 0), represented.T @ y + orthogonal)
    proof.use(stuck(DEEP, "mse"), giving=2)
    proof.have(substitute(no_pull, _logistic.primed), no_pull, substituting=[_logistic.same_start])
    proof.use(stuck(DEEP, "logistic"), _logistic.primed, giving=no_logistic_gain)
    proof.have(has_mse, 1 + total(BALANCED_LABELS[0], i) / n, substituting=_mse_descent[:1])
    at_zero, positive = proof.use(SOFTPLUS_AT_ZERO), proof.use(LOG_ABOVE_ONE, {x: 2}, given=[1])
    proof.have(has_logistic, at_zero + positive, substituting=_logistic.descent[:1])
    return proof.of(ANY_DEPTH)


_LAYERS = ExplicitMatrices(
    "The layers of balanced exist at every valid size",
    (existence.EVEN, n >= 4, equal(d, repeats * n), existence.scale > 0, last_scale > 0),
    {y: existence.labels}
    | dict(zip((widen, s), existence.widening(n, existence.scale), strict=True))
    | dict(zip((last_widen, last_level), existence.widening(n, last_scale, "′"), strict=True)),
    (*BALANCED_LABELS, widen >= 0, *SCALED[0], last_widen >= 0, *SCALED[1]),
)


@cache
def _layers_exist() -> Theorem:
    proof, lines = Proof(), _LAYERS.statement.conclusions
    proof.apply(existence.halves())
    existence.widens(proof, lines[2:5], n, existence.scale)
    existence.widens(proof, lines[5:], n, last_scale)
    return proof.of(_LAYERS.statement)


@cache
def any_depth() -> Theorem:
    return specialised(_stuck_at_any_depth(), _LAYERS, _layers_exist())


_RELU_LAYERS = ExplicitMatrices(
    "ReLU takes the values asked of it",
    _LAYERS.sizes,
    {**_LAYERS.values, shift: number(0), activation(x): relu(x), preimage(x): relu_preimage},
    (*_LAYERS.properties, *SMALL_SHIFT, *REACHED),
)


@cache
def any_depth_with_relu() -> Theorem:
    proof, (*_, above, below, reaches, reaches_last) = Proof(), _RELU_LAYERS.statement.conclusions
    _, _, widen_sign, _, _, last_widen_sign, _, _ = proof.apply(_layers_exist())
    own_sign = proof.use(projections(), {y: existence.labels}, giving=7)
    for line in above, below:
        proof.have(line, number(1, 100))
    for line, not_negative in (reaches, widen_sign), (reaches_last, own_sign @ last_widen_sign):
        proof.use(one_entry(), {x: line.args[1]}, given=[not_negative[i, j]], giving=line)
    return specialised(_stuck_at_any_depth(), _RELU_LAYERS, proof.of(_RELU_LAYERS.statement), "with ReLU")
