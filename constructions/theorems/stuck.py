"""Any matrices with a family's properties are stuck, at its closed-form ranks."""

from functools import cache

from trainability.theory.checker.facts import UNIFORM_DRAWS, upper
from trainability.theory.checker.notation import equal, i, n, rank, table
from trainability.theory.checker.proofs import Statement, Theorem
from trainability.theory.proving import Proof
from trainability.theory.theorems.networks.definitions import (
    SHALLOW,
    F,
    W,
    descent_from_zero_head,
    features,
    iterate,
    kernel,
    objective,
    realising,
    y,
)
from trainability.theory.theorems.networks.readiness import readiness_of
from trainability.theory.theorems.networks.zero_head import (
    checkpoint_statement,
    entk_at_zero_head,
    gradient_at_zero_head,
    realisable_features,
    stuck_checkpoint,
)

from ..matrices.features import FEATURE_LEMMAS
from ..matrices.hypotheses import BALANCED, SILENT, FamilyFormula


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


own_gradients = readiness_of(SHALLOW).example_gradients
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
    proof.have(NO_EXAMPLE_PULLS.conclusions[1], -2 * SILENT.widen.T @ table(unseen, upper), substituting=[represented])
    return proof.of(NO_EXAMPLE_PULLS)


@cache
def reaches_ceiling(family: FamilyFormula) -> Theorem:
    """For `balanced` and `silent`."""
    checkpoint, mse, proof = SHALLOW.at_zero_head(realising(family.features)), objective(SHALLOW, "mse"), Proof()
    _, orthogonal, labelled, counted = proof.apply(FEATURE_LEMMAS[family](), giving=[0, 1, 2, 5])
    represented = proof.use(realisable_features(), {F: family.features})
    for_w, for_v = proof.apply(gradient_at_zero_head(SHALLOW, "mse"), {W: checkpoint[0]})
    gram = proof.use(entk_at_zero_head(), {W: checkpoint[0]})
    by = counted - family.assumptions[0] if family is SILENT else counted
    conclusions = (
        proof.have(mse.loss(*checkpoint, y) > 0, labelled / n),
        for_w,
        proof.have(equal(for_v.args[0], 0), for_v - 2 * (represented.T @ y + orthogonal) / n),
        proof.have(equal(rank(kernel(SHALLOW)(*checkpoint)), n - 1), by, substituting=[gram, represented]),
    )
    title = f"{family.name} has a loss, no gradient and an eNTK of rank n − 1"
    return proof.of(Statement(title, family.assumptions, conclusions))


@cache
def no_readiness() -> Theorem:
    proof, checkpoint = Proof(), SHALLOW.at_zero_head(realising(BALANCED.features))
    has_loss, *no_gradient = proof.apply(reaches_ceiling(BALANCED), giving=range(3))
    unready = proof.have(equal(readiness_of(SHALLOW).readiness(*checkpoint, y), 0), substituting=no_gradient)
    assumptions = (*BALANCED.assumptions, *UNIFORM_DRAWS.assumptions)
    return proof.of(Statement("balanced has a loss and no readiness", assumptions, (has_loss, unready)))
