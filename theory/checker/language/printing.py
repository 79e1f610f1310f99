"""Terms as plain text and as LaTeX. A reader knows a statement only through these, so they are trusted too.

From the loosest: + and −, then · and /, then the matrix product, then powers, transposes and entries.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from .notation import ceiling, matrix_inverse, matrix_root, power, root
from .spelling import FORMS, PROPERTIES, latex_name
from .substitution import Definition, Symbol
from .terms import NO_AXIS, RELATIONS, SCALAR, Rejected, Term, as_term, make

_RELATION, _SUM, _QUOTIENT, _PRODUCT, _MATRIX_PRODUCT, _POWER, _ATOM = range(7)
"""How tightly each form binds."""

_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Math:
    text: str
    latex: str

    def __str__(self) -> str:
        return self.text


def written(term: Term, cited: Mapping[Term, int] | None = None) -> Math:
    """With `cited`, the term is a certificate, and the lines in it appear by their numbers."""
    return Math(*(_Writer(latex, cited or {}).write(term)[0] for latex in (False, True)))


def written_name(name: str) -> Math:
    return Math(name, latex_name(name))


@dataclass(frozen=True)
class _Writer:
    latex: bool
    cited: Mapping[Term, int]

    def write(self, term: Term) -> tuple[str, int]:
        """The term, and how tightly it binds."""
        match term.op, term.args:
            case op, _ if op in RELATIONS:
                return self._relation(term)
            case "number", _:
                return self._number(term)
            case "size" | "index", _:
                return self._name(term.data), _ATOM
            case "filled", _:
                return self._filled(term)
            case "identity", (size,):
                return self._form("sized", "I", self._at(size, _ATOM)), _ATOM
            case "inverse", (divisor,):
                return self._quotient(as_term(1), divisor)
            case "symbol", (_, _, *arguments):
                return self._call(term.data, arguments)
            case "defined", arguments:
                return self._call(term.data, list(arguments))
            case "plus", (left, right) if _is_negative(right):
                return self._form("minus", self._at(left, _SUM), self._at(right.args[1], _QUOTIENT)), _SUM
            case "plus", (left, right):
                return self._form("plus", self._at(left, _SUM), self._at(right, _QUOTIENT)), _SUM
            case "times", (_, right) if _is_negative(term):
                return self._form("negative", self._at(right, _QUOTIENT)), _SUM
            case "times", (left, right) if right.op == "inverse":
                return self._quotient(left, right.args[0])
            case "times", (left, right):
                return self._form("times", self._at(left, _PRODUCT), self._at(right, _PRODUCT)), _PRODUCT
            case "product", (left, right):
                return self._product(left, right)
            case "power", (base,) if not self.latex:
                return self._at(base, _ATOM) + str(term.data).translate(_SUPERSCRIPTS), _POWER
            case "power", (base,):
                return self._form("power", self._at(base, _ATOM), str(term.data)), _POWER
            case "transpose", (matrix,):
                return self._form("transpose", self._at(matrix, _ATOM)), _POWER
            case "entry", (scalar, _, _) if scalar.shape == SCALAR:
                return self.write(scalar)
            case "table", (entry, row, column) if row is NO_AXIS:
                return self.write(make("table", entry, column, row).T)
            case "entry" | "table", (inner, *indices):
                shown = self._at(inner, _ATOM if term.op == "entry" else _SUM)
                listed = self._listed([each for each in indices if each is not NO_AXIS])
                return self._form(term.op, shown, listed), _ATOM
            case "sum", _:
                # No atom, since Σ_i[x]² would read as a sum of squares.
                return self._sum(term), _POWER
            case "trace" | "squared norm", (matrix,):
                return self._form(term.op, self._at(matrix, _SUM)), _ATOM if term.op == "trace" else _POWER
        raise Rejected(f"a range ({term.op}) stands in the place of a number")

    def _filled(self, term: Term) -> tuple[str, int]:
        rows, columns = term.shape
        if term.shape == SCALAR:
            return str(term.data), _ATOM
        if rows is NO_AXIS:
            return self.write(make("filled", columns, rows, data=term.data).T)
        sizes = [self._at(axis, _ATOM) for axis in term.shape if axis is not NO_AXIS]
        form = "sized" if columns is NO_AXIS else "sized twice"
        return self._form(form, self._form("ones") if term.data else "0", *sizes), _ATOM

    def _product(self, left: Term, right: Term) -> tuple[str, int]:
        if left.op == "times" and left.args[0].shape == SCALAR and left.args[1].op != "inverse":
            return self.write(left.args[0] * (left.args[1] @ right))
        return self._form("product", self._at(left, _MATRIX_PRODUCT), self._at(right, _POWER)), _MATRIX_PRODUCT

    def _at(self, term: Term, loosest: int) -> str:
        shown, binding = self.write(term)
        return shown if binding >= loosest else self._form("group", shown)

    def _form(self, name: str, *parts: str) -> str:
        return FORMS[name][self.latex].format(*parts)

    def _name(self, name: str) -> str:
        return latex_name(name) if self.latex else name

    def _listed(self, terms: list[Term]) -> str:
        return ", ".join(self._at(each, _SUM) for each in terms)

    def _relation(self, line: Term) -> tuple[str, int]:
        if line in self.cited:
            return self._form("citation", str(self.cited[line])), _ATOM
        bound = sorted((index for index in line.free if index.args[0].op == "everything"), key=lambda index: index.data)
        compared = self._compared(line)
        return self._form("for all", self._listed(bound), compared) if bound else compared, _RELATION

    def _compared(self, line: Term) -> str:
        left, right = line.args
        if not (line.op == ">" and right is as_term(0) and is_property(left)):
            return self._form(line.op, self._at(left, _SUM), self._at(_plain_zero(right), _SUM))
        form = PROPERTIES.get(left.data.name) if self.latex else left.data.meaning
        return form.format(*(self._at(each, _SUM) for each in left.args[2:])) if form else self.write(left)[0]

    def _number(self, term: Term) -> tuple[str, int]:
        value = term.data
        if value < 0:
            return self._form("negative", self._at(as_term(-value), _QUOTIENT)), _SUM
        return (
            (str(value), _ATOM) if value.denominator == 1 else self._quotient(*map(as_term, value.as_integer_ratio()))
        )

    def _quotient(self, above: Term, below: Term) -> tuple[str, int]:
        if self.latex:
            return self._form("quotient", self._at(above, _SUM), self._at(below, _SUM)), _POWER
        return self._form("quotient", self._at(above, _PRODUCT), self._at(below, _POWER)), _QUOTIENT

    def _call(self, function: Symbol | Definition, arguments: list[Term]) -> tuple[str, int]:
        if function == ceiling:
            return self._form("ceiling", self._listed(arguments)), _ATOM
        if function == root:
            return self._form("root", self._listed(arguments)), _POWER
        if function in (matrix_inverse, matrix_root):
            form = "matrix inverse" if function == matrix_inverse else "matrix root"
            return self._form(form, self._at(arguments[0], _ATOM)), _POWER
        if function == power:
            base, exponent = arguments
            return self._form("power", self._at(base, _ATOM), self._at(exponent, _SUM if self.latex else _ATOM)), _POWER
        if isinstance(function, Definition):
            pairs = zip(arguments, function.parameters, strict=True)
            arguments = [_plain_zero(given) if given.shape == asked.shape else given for given, asked in pairs]
        name = self._name(function.name)
        return self._form("call", name, self._listed(arguments)) if arguments else name, _ATOM

    def _sum(self, term: Term) -> str:
        """Nested sums of one kind share a sign."""
        body, over = term, []
        while body.op == "sum" and _sum_form(body) == _sum_form(term):
            body, index = body.args
            over.append(self._name(index.data))
        return self._form(_sum_form(term), ",".join(over), self._at(body, _SUM))


def is_property(term: Term) -> bool:
    """A symbol whose meaning is a sentence about its arguments. It is 1 where that is true, and otherwise 0."""
    return term.op == "symbol" and term.shape == SCALAR and "{0}" in term.data.meaning


def _plain_zero(term: Term) -> Term:
    """For where the shape of a zero matrix goes without saying."""
    return as_term(0) if term.op == "filled" and not term.data else term


def _is_negative(term: Term) -> bool:
    return term.op == "times" and term.args[0] is as_term(-1) and term.args[1].op != "inverse"


def _sum_form(term: Term) -> str:
    return "expectation" if term.args[1].args[0].op == "outcomes" else "sum"
