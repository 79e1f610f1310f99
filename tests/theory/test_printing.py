import pytest

from tests.theory.letters import A, B, M, a, b, c, f, u
from trainability.theory.checker.facts import beta, loss_gradient, smooth, theta
from trainability.theory.checker.notation import expectation, number, squared_norm, table, total
from trainability.theory.checker.printing import written
from trainability.theory.checker.symbols import ceiling, i, j, omega, power


@pytest.mark.parametrize(
    ("term", "text"),
    [
        (a - (b - c), "a − (b − c)"),
        (a - b - c, "a − b − c"),
        (a / (b * c), "a/(b·c)"),
        (a / b * c, "(a/b)·c"),
        (a / (b / c), "a/(b/c)"),
        (-1 / a, "(−1)/a"),
        ((-a) ** 2, "(−a)²"),
        (-(a**2), "−a²"),
        (a * -b, "a·(−b)"),
        (number(2, 3) ** 2, "(2/3)²"),
        ((A @ B).T @ u, "(A B)ᵀ u"),
        ((A + B)[i, i], "(A + B)[i, i]"),
        (total(M[i, j], i, j), "Σ_i,j[M[i, j]]"),
        (expectation(total(f(omega) * u[i], i), omega), "E_ω[Σ_i[f(ω)·u[i]]]"),
        (table(M[i, j], j, i), "[M[i, j] for j, i]"),
        (power(a + 1, b * c) + ceiling(a), "(a + 1)^(b·c) + ⌈a⌉"),
        (smooth(theta, 2 * theta, beta) > 0, "∇L is β-Lipschitz on the segment from θ to 2·θ"),
    ],
)
def test_text_keeps_the_grouping(term, text):
    assert written(term).text == text


def test_latex():
    line = squared_norm(loss_gradient(theta)) / beta <= (a - b) ** 2
    assert (
        written(line).latex
        == r"\frac{\left\|\nabla L\left(\theta\right)\right\|^2}{\beta} \leq {\left(a - b\right)}^{2}"
    )


def test_a_certificate_cites_lines_by_number():
    assert written(2 * (a > 0) + b**2, {a > 0: 3}).text == "2·#3 + b²"
