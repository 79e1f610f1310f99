"""Reads a printed formula by the usual conventions, and gives its value. It knows nothing of the printer."""

import re
from itertools import product

import torch

from tests.theory.trusted_base.autograd_values import OUTCOMES, apply, call, count, matrix_of, reciprocal

_NAME = r"(?:∇_\w )*∂*[A-Za-zφω∂][A-Za-z0-9₀-₉]*[′″‴]*"
_TOKEN = re.compile(rf"[ΣEI𝟙0]_|tr\(| for |‖²|[⁰¹²³⁴-⁹]+|[0-9]+|{_NAME}|, | [+−] |.")
_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789")


def read(text, scope, definitions, ranges):
    """`ranges` names the size of each index, as a statement's list of letters does."""
    reader = _Reader(_TOKEN.findall(text), definitions, ranges)
    formula = reader.sum()
    assert not reader.tokens, f"{text} has more after its end"
    return formula(scope)


def _scaled(left, right):
    assert 1 in (left.numel(), right.numel()), "· needs a scalar on one side"
    return left * right


def _added(left, right):
    assert left.shape == right.shape
    return left + right


_SUMS = {" + ": _added, " − ": lambda left, right: _added(left, -right)}
_PRODUCTS = {"·": _scaled, "/": lambda left, right: left * reciprocal(right)}


def _lifted(operation, *formulas):
    return lambda scope: matrix_of(operation(*(each(scope) for each in formulas)))


class _Reader:
    """Each method reads one form, and returns a function from a scope to its value."""

    def __init__(self, tokens, definitions, ranges):
        self.tokens, self.definitions, self.ranges = tokens, definitions, ranges

    def take(self, *wanted):
        return self.tokens.pop(0) if self.tokens and self.tokens[0] in wanted else None

    def closed(self, result, by):
        assert self.take(by), f"{by} is missing before {self.tokens}"
        return result

    def chain(self, left, operations, operand):
        while operator := self.take(*operations):
            left = _lifted(operations[operator], left, operand())
        return left

    def listed(self, item):
        items = [item()]
        while self.take(", ", ","):
            items.append(item())
        return items

    def sum(self):
        first = _lifted(torch.neg, self.product()) if self.take("−") else self.product()
        return self.chain(first, _SUMS, self.product)

    def product(self):
        return self.chain(self.matrix_product(), _PRODUCTS, self.matrix_product)

    def matrix_product(self):
        return self.chain(self.factor(), {" ": torch.matmul}, self.factor)

    def factor(self):
        # What follows a sum's bracket could belong to its body or to the whole, so nothing may.
        if sign := self.take("Σ_", "E_"):
            bound = self.closed(self.listed(lambda: self.tokens.pop(0)), "[")
            body, share = self.closed(self.sum(), "]"), OUTCOMES ** -len(bound) if sign == "E_" else 1
            return lambda scope: share * sum(map(body, self.places(bound, scope)))
        base = self.atom()
        if self.take("ᵀ"):
            return _lifted(torch.t, base)
        if self.tokens and (exponent := self.tokens[0].translate(_RAISED)) != self.tokens[0] != "‖²":
            self.tokens.pop(0)
            return _lifted(lambda x: x ** int(exponent), base)
        return base

    def atom(self):
        base = self.primary()
        while self.take("["):
            base = _lifted(_entry, base, *self.closed(self.listed(self.sum), "]"))
        return base

    def primary(self):
        token = self.tokens.pop(0)
        enclosing = {"(": (")", lambda x: x), "tr(": (")", torch.trace), "‖": ("‖²", lambda x: (x**2).sum())}
        if token in enclosing:
            end, operation = enclosing[token]
            return _lifted(operation, self.closed(self.sum(), end))
        if token == "[":
            body, bound = self.closed(self.sum(), " for "), self.closed(self.listed(lambda: self.tokens.pop(0)), "]")
            rows = self.ranges[bound[0]]
            return lambda scope: torch.cat([*map(body, self.places(bound, scope))]).reshape(scope[rows], -1)
        if token in ("I_", "𝟙_", "0_"):
            return self.constant_matrix(token)
        if token.isdigit():
            return lambda _: matrix_of(int(token))
        if not self.take("("):
            return lambda scope: self.named(token, [], scope)
        arguments = self.closed(self.listed(self.sum), ")")
        return lambda scope: self.named(token, [each(scope) for each in arguments], scope)

    def constant_matrix(self, token):
        if self.take("("):
            sizes = self.closed(self.primary(), "×"), self.closed(self.primary(), ")")
        else:
            sizes = (self.primary(),)
        make = {"I_": torch.eye, "𝟙_": torch.ones, "0_": torch.zeros}[token]
        return _lifted(lambda *counts: make(*map(int, counts)).reshape(int(counts[0]), -1), *sizes)

    def named(self, name, arguments, scope):
        if name in self.definitions:
            # A plain 0 takes the shape of its parameter.
            shapes = [[count(axis, scope) for axis in each.shape] for each in self.definitions[name].parameters]
            given = [each if each.any() else each.expand(shape) for each, shape in zip(arguments, shapes, strict=True)]
            return apply(self.definitions[name], given, scope)
        return call(name, arguments) if arguments else matrix_of(scope[name])

    def places(self, bound, scope):
        counts = [OUTCOMES if name == "ω" else scope[self.ranges[name]] for name in bound]
        return [scope | dict(zip(bound, each, strict=True)) for each in product(*map(range, counts))]


def _entry(matrix, *indices):
    assert len(indices) == 2 or 1 in matrix.shape
    return (matrix if len(indices) == 2 else matrix.reshape(-1))[tuple(map(int, indices))]


def as_seen(latex):
    """The typeset formula in the signs of plain text. Braces that only group are invisible, and so are dropped."""
    for pattern, plain in [
        (r"\{\}_(\d)", lambda found: "₀₁₂₃₄₅₆₇₈₉"[int(found[1])]),
        (r"\\nabla _", "∇_"),
        (r"\\(partial|varphi|omega) ?(?![+\-]|\\cdot|\\,)", lambda found: _GREEK[found[1]]),
        (r"\\(partial|varphi|omega)", lambda found: _GREEK[found[1]]),
        (r"\\operatorname\{(\w+)\}", r"\1"),
        (r"\\mathbf\{1\}", "𝟙"),
        (r"_\{(\w) \\times (\w)\}", r"_(\1×\2)"),
        (r"(?<!\w)([I𝟙0])_\{(\w)\}", r"\1_\2"),
        (r"\\sum_\{([^}]*)\}\\left\[", r"Σ_\1["),
        (r"\\mathbb\{E\}_\{([^}]*)\}\\left\[", r"E_\1["),
        (r"\\right\]_\{([^}]*)\}", r" for \1]"),
        (r"_\{([^}]*)\}", r"[\1]"),
        (r"\^\{(\d+)\}", lambda found: "".join("⁰¹²³⁴⁵⁶⁷⁸⁹"[int(digit)] for digit in found[1])),
    ]:
        latex = re.sub(pattern, plain, latex)
    for sign, plain in _SIGNS.items():
        latex = latex.replace(sign, plain)
    seen, closings = "", []
    for token in re.findall(r"\\frac\{|.", latex):
        if token == r"\frac{":
            seen += "(("
            closings.append(")/")
        elif token == "{":
            below = seen.endswith(")/")
            seen += "(" * below
            closings.append("))" * below)
        else:
            seen += closings.pop() if token == "}" else token
    return seen


_GREEK = {"partial": "∂", "varphi": "φ", "omega": "ω"}
_SIGNS = {r"\right\|^2": "‖²", r"\left\|": "‖", r"\left": "", r"\right": "", r"^\top": "ᵀ", r" \cdot ": "·"}
_SIGNS |= {r" \, ": " ", "-": "−", "'''": "‴", "''": "″", "'": "′"}
