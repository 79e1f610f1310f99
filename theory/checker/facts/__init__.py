"""Every textbook fact that a proof may use without proving it, one topic to a file. The checker refuses any other."""

from . import blocks, elementary, linear_algebra, order, probability, smoothness

FACTS = {
    "definitions": (
        elementary.ANTISYMMETRY,
        elementary.ABOVE_KINK,
        elementary.BELOW_KINK,
        elementary.CEILING_SHIFT,
        linear_algebra.ENERGY_RANK,
        elementary.ROOT_SIGN,
        elementary.ROOT_SQUARED,
        smoothness.LIPSCHITZ,
    ),
    "the semidefinite order": (order.BY_FORMS, order.FORMS, order.BY_MARGIN, order.DEFINITE, order.STRICT_FORM),
    "inverses and square roots of matrices": (order.INVERSE, order.ROOT),
    "rules of exp and log": (
        elementary.EXP_OF_SUM,
        elementary.EXP_AT_ZERO,
        elementary.EXP_INCREASES,
        elementary.EXP_ABOVE_CUBIC,
        elementary.EXP_OF_LOG,
        elementary.LOG_OF_PRODUCT,
        elementary.LOG_OF_QUOTIENT,
        elementary.LOG_INCREASES,
        elementary.LOG_ABOVE_ONE,
        elementary.POWER_AS_EXP,
        elementary.POWER_STEPS,
    ),
    "softplus bound": (elementary.SOFTPLUS_AT_ZERO, elementary.SOFTPLUS_BOUND),
    "two-sided descent lemma": (smoothness.DESCENT,),
    "Markov's inequality": (probability.MARKOV,),
    "independence of draws": (probability.UNIFORM_DRAWS, probability.SIGN_MOMENTS, probability.FRESH_BATCH),
    "equal distributions": (probability.SAME_MEAN, probability.SAME_RUNS),
    "spectrum of a sum of orthogonal projections": (linear_algebra.SPECTRUM, linear_algebra.LEADING_VALUES),
    "block matrices": (blocks.TWO_BLOCKS, blocks.SIDE_BY_SIDE),
    "rank of a product": (linear_algebra.RANK_KEPT,),
    "rank–nullity theorem": (linear_algebra.RANK_NULLITY,),
}
FACT_NAMES = {fact: name for name, facts in FACTS.items() for fact in facts}

CHAIN_RULE, LINEARITY, INDUCTION = "chain rule", "linearity of expectation", "induction on k"
FEW_OUTCOMES = "Richter's theorem"
BUILT_IN = {
    CHAIN_RULE: "Each gradient is computed from its function by the sum, product and chain rules.",
    LINEARITY: "An expectation is linear, keeps signs, leaves a constant as it is and commutes with finite sums.",
    INDUCTION: "What holds at 0, and at k + 1 whenever it holds at k, holds at every k. Likewise up to a horizon.",
    FEW_OUTCOMES: "The means of finitely many integrable functions are their means under some distribution on "
    "finitely many of the outcomes. So what holds for all finite distributions holds wherever its means exist.",
}
"""The facts that are rules of the checker, not formulas."""
