"""The descent lemma, and the loss that it speaks of."""

from ..language.notation import matrix, p, scalars, squared_norm
from ..language.substitution import Symbol
from ..language.terms import NO_AXIS
from ..proofs import Statement

theta, moved, beta = matrix("θ", p), matrix("θ′", p), *scalars("β")
loss = Symbol("L", 1, meaning="the loss, any differentiable function")
loss_gradient = Symbol("∇L", 1, (p, NO_AXIS), meaning="the gradient of L")
smooth = Symbol("smooth", 3, meaning="∇L is {2}-Lipschitz on the segment from {0} to {1}")
_tangent = loss(theta) + loss_gradient(theta).T @ (moved - theta)
_allowance = beta * squared_norm(moved - theta) / 2
DESCENT = Statement(
    "a smooth function stays near its tangent",
    (smooth(theta, moved, beta) > 0,),
    (loss(moved) <= _tangent + _allowance, loss(moved) >= _tangent - _allowance),
)
LIPSCHITZ = Statement(
    "the gradient of a smooth function changes slowly",
    DESCENT.assumptions,
    (squared_norm(loss_gradient(moved) - loss_gradient(theta)) <= beta**2 * squared_norm(moved - theta),),
)
