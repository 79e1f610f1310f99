"""The facts and instances that a statement's own terms call for, added before a certificate is sought."""

from collections.abc import Sequence

from ..checker.facts import elementary, order, smoothness
from ..checker.language.notation import equal, every, matrix_inverse, matrix_root, n, ones, p, root, squared_norm, x
from ..checker.language.substitution import substitute
from ..checker.language.terms import NO_AXIS, SCALAR, Term, as_term
from .certificates.finding import ABSURD, BY_PRODUCTS, CHEAP, QUICK, Attempt
from .certificates.words import factors_of, universal, unused_names, walk, words_in
from .derivation import Attempts, Derivation
from .instances import Instances, arguments_of, asserts

_WITH_MULTIPLIER = tuple(Attempt(3, multiplier=each) for each in ("none", "positive", "any"))


class Prover:
    """Shows lines one after another, from these assumptions."""

    def __init__(self, assumptions: Sequence[Term], wanted: Sequence[Term]) -> None:
        self.derivation = Derivation(assumptions, _solved_forms(assumptions))
        self._assumptions = assumptions
        self._name = next(unused_names("u", [*assumptions, *wanted]))
        self._symmetries: list[Term] = []
        self._failed: set[tuple[Term, Attempts]] = set()
        self._norms: list[Term] = []
        self._done: set[object] = set()
        self._stated: list[Term] = list(assumptions)
        self._instances = Instances(assumptions, self._stated)

    def show(self, line: Term, attempts: Attempts) -> bool:
        if line in self.derivation.known:
            return True
        if (line, attempts) in self._failed:
            return False
        self._stated.append(line)
        self._instances.add_to(self.derivation, attempts)
        self._unfold()
        self._norm_bounds()
        if line is ABSURD:
            self._forms_at_ones()
        for term in walk([*self.derivation.known, line], into_calls=True):
            if universal(term) <= line.free and self._is_new(term, attempts, len(self._stated)):
                self._settle(term, QUICK if attempts is QUICK else (*QUICK, *attempts[:2]))
        if not self._shown(line, attempts):
            self._failed.add((line, attempts))
        return line in self.derivation.known

    def _shown(self, line: Term, attempts: Attempts) -> bool:
        derivation = self.derivation
        if asserts(line, order.below):
            lower, upper = arguments_of(line)
            values = {n: lower.shape[0], order.A: lower, order.B: upper}
            symmetric, form = (substitute(each, values) for each in order.BY_FORMS.assumptions)
            holds = derivation.directly(line, CHEAP[:1]) or (
                derivation.show(symmetric, QUICK)
                and derivation.show(form, attempts)
                and derivation.apply(order.BY_FORMS, values)
            )
        elif asserts(line, order.definite):
            holds = derivation.directly(line, CHEAP[:1]) or self._by_margin(arguments_of(line)[0], attempts)
        else:
            return derivation.show(line, attempts)
        self._unfold()
        return holds

    def _by_margin(self, matrix: Term, attempts: Attempts) -> bool:
        """Try each c that some line cI ⪯ … mentions, and 1."""
        lowers = [term for term in walk(self._stated, into_calls=True) if term.op == "times"]
        margins = [term.args[0] for term in lowers if term.args[1].op == "identity"]
        for margin in [*margins, as_term(1)]:
            values = {n: matrix.shape[0], order.A: matrix, elementary.a: margin}
            above, positive = (substitute(each, values) for each in order.BY_MARGIN.assumptions)
            if self.derivation.directly(positive, CHEAP) and self._shown(above, attempts):
                return self.derivation.apply(order.BY_MARGIN, values)
        return False

    def _is_new(self, *key: object) -> bool:
        is_new = key not in self._done
        self._done.add(key)
        return is_new

    def _settle(self, term: Term, attempts: Attempts) -> None:
        """Find a divisor's sign, or what a root or an inverse needs in order to be one."""
        derivation = self.derivation
        if term.op == "inverse":
            *factors, divisor = [*factors_of(term.args[0]), term.args[0]]
            for each in factors:
                if not derivation.is_signed(each) and self._is_new(each, "sign", attempts, len(self._stated)):
                    _ = derivation.show(each > 0, attempts) or derivation.directly(each < 0, CHEAP)
            if factors and not derivation.is_signed(divisor):
                _ = derivation.directly(divisor > 0, CHEAP) or derivation.directly(divisor < 0, CHEAP)
        elif term.op == "symbol" and term.data in (root, matrix_root, matrix_inverse) and self._is_new(term, attempts):
            argument = term.args[2]
            values = {n: argument.shape[0], order.A: argument}
            if term.data == root:
                derivation.apply(elementary.ROOT_SIGN, {x: argument})
                if derivation.show(argument >= 0, attempts):
                    derivation.apply(elementary.ROOT_SQUARED, {x: argument})
                    self._cauchy_schwarz(term)
                return
            fact = order.ROOT if term.data == matrix_root else order.INVERSE
            if self._shown(substitute(fact.assumptions[0], values), attempts):
                derivation.apply(fact, values)
                self._unfold()

    def _norm_bounds(self) -> None:
        """Where M ⪯ cI and a norm holds M, try ‖Mu‖² ≤ c²‖u‖². It follows if M is semidefinite."""
        norms = [term for term in walk([*self._stated, *self.derivation.known]) if term.op == "squared norm"]
        for line in self._assumptions:
            if not asserts(line, order.below) or universal(line):
                continue
            matrix, upper = arguments_of(line)
            if upper.op == "identity":
                upper = 1 * upper
            is_multiple = upper.op == "times" and upper.args[1].op == "identity"
            if is_multiple and any(matrix in each.subterms for each in norms) and self._is_new(line, "norms"):
                size, limit = matrix.shape[0], upper.args[0]
                self._sign_from_forms(limit)
                u = every(self._name, (size, NO_AXIS))
                self.derivation.directly(squared_norm(matrix @ u) <= limit**2 * squared_norm(u), _WITH_MULTIPLIER)

    def _sign_from_forms(self, scalar: Term) -> None:
        """From μI ⪯ M ⪯ cI, c ≥ μ follows at any one vector. No later step needs that vector."""
        derivation, instances = self.derivation, self._forms_at_ones()
        derivation.directly(scalar > 0, [Attempt(3, squares=False, dividing=True)])
        derivation.known = [line for line in derivation.known if line not in instances]

    def _forms_at_ones(self) -> list[Term]:
        forms = [(line, *universal(line)) for line in self.derivation.known if len(universal(line)) == 1]
        return [
            self.derivation.instance(line, {index: ones(index.shape[0])})
            for line, index in forms
            if index.shape[1] is NO_AXIS is not index.shape[0]
        ]

    def _cauchy_schwarz(self, norm: Term) -> None:
        """Bound the inner product of each two vectors whose norms are mentioned."""
        if norm.args[2].op != "squared norm" or norm.args[2].args[0].shape[1] is not NO_AXIS:
            return
        for other in self._norms[:4]:
            u, v = (each.args[2].args[0] for each in (other, norm))
            for line in (u.T @ v <= other * norm, u.T @ v >= -(other * norm)) if u.shape == v.shape else ():
                self.derivation.show(line, [BY_PRODUCTS])
        self._norms.append(norm)

    def _unfold(self) -> None:
        """Turn each property into the formulas that it stands for."""
        derivation = self.derivation
        for line in derivation.known:  # It grows meanwhile.
            if universal(line) or not self._is_new(line):
                continue
            if asserts(line, smoothness.smooth):
                start, end, beta = arguments_of(line)
                values = {p: start.shape[0], smoothness.theta: start, smoothness.moved: end, smoothness.beta: beta}
                derivation.apply(smoothness.DESCENT, values)
                if all(each in self._instances.points(smoothness.loss_gradient) for each in (start, end)):
                    derivation.apply(smoothness.LIPSCHITZ, values)
            elif asserts(line, order.definite):
                (matrix,) = arguments_of(line)
                values = {n: matrix.shape[0], order.A: matrix}
                derivation.apply(order.DEFINITE, values)
                for vector in words_in(self._stated):
                    if vector.shape == (matrix.shape[0], NO_AXIS) and derivation.directly(
                        squared_norm(vector) > 0, CHEAP[:1]
                    ):
                        derivation.apply(order.STRICT_FORM, values | {order.v: vector})
            elif asserts(line, order.below):
                lower, upper = arguments_of(line)
                vector = every(self._name, (lower.shape[0], NO_AXIS))
                derivation.apply(order.FORMS, {n: lower.shape[0], order.A: lower, order.B: upper, order.v: vector})
        for line in list(derivation.known):
            if line.op == "=" and not line.free and line.args[0] is not line.args[1] and self._is_new(line, "symmetry"):
                self._note_symmetry(line)

    def _note_symmetry(self, line: Term) -> None:
        """If the line says that a combination of matrices is symmetric, each may be so once the others are."""
        left, right = line.args
        if line.shape == SCALAR or not (left is right.T or right is left.T):
            return
        self._symmetries.append(line)
        derivation = self.derivation
        squares = [term for term in walk(self._symmetries) if term.op == "symbol" and term.shape == line.shape]
        for matrix in (each for each in squares if each not in derivation.symmetric):
            symmetric = equal(matrix, (matrix + matrix.T) / 2)
            found = Derivation(self._symmetries).finder(symmetric).find(CHEAP[1])
            if found and derivation.have(symmetric, found.certificate, []):
                derivation.symmetric[matrix] = symmetric


def _solved_forms(assumptions: Sequence[Term]) -> list[Term]:
    """The assumptions "letter = …", each before those whose letters it holds."""
    waiting = {
        line.args[0]: line
        for line in assumptions
        if line.op == "=" and line.args[0].op == "symbol" and not line.args[0].data.arity and not line.free
    }
    found = []
    while ready := [
        letter for letter in waiting if all(letter not in each.args[1].subterms for each in waiting.values())
    ]:
        found.append(waiting.pop(ready[0]))
    return found
