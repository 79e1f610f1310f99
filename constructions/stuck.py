"""The three stuck families at every size: their properties, their closed-form ranks, and that descent cannot move them.

Each theorem is proved of any matrices with a family's properties. `explicitly(theorem, family.members)` then states it
of matrices that are written out in blocks. The members that a `seed` picks are covered by the general theorem.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from trainability.theory.checker import facts
from trainability.theory.checker.facts import M, P, Q, block, energy_rank, h, r, rank, rest, upper
from trainability.theory.checker.notation import equal, identity, matrix, named, ones, squared_norm, trace
from trainability.theory.checker.symbols import ceiling, d, i, j, m, n, power, x
from trainability.theory.checker.terms import Term, as_term
from trainability.theory.proving import apply, assume, conclude, finish, have, theorem, use
from trainability.theory.theorems import networks, zero_head
from trainability.theory.theorems.networks import SHALLOW, UNIT_LABELS, F, W, features, kernel, mean_loss, realising, y
from trainability.theory.theorems.ranks import (
    SHARE,
    effective_rank,
    effective_rank_of_two_levels,
    gram,
    high,
    low,
    mu,
    ranks_of_two_levels,
    s,
    t,
)

from .blocks import BALANCED_LABELS, EVEN, ExplicitMatrices, Widening, halves, labels

A = named("A", ones(n) @ ones(n).T / n, "the projection on the constant vector")
B = named("A′", y @ y.T / n, "the projection on the labels")
REST = named("C", identity(n) - A - B, "the projection on everything else")
firsts, seconds = matrix("E", n, h), matrix("E′", n, h)


class FamilyFormula:
    """A family's features F = own·T, what is assumed of them, and the closed forms of its five ranks."""

    def __init__(
        self,
        name: str,
        own: Term,
        assumptions: Iterable[Term],
        closed_forms: Sequence[Term],
        sizes: Iterable[Term],
        values: dict[Term, Term],
        share: int = 1,
        layout: str = "",
    ) -> None:
        self.name, self.own, self.closed_forms, self.share = name, own, closed_forms, share
        self.widening = widening = Widening(own.shape[1], share)
        self.features = named(
            "F", own @ widening.matrix, f"the features to realise; {layout}T repeats, reorders and rescales units"
        )
        self.weights = realising(self.features)
        self.checkpoint = SHALLOW.at_zero_head(self.weights)
        self.assumptions, self.sizes = (*assumptions, *widening.properties), (*sizes, *widening.sizes)
        self.members = ExplicitMatrices(values | widening.values, lambda: _exists(self))

    def ranks(self, representation: Term, kernel: Term) -> Iterator[Term]:
        counts = (measure(each) for each in (representation, kernel) for measure in (rank, energy_rank))
        return map(equal, (*counts, effective_rank(representation)), self.closed_forms)


_FLAT = (h, ceiling(SHARE * h), h, ceiling(SHARE * h), h)
_SELECTS = (firsts >= 0, equal(firsts.T @ firsts, identity(h)))
_APART, _UNSEEN = equal(firsts.T @ seconds, 0), equal(y[i] * firsts[i, upper], 0)
_one = as_term(1)

BALANCED = FamilyFormula(
    "balanced",
    identity(n) + A - B,
    (*BALANCED_LABELS, n >= 4),
    (n - 1, ceiling(SHARE * (n + 2)) - 3, n - 1, ceiling(SHARE * (n + 14)) - 15, n * power(2, -2 / n)),
    sizes=(EVEN, n >= 4),
    values={y: labels},
)
TWINS = FamilyFormula(
    "twins",
    firsts + seconds,
    (
        *(EVEN, *_SELECTS, seconds >= 0, equal(seconds.T @ seconds, identity(h)), _APART),
        *(UNIT_LABELS, equal(firsts.T @ y, -(seconds.T @ y))),
    ),
    _FLAT,
    sizes=[EVEN],
    values={y: labels, firsts: block(facts.TOP, n, h), seconds: block(facts.BOTTOM, n, h)},
    share=2,
    layout="each of h pairs of examples shares a unit, and ",
)
SILENT = FamilyFormula(
    "silent",
    firsts,
    (equal(n, h + 1), *_SELECTS, _UNSEEN, equal(squared_norm(y), 1)),
    _FLAT,
    sizes=[equal(n, h + 1)],
    values={
        y: named("Y", block(facts.BOTTOM, n, _one) @ ones(_one), "the labels: 0, but 1 for the last example"),
        firsts: block(facts.TOP, n, h),
    },
    layout="h of the examples have a unit each, and ",
)
FORMULAS = {family.name: family for family in (BALANCED, TWINS, SILENT)}


@theorem("{family.name} exists at every valid size")
def _exists(family: FamilyFormula) -> None:
    assume(*family.sizes)
    conclude(*family.members.fill(*family.assumptions))

    family.widening.show_properties()
    if family is SILENT:
        finish(*apply(facts.TWO_BLOCKS, {rest: _one}))
    else:
        apply(halves())
    if family is TWINS:
        _, picks, _, _, other_picks, _, apart, _ = apply(facts.TWO_BLOCKS, {rest: h})
        finish((picks - other_picks - apart + apart.T) @ ones(h))


@theorem("Balanced labels split the space in three")
def projections() -> None:
    assume(*BALANCED_LABELS)
    conclude(equal(A @ A.T, A), equal(REST @ REST.T, REST), equal(A @ REST.T, 0))
    conclude(equal(trace(A), 1), equal(trace(REST), n - 2), equal(A @ y, 0), equal(REST @ y, 0), BALANCED.own >= 0)

    finish(*BALANCED_LABELS)


@theorem("The {family.name} features are orthogonal to the labels")
def _suited(family: FamilyFormula) -> None:
    assume(*family.assumptions)
    conclude(family.features >= 0, equal(family.features.T @ y, 0), squared_norm(y) > 0)

    no_pull = have(equal(family.own.T @ y, 0))
    if family is BALANCED:
        apply(projections())
    finish(family.widening.matrix.T @ no_pull, UNIT_LABELS)


@theorem("The ranks of the {family.name} features")
def _ranked(family: FamilyFormula) -> None:
    own, features, products = family.own, family.features, family.features @ family.features.T
    assume(*family.assumptions)
    conclude(*family.ranks(features, products))

    squared = own @ family.widening.gram @ own.T
    if family is BALANCED:
        levels: dict[Term, Any] = {P: A, Q: REST, mu: 2, high: 1, low: n - 2, t: n}
        apply(projections())
        squared += s**2 * gram(2, A, REST)
        for shift in 2, 14:
            use(facts.CEILING_SHIFT, {x: SHARE * (n + shift), m: shift + 1})
        closed_form = use(facts.POWER_AS_EXP, {x: 2, r: -2 / n})
    else:
        projection = own @ own.T / family.share
        levels = {P: 0 * projection, Q: projection, mu: 1, high: 0, low: h, t: h}
        own_gram = have(equal(own.T @ own, family.share * identity(h)), _APART.T)
        have(equal(projection @ projection.T, projection), own_gram, *_SELECTS)
        have(equal(trace(projection), h), trace(own_gram), *_SELECTS)
        closed_form = use(facts.EXP_AT_ZERO)
    have(equal(products, s**2 * (levels[mu] ** 2 * levels[P] + levels[Q])), squared)
    of_kernel = {M: products, d: n, s: s**2, mu: levels[mu] ** 2}
    apply(ranks_of_two_levels(), levels | of_kernel, s**4 * gram(of_kernel[mu], levels[P], levels[Q]))
    for lemma in ranks_of_two_levels(), effective_rank_of_two_levels():
        apply(lemma, levels | {M: features})
    finish(closed_form)


def _realise(family: FamilyFormula) -> None:
    """Show the family's properties, and its checkpoint's features and eNTK."""
    apply(_suited(family))
    apply(zero_head.realisable_features(), {F: family.features})
    use(zero_head.entk_at_zero_head(SHALLOW), {W: family.weights})


@theorem("{family.name} is stuck under {loss}, at high rank")
def counterexample(family: FamilyFormula, loss: str) -> None:
    (weights, head), stuck = SHALLOW.after(0), zero_head.no_gain(SHALLOW, loss)
    assume(*family.assumptions, equal(weights, family.weights), *networks.descent_from_zero_head(SHALLOW, loss))
    conclude(*stuck.statement.conclusions, weights[j, i] ** 2 > 0)
    conclude(*family.ranks(features(weights), kernel(SHALLOW)(weights, head)))

    _realise(family)
    apply(stuck)
    apply(_ranked(family))


_formulas = networks.ReadinessFormulas(SHALLOW)


@theorem("In silent, every example's own gradient is zero")
def no_example_pulls() -> None:
    assume(*SILENT.assumptions)
    conclude(*(equal(slope(*SILENT.checkpoint, y, i), 0) for slope in _formulas.example_gradients))

    _realise(SILENT)


@theorem("{family.name} has a loss, no gradient and an eNTK of rank n − 1")
def reaches_ceiling(family: FamilyFormula) -> None:
    """It is true of `balanced` and of `silent`."""
    assume(*family.assumptions)
    conclude(mean_loss(SHALLOW, "mse")(*family.checkpoint, y) > 0)
    conclude(*(equal(slope, 0) for slope in networks.loss_gradients(SHALLOW, "mse", family.checkpoint)))
    conclude(equal(rank(kernel(SHALLOW)(*family.checkpoint)), n - 1))

    _realise(family)
    apply(_ranked(family))


@theorem("balanced has a loss and no readiness")
def no_readiness() -> None:
    at = (*BALANCED.checkpoint, y)
    assume(*BALANCED.assumptions, *facts.UNIFORM_DRAWS.assumptions)
    conclude(mean_loss(SHALLOW, "mse")(*at) > 0, equal(_formulas.readiness(*at), 0))

    _realise(BALANCED)
