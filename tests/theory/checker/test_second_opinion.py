import pytest

from tests.theory.letters import a, b, c, u
from trainability.theory.checker import second_opinion
from trainability.theory.checker.notation import equal, squared_norm, total
from trainability.theory.checker.proofs import Algebra
from trainability.theory.checker.second_opinion import confirm
from trainability.theory.checker.symbols import i, n
from trainability.theory.checker.terms import Rejected, as_term

KNOWN = [a > 0, b >= 0, equal(c, a), u[i] >= 0]
P, NOT_NEGATIVE, SAME, ENTRY = KNOWN


def ask(line, certificate=0, *equations):
    confirm(line, Algebra(as_term(certificate), equations), KNOWN, [P])


@pytest.mark.parametrize(
    ("line", "cited"),
    [
        (a**2 + b**2 >= 2 * a * b, (a - b) ** 2),
        (a + 1 / a >= 2, (a - 1) ** 2 / P),
        (a * b >= 0, P * NOT_NEGATIVE),
        (c > 0, SAME + P),
        (n / n > 0, 1),
        (total(u[i], i) + squared_norm(u) >= 0, total(ENTRY, i) + squared_norm(u)),
    ],
)
def test_z3_confirms_a_right_certificate(line, cited):
    assert ask(line, cited) is None


@pytest.mark.parametrize(
    ("line", "cited"),
    [
        (a**2 + b**2 > 2 * a * b, 0),
        (a**2 + b**2 > 2 * a * b, (a - b) ** 2),
        (a + 1 / a > 2, 0),
        (a * b > 0, NOT_NEGATIVE),
        (a * b > 0, P * NOT_NEGATIVE),
        (b <= 0, NOT_NEGATIVE),
        (b >= 0, 0),
        (b >= 0, b),
        (b / b >= 1, NOT_NEGATIVE),
        (b * (1 / b) <= 0, NOT_NEGATIVE),
        (c > a, SAME),
        (n > 1, 0),
        (c >= 1, 0),
        (c**3 >= 0, 0),
        (total(u[i], i) > 0, total(ENTRY, i)),
        (total(u[i] / b, i) >= total(u[i] * b, i), 0),
    ],
)
def test_z3_refutes_a_false_inequality(line, cited):
    with pytest.raises(Rejected, match="z3 does not confirm"):
        ask(line, cited)


def test_equations_are_substituted():
    assert ask(c > 0, P, SAME) is None


def test_an_undecided_answer_is_a_rejection(monkeypatch):
    monkeypatch.setattr(second_opinion, "EFFORT", 1)
    with pytest.raises(Rejected, match="answers unknown"):
        ask(a**4 + b**4 >= a * b * (a**2 + b**2))
