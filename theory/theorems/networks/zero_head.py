"""The three lemmas on a checkpoint whose head is zero, and what follows from them together."""

from functools import cache

from ...checker.facts import ABOVE_KINK, ANTISYMMETRY, BELOW_KINK, LOG_ABOVE_ONE, SOFTPLUS_AT_ZERO
from ...checker.notation import equal, eta, i, j, k, n, number, ones, relu, squared_norm, step, table, x
from ...checker.proofs import Statement, Theorem
from ...checker.terms import Term
from ...proving import Proof
from .definitions import (
    BIASED,
    SHALLOW,
    F,
    NetworkFormula,
    NetworkLoss,
    W,
    any_loss,
    descent_from_zero_head,
    features,
    gain,
    iterate,
    kernel,
    objective,
    realising,
    squared_length,
    y,
)

SLOPE = {"mse": number(2), "logistic": number(1, 2)}
"""ℓ′(0, y) is minus this times y."""


def _identities(statement: Statement) -> Theorem:
    proof = Proof()
    for conclusion in statement.conclusions:
        proof.have(conclusion)
    return proof.of(statement)


def _gradients(objective: NetworkLoss, hidden: Term) -> list[Term]:
    return [slope(*objective.network.at_zero_head(hidden), y) for slope in objective.gradients]


def _correlations(network: NetworkFormula, hidden: Term) -> list[Term]:
    """What the gradient for each part of the head is proportional to."""
    return [network.features(hidden).T @ y, ones(n).T @ y][: len(network.head)]


@cache
def gradient_for_any_loss() -> Theorem:
    for_w, for_v = _gradients(objective(SHALLOW, "any"), W)
    assert any_loss.derivative
    slopes = table(any_loss.derivative(0, y[i]), i)
    conclusions = (equal(for_w, 0), equal(for_v, features(W).T @ slopes / n))
    return _identities(Statement("The gradient at a zero head, for any loss ℓ with derivative ℓ′", (), conclusions))


def gradient_statement(network: NetworkFormula, loss: str) -> Statement:
    for_hidden, *for_head = _gradients(objective(network, loss), network.hidden)
    pairs = zip(for_head, _correlations(network, network.hidden), strict=True)
    return Statement(
        f"The {loss} gradient at a zero head, with {network.name}",
        (),
        (equal(for_hidden, 0), *(equal(slope, -(SLOPE[loss] * correlation / n)) for slope, correlation in pairs)),
    )


@cache
def gradient_at_zero_head(network: NetworkFormula, loss: str) -> Theorem:
    statement = gradient_statement(network, loss)
    if loss == "mse":
        return _identities(statement)
    proof = Proof()
    hidden_is_still, *head_slopes = statement.conclusions
    half = proof.use(SOFTPLUS_AT_ZERO, giving=1)
    proof.have(hidden_is_still)
    for line, correlation in zip(head_slopes, _correlations(network, network.hidden), strict=True):
        proof.have(line, -(half * correlation / n))
    return proof.of(statement)


@cache
def gradient_length(network: NetworkFormula, loss: str) -> Theorem:
    """A sum of squares on each side, so that either vanishes exactly when the other does."""
    slopes, pulls = _gradients(objective(network, loss), network.hidden), _correlations(network, network.hidden)
    line = equal(squared_length(slopes), (SLOPE[loss] / n) ** 2 * squared_length(pulls))
    proof = Proof()
    proof.have(line, substituting=proof.apply(gradient_at_zero_head(network, loss)))
    return proof.of(Statement(f"The length of the {loss} gradient at a zero head, with {network.name}", (), (line,)))


def stuck_statement(network: NetworkFormula, loss: str) -> Statement:
    start, now = iterate(network, 0)[0], iterate(network, k)
    return Statement(
        f"Full-batch {loss} descent never moves, with {network.name}",
        (
            *descent_from_zero_head(objective(network, loss)),
            *(equal(each, 0) for each in _correlations(network, start)),
        ),
        (*map(equal, now, network.at_zero_head(start)), equal(gain(objective(network, loss)), 0)),
    )


@cache
def stuck(network: NetworkFormula, loss: str) -> Theorem:
    statement, heads = stuck_statement(network, loss), len(network.head)
    zero_head, moves = statement.assumptions[:heads], statement.assumptions[heads:-heads]
    *unmoved, no_gain = statement.conclusions
    start = iterate(network, 0)[0]
    proof = Proof()
    for_hidden, *for_head = proof.apply(gradient_at_zero_head(network, loss), {network.hidden: start})
    vanishing = [for_hidden] + [
        proof.have(equal(line.args[0], 0), line - SLOPE[loss] * orthogonal / n)
        for line, orthogonal in zip(for_head, statement.assumptions[-heads:], strict=True)
    ]
    proof.have(equal(start, start))
    onward = Proof()
    for new, old, move, slope in zip(
        iterate(network, k + 1), network.at_zero_head(start), moves, vanishing, strict=True
    ):
        onward.have(equal(new, old), move - eta * slope, substituting=unmoved)
    proof.induction(k, unmoved, onward)
    proof.have(no_gain, substituting=[*unmoved, *zero_head])
    return proof.of(statement)


@cache
def entk_at_zero_head() -> Theorem:
    gram = features(W) @ features(W).T
    plain, biased = (kernel(network)(*network.at_zero_head(W)) for network in (SHALLOW, BIASED))
    conclusions = (equal(plain, gram), equal(biased, gram + ones(n) @ ones(n).T))
    return _identities(Statement("The eNTK at a zero head, without and with an output bias", (), conclusions))


relu_preimage = step(x) * x - (1 - step(x))
ONE_ENTRY = Statement("One entry is realisable", (x >= 0,), (equal(relu(relu_preimage), x), relu_preimage**2 > 0))


@cache
def one_entry() -> Theorem:
    realised, off_kink = ONE_ENTRY.conclusions
    positive, zero = Proof(), Proof()
    passed, on = positive.apply(ABOVE_KINK)
    kept = positive.have(equal(relu_preimage, x), substituting=[on])
    positive.have(realised, passed, substituting=[kept])
    positive.have(off_kink, (x > 0) ** 2, substituting=[kept])

    off = zero.use(BELOW_KINK, giving=1)
    replaced = zero.have(equal(relu_preimage, -1), substituting=[off])
    blocked = zero.use(BELOW_KINK, {x: -1}, given=[1])
    zero.have(realised, blocked - zero.use(ANTISYMMETRY), substituting=[replaced])
    zero.have(off_kink, 1, substituting=[replaced])

    proof = Proof()
    proof.cases(x, ONE_ENTRY.conclusions, positive, zero)
    return proof.of(ONE_ENTRY)


REALISABLE = Statement(
    "Features that are not negative are realisable, with no pre-activation on the kink",
    (F >= 0,),
    (equal(features(realising(F)), F), realising(F)[j, i] ** 2 > 0),
)


@cache
def realisable_features() -> Theorem:
    proof = Proof()
    weight = realising(F)[j, i]
    entrywise, _ = proof.apply(
        one_entry(),
        {x: F[i, j]},
        given=[REALISABLE.assumptions[0][i, j]],
        giving=[equal(relu(weight), F[i, j]), weight**2 > 0],
    )
    proof.have(REALISABLE.conclusions[0], table(entrywise, i, j))
    return proof.of(REALISABLE)


def checkpoint_statement(loss: str) -> Statement:
    shallow, start = objective(SHALLOW, loss), iterate(SHALLOW, 0)
    return Statement(
        f"Features orthogonal to the labels give a checkpoint that is stuck under {loss}",
        (
            F >= 0,
            equal(F.T @ y, 0),
            squared_norm(y) > 0,
            equal(start[0], realising(F)),
            *descent_from_zero_head(shallow),
        ),
        (
            equal(gain(shallow), 0),
            shallow.loss(*start, y) > 0,
            start[0][j, i] ** 2 > 0,
            equal(features(start[0]), F),
            equal(kernel(SHALLOW)(*start), F @ F.T),
        ),
    )


@cache
def stuck_checkpoint(loss: str) -> Theorem:
    statement = checkpoint_statement(loss)
    _, orthogonal, labelled, chosen, zero_head, *moves = statement.assumptions
    _, has_loss, off_kink, represented, gram = statement.conclusions
    proof = Proof()
    realised, never_zero = proof.apply(realisable_features())
    proof.have(represented, realised, substituting=[chosen])
    proof.have(off_kink, never_zero, substituting=[chosen])
    any_gram = proof.use(entk_at_zero_head(), {W: chosen.args[0]})
    proof.have(gram, substituting=[zero_head, any_gram, represented])
    proof.use(stuck(SHALLOW, loss), given=[zero_head, *moves, represented.T @ y + orthogonal], giving=2)
    if loss == "mse":
        proof.have(has_loss, labelled / n, substituting=[zero_head])
    else:
        at_zero, positive = proof.use(SOFTPLUS_AT_ZERO), proof.use(LOG_ABOVE_ONE, {x: 2}, given=[1])
        proof.have(has_loss, at_zero + positive, substituting=[zero_head])
    return proof.of(statement)
