import pytest

from tests.theory.letters import A, a, b, c, f, u, w
from trainability.theory.checker.notation import (
    equal,
    identity,
    named,
    number,
    ones,
    squared_norm,
    table,
    total,
    trace,
    zero_like,
)
from trainability.theory.checker.proofs import Sign, sign
from trainability.theory.checker.symbols import i, n
from trainability.theory.checker.terms import Rejected

POSITIVE, NOT_NEGATIVE, ZERO, LESS, AT_MOST = a > 0, b >= 0, equal(c, 0), a < 1, b <= 1
ENTRIES = A >= 0
KNOWN = [POSITIVE, NOT_NEGATIVE, ZERO, LESS, AT_MOST, ENTRIES]

SIGNS = {
    Sign.POSITIVE: [
        *(POSITIVE, LESS, n, number(1, 2), ones(n), POSITIVE + NOT_NEGATIVE, ZERO + POSITIVE, POSITIVE * LESS),
        *(1 / POSITIVE, POSITIVE**2, POSITIVE**3, total(POSITIVE, i), squared_norm(ones(n))),
    ],
    Sign.NOT_NEGATIVE: [
        *(NOT_NEGATIVE, AT_MOST, a**2, a**4, squared_norm(u), identity(n), trace(identity(n)), NOT_NEGATIVE + ZERO),
        *(NOT_NEGATIVE * POSITIVE, POSITIVE / NOT_NEGATIVE, NOT_NEGATIVE**2, NOT_NEGATIVE**3, ENTRIES @ ENTRIES.T),
        *(ENTRIES @ ones(n), table(u[i] ** 2, i), ENTRIES[i, i], NOT_NEGATIVE + NOT_NEGATIVE),
    ],
    Sign.ZERO: [ZERO, number(0), zero_like(u), -ZERO, a * ZERO, ZERO * a, ZERO + ZERO, ZERO / a, ZERO**2, 1 / ZERO],
    Sign.UNKNOWN: [
        *(a, i, f(POSITIVE), number(-1), number(-1, 2), -POSITIVE, a * POSITIVE, POSITIVE / a, a**3, a**1, a + ZERO),
        *(POSITIVE + a, POSITIVE - NOT_NEGATIVE, u.T @ w, A @ ENTRIES, total(u[i], i), trace(A), table(u[i], i)),
        named("q", a),
    ],
}


@pytest.mark.parametrize("expected", SIGNS)
def test_signs(expected):
    assert [sign(each, KNOWN) for each in SIGNS[expected]] == [expected] * len(SIGNS[expected])


def test_which_sign_implies_which():
    implied = {(strong, weak) for strong in Sign for weak in Sign if strong.implies(weak) and strong is not weak}
    assert implied == {(Sign.ZERO, Sign.NOT_NEGATIVE), (Sign.POSITIVE, Sign.NOT_NEGATIVE)}


def test_a_line_that_is_not_known_cannot_be_cited_however_deep():
    with pytest.raises(Rejected, match="neither an assumption nor an earlier step"):
        sign(1 + total(2 * (c > 0), i), KNOWN)
