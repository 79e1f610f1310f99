"""The counterexample theorems: each family is stuck, at its closed-form ranks, for every size and width."""

from functools import cache

from trainability.constructions.theorems.features import FEATURE_LEMMAS
from trainability.constructions.theorems.hypotheses import BALANCED, SILENT, FamilyFormula, unit
from trainability.theory.checker.language.calculus import gradient
from trainability.theory.checker.language.notation import equal, i, n, rank, table
from trainability.theory.checker.language.substitution import Definition
from trainability.theory.checker.proofs import Statement, Theorem
from trainability.theory.proving import Proof
from trainability.theory.theorems.networks.definitions import (
    SHALLOW,
    F,
    W,
    descent_from_zero_head,
    example_loss,
    features,
    iterate,
    kernel,
    objective,
    realising,
    v,
    y,
)
from trainability.theory.theorems.networks.zero_head import (
    checkpoint_statement,
    entk_at_zero_head,
    gradient_at_zero_head,
    realisable_features,
    stuck_checkpoint,
)


def counterexample_statement(family: FamilyFormula, loss: str) -> Statement:
    start = iterate(SHALLOW, 0)
    no_gain, has_loss, off_kink, *_ = checkpoint_statement(loss).conclusions
    return Statement(
        f"{family.name} is stuck under {loss}, at high rank",
        (
            *family.assumptions,
            equal(start[0], realising(family.features)),
            *descent_from_zero_head(objective(SHALLOW, loss)),
        ),
        (no_gain, has_loss, off_kink, *family.ranks(features(start[0]), kernel(SHALLOW)(*start))),
    )


@cache
def counterexample(family: FamilyFormula, loss: str) -> Theorem:
    statement, proof = counterexample_statement(family, loss), Proof()
    ranks = proof.apply(FEATURE_LEMMAS[family]())[3:]
    *_, represented, gram = proof.apply(stuck_checkpoint(loss), {F: family.features})
    for line, closed_form in zip(statement.conclusions[3:], ranks, strict=True):
        proof.have(line, closed_form, substituting=[gram, represented])
    return proof.of(statement)


_own_loss = Definition("ℓ", (W, v, y, i), example_loss(SHALLOW, "mse"), "the mse of example i alone")
own_gradients = [gradient(_own_loss, each) for each in (W, v)]
NO_EXAMPLE_PULLS = Statement(
    "In silent, every example's own gradient is zero",
    SILENT.assumptions,
    tuple(equal(slope(*SHALLOW.at_zero_head(realising(SILENT.features)), y, i), 0) for slope in own_gradients),
)


@cache
def no_example_pulls() -> Theorem:
    proof, (_, _, _, unseen, *_) = Proof(), SILENT.assumptions
    proof.use(FEATURE_LEMMAS[SILENT]())
    represented = proof.use(realisable_features(), {F: SILENT.features})
    proof.have(NO_EXAMPLE_PULLS.conclusions[0])
    proof.have(NO_EXAMPLE_PULLS.conclusions[1], -2 * SILENT.widen.T @ table(unseen, unit), substituting=[represented])
    return proof.of(NO_EXAMPLE_PULLS)


def ceiling_statement(family: FamilyFormula) -> Statement:
    entk = kernel(SHALLOW)(*SHALLOW.at_zero_head(realising(family.features)))
    return Statement(f"{family.name} reaches the ceiling", family.assumptions, (equal(rank(entk), n - 1),))


@cache
def reaches_ceiling(family: FamilyFormula) -> Theorem:
    """For `balanced` and `silent`."""
    statement, proof = ceiling_statement(family), Proof()
    _, counted = proof.apply(FEATURE_LEMMAS[family](), giving=[0, 5])
    represented = proof.use(realisable_features(), {F: family.features})
    gram = proof.use(entk_at_zero_head(), {W: realising(family.features)})
    by = counted - family.assumptions[0] if family is SILENT else counted
    proof.have(statement.conclusions[0], by, substituting=[gram, represented])
    return proof.of(statement)


_at_balanced = (*SHALLOW.at_zero_head(realising(BALANCED.features)), y)
_for_w, _for_v = (slope(*_at_balanced) for slope in objective(SHALLOW, "mse").gradients)
NO_READINESS = Statement(
    "At balanced the gradient is zero, and so are S and OR",
    BALANCED.assumptions,
    (equal(_for_w, 0), equal(_for_v, 0)),
)


@cache
def no_readiness() -> Theorem:
    proof = Proof()
    _, orthogonal = proof.apply(FEATURE_LEMMAS[BALANCED](), giving=[0, 1])
    represented = proof.use(realisable_features(), {F: BALANCED.features})
    _, for_v = proof.apply(gradient_at_zero_head(SHALLOW, "mse"), {W: realising(BALANCED.features)})
    proof.have(NO_READINESS.conclusions[1], for_v - 2 * (represented.T @ y + orthogonal) / n)
    return proof.of(NO_READINESS)
