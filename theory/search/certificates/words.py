"""The vectors, matrices and random numbers that some terms are linear combinations of."""

from collections.abc import Iterable, Iterator

from ...checker.deadline import in_time
from ...checker.expansion import expand
from ...checker.language.calculus import Gradient
from ...checker.language.notation import total
from ...checker.language.terms import BINDERS, NO_AXIS, RELATIONS, SCALAR, Term, as_term, is_size, make
from ...checker.polynomials import atoms, constant
from ...vocabulary.letters import primed

_MOST = 64


def walk(terms: Iterable[Term], *, into_calls: bool = False) -> list[Term]:
    """Every subterm once, each after its parts, in an order that is the same in every run."""
    found: dict[Term, None] = {}

    def meet(term: Term) -> None:
        if term not in found:
            if into_calls or not (term.op == "symbol" or isinstance(term.data, Gradient)):
                for part in term.parts:
                    meet(part)
            found[term] = None

    for term in terms:
        meet(term)
    return list(found)


def unused_names(stem: str, terms: Iterable[Term]) -> Iterator[str]:
    inside = {inner for term in terms for inner in term.subterms}
    taken = {term.data.name if term.op in ("symbol", "defined") else term.data for term in inside}
    return primed(stem, taken)


def ordered(indices: Iterable[Term]) -> tuple[Term, ...]:
    return tuple(sorted(indices, key=lambda index: index.data))


def summable(term: Term) -> frozenset[Term]:
    return frozenset(index for index in term.free if is_size(index.args[0]) or index.args[0].op == "outcomes")


def universal(term: Term) -> frozenset[Term]:
    return frozenset(index for index in term.free if index.args[0].op == "everything")


def factors_of(term: Term) -> list[Term]:
    """Of a scalar that is written as a product, a power or a quotient."""
    if term.op == "defined" and term.body.op in ("times", "power", "inverse"):
        return factors_of(term.body)
    if term.op in ("times", "power", "inverse"):
        return [factor for part in term.args for factor in factors_of(part)]
    return [] if term.op == "number" else [term]


def transposed(term: Term) -> Term:
    if term.op == "product":
        return transposed(term.args[1]) @ transposed(term.args[0])
    return term.args[0] if term.op == "transpose" else term if term.op == "identity" else term.T


def joined(left: Term, right: Term) -> Term:
    return right if left.op == "identity" else left if right.op == "identity" else left @ right


def words_in(terms: Iterable[Term]) -> list[Term]:
    """The vectors among them are columns, and the scalars depend on an outcome or an index."""
    known: dict[Term, list[Term]] = {}
    for term in in_time(walk(terms)):
        known[term] = list(dict.fromkeys(_words(term, known)))[:_MOST]
    upright = (_upright(word) for each in known.values() for word in each)
    found = dict.fromkeys(end for word in upright for end in _ends(word))
    return [word for word in found if word.shape != SCALAR or summable(word)]


def length(term: Term) -> int:
    """The most sums over sizes that one of its factors has: 1 for Au, and 2 for uᵀAv."""
    sums = [factor.bound for factor in atoms(expand(term)) if factor.kind == "sum"]
    return max((sum(index.args[1] != constant(1) for index in bound) for bound in sums), default=0)


def _upright(word: Term) -> Term:
    return transposed(word) if word.shape[0] is NO_AXIS and word.shape != SCALAR else word


def _ends(word: Term) -> list[Term]:
    """For the vector ABu also Bu and u, however it is bracketed."""
    if word.op != "product" or word.shape[1] is not NO_AXIS or word.shape == SCALAR:
        return [word]
    left, right = word.args
    if left.op == "product":
        return _ends(left.args[0] @ (left.args[1] @ right))
    return [*_ends(right), word]


def _words(term: Term, known: dict[Term, list[Term]]) -> list[Term]:
    one = as_term(1)
    if term.op in RELATIONS or (term.op == "index" and term.shape == SCALAR) or (term.op == "filled" and not term.data):
        return []
    if term.shape == SCALAR and not summable(term):
        return [one]
    match term.op, term.args:
        case "defined", _ if not isinstance(term.data, Gradient):
            return known[term.body]
        case "plus", (left, right):
            return known[left] + known[right]
        case "times", (left, right) if term.shape != SCALAR or one in known[left] + known[right]:
            return [b if a is one else a if b is one else a * b for a in known[left] for b in known[right]]
        case (("times" | "power"), _):
            return [word for part in term.args for word in known[part]]
        case "transpose", (inner,):
            return [transposed(word) for word in known[inner]]
        case "product", (left, right):
            return [joined(a, b) for a in known[left] for b in known[right]]
        case "entry", (inner, row, column):
            return [make("entry", word, row, column) for word in known[inner]]
        case op, (body, index) if op in BINDERS:
            return [total(word, index) if index in word.free else word for word in known[body]]
    return [term]
