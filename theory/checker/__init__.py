"""The proof checker: all that a `proved` claim asks you to trust.

Read it in this order:

1. `language`: terms, substitution, derivatives and printing.
2. `polynomials` and `expansion`: when two terms are equal.
3. `certificates`: when a term is not negative.
4. `proofs`, `rules` and `distributions`: what a step may do. `rules.check` is the way in.
5. `facts`: what is taken without proof.
6. `reading`: how a theorem is shown.

`second_opinion` (z3) and `deadline` can only keep a proof from being accepted.
"""
