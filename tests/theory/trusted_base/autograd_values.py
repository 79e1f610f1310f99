"""The value of a term in torch. It reads the term's tree and calls nothing of the checker.

Every value is a float64 matrix. A scope gives the value of each letter, size and index under its printed name.
"""

from functools import reduce
from itertools import product

import torch

OUTCOMES = 2


def matrix_of(value):
    return torch.atleast_2d(torch.as_tensor(value, dtype=torch.float64))


def reciprocal(value):
    return 1 / value if value != 0 else 0 * value


def slope(function, at):
    """The gradient at a point that may itself be differentiated."""
    point = at.clone() if at.requires_grad else at.clone().requires_grad_()
    value = function(point) + 0 * point.sum()
    return torch.autograd.grad(value.sum(), point, create_graph=True)[0]


def wave(*arguments):
    """A smooth function that tells apart the entries of its arguments, and their order."""
    entries = torch.cat([each.reshape(-1) for each in arguments])
    weights = torch.arange(1, len(entries) + 1, dtype=torch.float64) / 3
    return matrix_of(torch.sin(weights @ entries + 1) + torch.cos(entries[0] * entries[-1]))


FIXED = {
    "exp": torch.exp,
    "sigmoid": torch.sigmoid,
    "softplus": lambda x: torch.log1p(torch.exp(x)),
    "relu": torch.relu,
    "step": lambda x: (x > 0).double(),
}


def call(name, arguments):
    """φ′ is the derivative of φ, and ∂F(x, …, i) is that of F(x, …) in entry i of x."""
    first, *others = arguments
    if name.endswith("′"):
        return slope(lambda x: call(name[:-1], [x, *others]), first)
    if name.startswith("∂"):
        return matrix_of(slope(lambda x: call(name[1:], [x, *others[:-1]]), first)[int(others[-1])])
    return FIXED.get(name, wave)(*arguments)


def apply(definition, arguments, scope):
    names = [each.data if each.op == "index" else each.data.name for each in definition.parameters]
    inner = scope | dict(zip(names, arguments, strict=True))
    for parameter, argument in zip(definition.parameters, arguments, strict=True):
        inner |= {axis.data: size for axis, size in zip(parameter.shape, argument.shape, strict=True) if axis.data}
    if not definition.name.startswith("∇_"):
        return value(definition.body, inner)
    variable = definition.name.removeprefix("∇_").split()[0]
    return slope(lambda x: value(definition.of.body, inner | {variable: x}), inner[variable])


def count(domain, scope):
    if domain.op in ("no axis", "outcomes"):
        return 1 if domain.op == "no axis" else OUTCOMES
    return int(value(domain, scope))


def value(term, scope):
    def at(index):
        return 0 if index.op == "no axis" else int(scope[index.data])

    def over(body, bound):
        ranges = [range(count(index.args[0] if index.args else index, scope)) for index in bound]
        names = [index.data for index in bound]
        return [[value(body, scope | dict(zip(names, each, strict=True))) for each in product(*ranges)], ranges]

    match term.op, term.args:
        case "number", _:
            return matrix_of(float(term.data))
        case "size" | "index", _:
            return matrix_of(scope[term.data])
        case "symbol", (_, _) as axes:
            # A definition that is applied at other sizes resizes its letters, and they are then other letters.
            letter, shape = scope[term.data.name], tuple(count(axis, scope) for axis in axes)
            return letter if letter.shape == shape else torch.full(shape, 0.7, dtype=torch.float64)
        case "symbol", (_, _, *arguments):
            return call(term.data.name, [value(each, scope) for each in arguments])
        case "defined", arguments:
            return apply(term.data, [value(each, scope) for each in arguments], scope)
        case "filled", axes:
            return torch.full([count(axis, scope) for axis in axes], term.data, dtype=torch.float64)
        case "identity", (size,):
            return torch.eye(count(size, scope), dtype=torch.float64)
        case "entry", (matrix, row, column):
            return matrix_of(value(matrix, scope)[at(row), at(column)])
        case "table", (body, *bound):
            entries, ranges = over(body, bound)
            return torch.cat(entries).reshape([len(each) for each in ranges])
        case "sum", (body, index):
            terms, _ = over(body, [index])
            return reduce(torch.add, terms) / (OUTCOMES if index.args[0].op == "outcomes" else 1)
    operations = {
        "plus": torch.add,
        "times": torch.mul,
        "product": torch.matmul,
        "inverse": reciprocal,
        "transpose": torch.t,
        "trace": torch.trace,
        "power": lambda base: base**term.data,
        "squared norm": lambda matrix: (matrix**2).sum(),
    }
    return matrix_of(operations[term.op](*(value(each, scope) for each in term.args)))
