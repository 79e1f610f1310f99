"""Under mse, the strength is a Rayleigh quotient of the eNTK. So a stuck checkpoint's eNTK is singular."""

from functools import cache

from ...checker.facts import RANK_NULLITY, P, null_vector
from ...checker.notation import equal, gradient, i, i2, n, rank, squared_norm, table
from ...checker.proofs import Statement, Theorem
from ...checker.terms import NO_AXIS, Definition, Symbol
from ...proving import Proof
from .definitions import theta, y

outputs = Symbol("f", 1, (n, NO_AXIS), derivative=Symbol("∂f", 2, (n, NO_AXIS)))
_output = Definition("f", (theta, i), outputs(theta)[i], "the output on example i of any differentiable model")
_tangent = gradient(_output, theta)
kernel = Definition("K", (theta,), table(_tangent(theta, i).T @ _tangent(theta, i2), i, i2), "the eNTK")(theta)
residual = Definition("r", (theta,), outputs(theta) - y, "the residual")(theta)
_loss = Definition("L", (theta,), squared_norm(residual) / n, "the mse")
slope = gradient(_loss, theta)(theta)
strength = Definition("S", (theta,), squared_norm(slope) / _loss(theta), "the strength")(theta)

RAYLEIGH = Statement(
    "The strength from the eNTK",
    (squared_norm(residual) > 0,),
    (equal(strength, 4 / n * (residual.T @ kernel @ residual) / squared_norm(residual)),),
)
SINGULAR = Statement(
    "A residual with no gradient makes the eNTK singular",
    (squared_norm(residual) > 0, equal(slope, 0)),
    (rank(kernel) <= n - 1,),
)


@cache
def rayleigh_quotient() -> Theorem:
    proof = Proof()
    proof.have(_loss(theta) > 0, RAYLEIGH.assumptions[0] / n)
    proof.have(RAYLEIGH.conclusions[0])
    return proof.of(RAYLEIGH)


@cache
def singular_kernel() -> Theorem:
    proof = Proof()
    proof.have(equal(kernel @ residual, 0), n / 2 * table(_tangent(theta, i).T @ SINGULAR.assumptions[1], i))
    proof.use(RANK_NULLITY, {P: kernel, null_vector: residual})
    return proof.of(SINGULAR)
