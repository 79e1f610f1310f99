"""Terms as plain text and as LaTeX."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from trainability.theory.checker.language.substitution import Definition, Symbol
from trainability.theory.checker.language.terms import NO_AXIS, RELATIONS, SCALAR, Term, as_term

_RELATION, _SUM, _QUOTIENT, _PRODUCT, _POWER, _ATOM = range(6)
"""How tightly each form binds."""

_FORMS = {
    "group": ("({})", r"\left({}\right)"),
    "call": ("{}({})", r"{}\left({}\right)"),
    "citation": ("#{}", r"\#{}"),
    "plus": ("{} + {}", "{} + {}"),
    "minus": ("{} − {}", "{} - {}"),
    "negative": ("−{}", "-{}"),
    "times": ("{}·{}", r"{} \cdot {}"),
    "quotient": ("{}/{}", r"\frac{{{}}}{{{}}}"),
    "product": ("{} {}", r"{} \, {}"),
    "power": ("{}^{}", "{{{}}}^{{{}}}"),
    "transpose": ("{}ᵀ", r"{{{}}}^\top"),
    "trace": ("tr({})", r"\operatorname{{tr}}\left({}\right)"),
    "squared norm": ("‖{}‖²", r"\left\|{}\right\|^2"),
    "ceiling": ("⌈{}⌉", r"\left\lceil {}\right\rceil"),
    "entry": ("{}[{}]", "{{{}}}_{{{}}}"),
    "table": ("[{} for {}]", r"\left[{}\right]_{{{}}}"),
    "sum": ("Σ_{}[{}]", r"\sum_{{{}}}\left[{}\right]"),
    "expectation": ("E_{}[{}]", r"\mathbb{{E}}_{{{}}}\left[{}\right]"),
    "ones": ("𝟙", r"\mathbf{{1}}"),
    "=": ("{} = {}", "{} = {}"),
    "≥": ("{} ≥ {}", r"{} \geq {}"),
    "≤": ("{} ≤ {}", r"{} \leq {}"),
    ">": ("{} > {}", "{} > {}"),
    "<": ("{} < {}", "{} < {}"),
}
_GREEK = {"α": "alpha", "β": "beta", "η": "eta", "θ": "theta", "μ": "mu", "ρ": "rho", "σ": "sigma", "φ": "varphi"}
_GREEK |= {"δ": "delta", "ψ": "psi", "ω": "omega", "Φ": "Phi", "Ψ": "Psi", "ℓ": "ell", "∇": "nabla", "∂": "partial"}
_LATEX = str.maketrans(
    {letter: f"\\{name} " for letter, name in _GREEK.items()}
    | {"ĝ": r"\hat{g}", "ḡ": r"\bar{g}", "′": "'", "″": "''", "‴": "'''", "⁺": "^+", "₁": "{}_1", "₂": "{}_2"}
)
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
    return Math(name, _latex_name(name))


def _latex_name(name: str) -> str:
    if name.isascii() and len(name.partition("_")[0]) > 1:
        return r"\operatorname{" + name.replace("_", r"\_") + "}"
    return re.sub(r"_([a-z]{2,})", r"{}_\\mathrm{\1}", name).translate(_LATEX).strip()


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
                return self._form("ones") if term.data else "0", _ATOM
            case "identity", _:
                return "I", _ATOM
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
            case "times" | "product", (left, right):
                loosest = _PRODUCT if term.op == "times" else _POWER
                return self._form(term.op, self._at(left, _PRODUCT), self._at(right, loosest)), _PRODUCT
            case "power", (base,) if not self.latex:
                return self._at(base, _ATOM) + str(term.data).translate(_SUPERSCRIPTS), _POWER
            case "power", (base,):
                return self._form("power", self._at(base, _ATOM), str(term.data)), _POWER
            case "transpose", (matrix,):
                return self._form("transpose", self._at(matrix, _ATOM)), _POWER
            case "entry" | "table", (inner, *indices):
                shown = self._at(inner, _ATOM if term.op == "entry" else _SUM)
                return self._form(
                    term.op, shown, self._listed([each for each in indices if each is not NO_AXIS])
                ), _ATOM
            case "sum", _:
                return self._sum(term), _ATOM
        return self._form(term.op, self._at(term.args[0], _SUM)), _POWER if term.op == "squared norm" else _ATOM

    def _at(self, term: Term, loosest: int) -> str:
        shown, binding = self.write(term)
        return shown if binding >= loosest else self._form("group", shown)

    def _form(self, name: str, *parts: str) -> str:
        return _FORMS[name][self.latex].format(*parts)

    def _name(self, name: str) -> str:
        return _latex_name(name) if self.latex else name

    def _listed(self, terms: list[Term]) -> str:
        return ", ".join(self._at(each, _SUM) for each in terms)

    def _relation(self, line: Term) -> tuple[str, int]:
        if line in self.cited:
            return self._form("citation", str(self.cited[line])), _ATOM
        left, right = line.args
        if line.op == ">" and right is as_term(0) and is_property(left) and not self.latex:
            return left.data.meaning.format(*(self._at(each, _SUM) for each in left.args[2:])), _RELATION
        if line.op == ">" and right is as_term(0) and is_property(left):
            return self.write(left)[0], _RELATION
        return self._form(line.op, self._at(left, _SUM), self._at(right, _SUM)), _RELATION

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
        if function.name == "ceiling":
            return self._form("ceiling", self._listed(arguments)), _ATOM
        if function.name == "power":
            base, exponent = arguments
            return self._form("power", self._at(base, _ATOM), self._at(exponent, _SUM if self.latex else _ATOM)), _POWER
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


def _is_negative(term: Term) -> bool:
    return term.op == "times" and term.args[0] is as_term(-1) and term.args[1].op != "inverse"


def _sum_form(term: Term) -> str:
    return "expectation" if term.args[1].args[0].op == "outcomes" else "sum"
