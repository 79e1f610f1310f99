"""Each family's matrices at every valid size, written out in blocks, and proofs that they have its properties."""

from collections.abc import Callable, Iterable
from functools import cache

from trainability.theory.checker.facts import (
    BOTTOM,
    COPIES,
    SIDE_BY_SIDE,
    TOP,
    TWO_BLOCKS,
    block,
    h,
    lower,
    lower2,
    repeats,
    rest,
    upper,
    upper2,
)
from trainability.theory.checker.notation import (
    d,
    equal,
    i,
    identity,
    indices,
    matrix,
    n,
    named,
    number,
    ones,
    scalars,
    size,
    table,
    total,
    x,
)
from trainability.theory.checker.proofs import Statement, Theorem
from trainability.theory.checker.terms import Term
from trainability.theory.proving import Proof
from trainability.theory.theorems.networks.definitions import y
from trainability.theory.theorems.networks.ranks import s
from trainability.theory.theorems.networks.scalars import sqrt, square_root

from . import hypotheses
from .explicit import ExplicitMatrices, specialised
from .hypotheses import BALANCED_LABELS, ORTHOGONAL_LABELS, firsts, other_labels, seconds

_top, _bottom = block(TOP, n, h), block(BOTTOM, n, rest)
_head, _tail = matrix("a", h), matrix("a′", rest)
_stacked = _top @ _head + _bottom @ _tail
_sign, _picks, _sums, _other_sign, _other_picks, _other_sums, *_one_in_a_row = TWO_BLOCKS.conclusions
BLOCKS = Statement(
    "The two blocks of the identity are orthogonal",
    TWO_BLOCKS.assumptions,
    (_sign, _picks, _other_sign, _other_picks, equal(_top.T @ _bottom, 0), _sums, _other_sums),
)
STACKED_SIGNS = Statement(
    "Signs stacked on signs are signs",
    (*TWO_BLOCKS.assumptions, equal(_head[upper] ** 2, 1), equal(_tail[lower] ** 2, 1)),
    (equal(_stacked[i] ** 2, 1),),
)


@cache
def two_blocks() -> Theorem:
    proof = Proof()
    proof.apply(TWO_BLOCKS, giving=[*range(6), 7])
    proof.have(BLOCKS.conclusions[4], table(total(_one_in_a_row[1], i), upper, lower))
    return proof.of(BLOCKS)


@cache
def _stacked_signs() -> Theorem:
    proof, (_, head_signs, tail_signs) = Proof(), STACKED_SIGNS.assumptions
    covered, apart, once_above, once_below = proof.apply(TWO_BLOCKS, giving=range(6, 10))
    above = total(_head[upper] * _head[upper2] * once_above, upper, upper2) + total(_top[i, upper] * head_signs, upper)
    below = total(_tail[lower] * _tail[lower2] * once_below, lower, lower2)
    across = total(_bottom[i, lower] * tail_signs, lower) + 2 * total(_head[upper] * _tail[lower] * apart, upper, lower)
    proof.have(STACKED_SIGNS.conclusions[0], above + below + across + covered[i])
    return proof.of(STACKED_SIGNS)


def _stack(rows: Term, head: Term, tail: Term) -> Term:
    return block(TOP, rows, head.shape[0]) @ head + block(BOTTOM, rows, tail.shape[0]) @ tail


EVEN = equal(n, 2 * h)
labels = named("Y", _stack(n, ones(h), -ones(h)), "the labels: h times +1, then h times −1")
HALVES = ExplicitMatrices("Balanced labels exist at every even n", (EVEN,), {y: labels}, BALANCED_LABELS)


@cache
def halves() -> Theorem:
    proof, (signs, balance) = Proof(), HALVES.statement.conclusions
    proof.use(_stacked_signs(), {rest: h, _head: ones(h), _tail: -ones(h)}, given=[EVEN, 0, 0], giving=signs)
    sums, other_sums = proof.apply(two_blocks(), {rest: h}, given=[EVEN], giving=[5, 6])
    proof.have(balance, ones(h).T @ (sums - other_sums))
    return proof.of(HALVES.statement)


quarter = size("g")
_pattern = _stack(h, ones(quarter), -ones(quarter))
_other_labels = named("Y′", _stack(n, _pattern, _pattern), "other labels: g times +1 and g times −1, twice over")
QUARTERS = ExplicitMatrices(
    "Two orthogonal sets of balanced labels exist whenever 4 divides n",
    (EVEN, equal(h, 2 * quarter)),
    {y: labels, other_labels: _other_labels},
    ORTHOGONAL_LABELS,
)


@cache
def _quarters() -> Theorem:
    proof, (*_, signs, balance, orthogonal) = Proof(), QUARTERS.statement.conclusions
    proof.apply(halves())
    # The pattern is the labels of a task of half the size.
    half_signs, half_balance = proof.apply(
        halves(),
        {n: h, h: quarter, i: upper},
        giving=[equal(_pattern[upper] ** 2, 1), equal(ones(h).T @ _pattern, 0)],
    )
    (second,) = indices(lower.data, h)
    given = [EVEN, half_signs, proof.at(half_signs, {upper: second})]
    proof.use(_stacked_signs(), {rest: h, _head: _pattern, _tail: _pattern}, given=given, giving=signs)
    _, picks, _, other_picks, apart, sums, other_sums = proof.apply(two_blocks(), {rest: h}, given=[EVEN])
    proof.have(balance, (sums + other_sums).T @ _pattern + 2 * half_balance)
    proof.have(orthogonal, ones(h).T @ (picks - other_picks + apart - apart.T) @ _pattern)
    return proof.of(QUARTERS.statement)


(scale,) = scalars("c")


def widening(rows: Term, scale: Term, mark: str = "", share: int = 1) -> tuple[Term, Term]:
    """T and s, such that TTᵀ = s²I/share."""
    return (
        named(f"T{mark}", scale * block(COPIES, rows, d), "each unit q times over, at any scale"),
        named(
            f"s{mark}",
            scale * sqrt(repeats if share == 1 else share * repeats),
            f"the unit of the singular values that T{mark} gives",
        ),
    )


def widens(proof: Proof, lines: Iterable[Term], rows: Term, scale: Term, share: int = 1) -> None:
    """Show the lines T ≥ 0, TTᵀ = s²I/share and s > 0 of `widening`."""
    not_negative, gram, positive = lines
    sign, copied = proof.apply(SIDE_BY_SIDE, {h: rows})
    squared, root = proof.apply(square_root(), {x: share * repeats}, given=[share * repeats])
    proof.have(not_negative, (scale > 0) * sign)
    proof.have(gram, scale**2 * (copied - squared * identity(rows) / share))
    proof.have(positive, (scale > 0) * root)


def _family(
    family: hypotheses.FamilyFormula, sizes: tuple[Term, ...], values: dict[Term, Term], share: int = 1
) -> ExplicitMatrices:
    rows = family.widen.shape[0]
    widen, level = widening(rows, scale, share=share)
    return ExplicitMatrices(
        f"{family.name} exists at every valid size",
        (*sizes, equal(d, repeats * rows), scale > 0),
        values | {family.widen: widen, s: level},
        family.assumptions,
    )


_one = number(1)
_last_label = named("Y", block(BOTTOM, n, _one) @ ones(_one), "the labels: 0, but 1 for the last example")
BALANCED = _family(hypotheses.BALANCED, (EVEN, n >= 4), {y: labels})
TWINS = _family(hypotheses.TWINS, (EVEN,), {y: labels, firsts: _top, seconds: block(BOTTOM, n, h)}, share=2)
SILENT = _family(hypotheses.SILENT, (equal(n, h + 1),), {y: _last_label, firsts: _top})
MEMBERS = {"balanced": BALANCED, "twins": TWINS, "silent": SILENT}


@cache
def _balanced() -> Theorem:
    proof = Proof()
    proof.apply(halves())
    widens(proof, BALANCED.statement.conclusions[-3:], n, scale)
    return proof.of(BALANCED.statement)


@cache
def _twins() -> Theorem:
    proof, (*_, opposite, not_negative, gram, positive) = Proof(), TWINS.statement.conclusions
    proof.use(halves())
    _, picks, _, other_picks, apart = proof.apply(two_blocks(), {rest: h}, given=[EVEN], giving=range(5))
    proof.have(opposite, (picks - other_picks - apart + apart.T) @ ones(h))
    widens(proof, (not_negative, gram, positive), h, scale, share=2)
    return proof.of(TWINS.statement)


@cache
def _silent() -> Theorem:
    proof, (_, _, _, unseen, length, *widened) = Proof(), SILENT.statement.conclusions
    _, _, last_picks, apart = proof.apply(TWO_BLOCKS, {rest: _one}, giving=[0, 1, 4, 7])
    proof.have(unseen, total(apart, *indices(lower.data, _one)))
    proof.have(length, ones(_one).T @ last_picks @ ones(_one))
    widens(proof, widened, h, scale)
    return proof.of(SILENT.statement)


_EXISTENCE: dict[ExplicitMatrices, Callable[[], Theorem]] = {
    HALVES: halves,
    QUARTERS: _quarters,
    BALANCED: _balanced,
    TWINS: _twins,
    SILENT: _silent,
}


@cache
def explicitly(general: Theorem, matrices: ExplicitMatrices) -> Theorem:
    return specialised(general, matrices, _EXISTENCE[matrices]())
