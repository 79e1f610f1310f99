"""Random terms that use every operation, with definitions and gradients inside one another."""

import random

import torch

from tests.theory.letters import A, M, a, b, c, u, v
from trainability.theory.checker.notation import (
    identity,
    indices,
    number,
    squared_norm,
    steps_before,
    table,
    total,
    trace,
)
from trainability.theory.checker.symbols import K, d, exp, gradient, i, i2, j, j2, k, n, omega, relu, sigmoid, softplus
from trainability.theory.checker.terms import NO_AXIS, SCALAR, Definition, Rejected, Symbol, make

phi = Symbol("φ", 1, derivative=Symbol("φ′", 1, derivative=Symbol("φ′′", 1, derivative=Symbol("φ′′′", 1))))
field = Symbol("F", 1, derivative=Symbol("∂F", 2, derivative=Symbol("∂∂F", 3, derivative=Symbol("∂∂∂F", 4))))
f = Symbol("f", 1)
(t,) = indices("t", steps_before(K))
VARIABLES = (a, u, v, M, A)
# The last two are named as the chain rule would name its own.
INDICES = {n: [i, i2, *indices("∂₁", n)], d: [j, j2, *indices("∂₂", d)], NO_AXIS: [NO_AXIS]}
SHAPES = [SCALAR, SCALAR, (n, NO_AXIS), (NO_AXIS, d), (n, n), (n, d)]


class Terms:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.definitions = {}

    def scope(self):
        """c is 0, so that something is divided by it."""
        sizes = {"n": 2, "d": 3}
        places = {index.data: self.random.randrange(2) for index in (*INDICES[n], *INDICES[d], omega, k, t)}
        scope = sizes | places
        for letter in (*VARIABLES, b, c):
            rows, columns = (sizes.get(axis.data, 1) for axis in letter.shape)
            entries = [self.random.uniform(-1, 1) * (letter is not c) for _ in range(rows * columns)]
            scope[letter.data.name] = torch.tensor(entries, dtype=torch.float64).reshape(rows, columns)
        return scope

    def term(self, shape, depth):
        while True:
            try:
                return self.pick(self._forms(shape, depth) if depth else self._leaves(shape))()
            except Rejected:
                continue

    def define(self, body, *letters):
        parameters = (*letters, *sorted(body.free, key=lambda index: index.data))
        return self.known(Definition(f"q{len(self.definitions)}", parameters, body))

    def known(self, definition):
        return self.definitions.setdefault(definition.name, definition)

    def derivative(self, order, depth):
        """A gradient of a function of a gradient, and so on; not yet applied."""
        variable = self.pick(VARIABLES)
        body = self.term(SCALAR, depth) * self.pick([phi, softplus])(self._scalar_of(variable))
        for _ in range(order):
            slope = self.known(gradient(self.define(body, variable), variable))
            inner = slope(*slope.parameters)
            variable = self.pick([variable, variable, self.pick(VARIABLES)])
            body = self._scalar_of(inner) * self.pick([1, self._scalar_of(variable)])
        return inner

    def _scalar_of(self, term):
        rows, columns = term.shape
        forms = [
            lambda: trace(self.term((columns, rows), 0) @ term),
            lambda: term[self.pick(INDICES[rows]), self.pick(INDICES[columns])],
            lambda: field(term) if rows is not NO_AXIS and columns is NO_AXIS else squared_norm(term),
        ]
        return self.pick(forms)()

    def _leaves(self, shape):
        row, column = self.pick(INDICES[n]), self.pick(INDICES[d])
        scalars = [a, a, b, n, number(-2), number(3, 2), f(omega), u[row], M[row, column], identity(n)[i, row]]
        scalars += [f(k), f(t + 1)]
        matrices = [A, identity(n), M, M.T, u, u.T, v, v.T, M.T @ M]
        fitting = [each for each in (*scalars, *matrices) if each.shape == shape] * 4
        return [lambda each=each: each for each in (*fitting, *(make("filled", *shape, data=fill) for fill in (0, 1)))]

    def _forms(self, shape, depth):
        def inner(*inner_shape):
            return self.term(inner_shape or SCALAR, self.pick([depth - 1, depth - 1, 0]))

        def applied(definition):
            return definition(*(inner(*each.shape) if each.op == "symbol" else each for each in definition.parameters))

        def slope():
            variable = self.pick([each for each in VARIABLES if each.shape == shape] or [u])
            result = applied(self.known(gradient(self.define(inner(), variable), variable)))
            return result + inner(*shape)

        (rows, columns), pick = shape, self.pick
        size, other = pick([n, d, NO_AXIS]), pick([n, NO_AXIS])
        forms = [
            lambda: inner(*shape) + inner(*shape),
            lambda: inner(*shape) - inner(*shape),
            lambda: -inner(*shape),
            lambda: inner() * inner(*shape),
            lambda: inner(*shape) * inner(),
            lambda: inner(*shape) / pick([c, b * c, 2 * b, b / n, 1 + inner() ** 2]),
            lambda: inner(rows, size) @ inner(size, columns),
            lambda: inner(rows, size) @ inner(size, columns),
            lambda: inner(columns, rows).T,
            lambda: total(inner(*shape), pick([*INDICES[n], *INDICES[d], omega])),
            lambda: table(inner(), pick(INDICES[rows]), pick(INDICES[columns])),
            lambda: applied(self.define(inner(*shape), pick(VARIABLES))),
            slope,
        ]
        of_scalars = [
            lambda: inner() ** pick([1, 2, 3]),
            lambda: make("inverse", 1 + inner() ** 2),
            lambda: trace(inner(size, size)),
            lambda: squared_norm(inner(size, other)),
            lambda: inner(size, other)[pick(INDICES[size]), pick(INDICES[other])],
            lambda: pick([phi, sigmoid, f, lambda x: relu(x + b), lambda x: exp(phi(x))])(inner()),
            lambda: field(inner(pick([n, d]), NO_AXIS)),
            lambda: f(inner(size, other)),
        ]
        return forms + of_scalars * (shape == SCALAR)
