"""The proof checker: all that a `proved` claim asks you to trust.

Read it in this order: `language` (terms, substitution and derivatives), `polynomials` and `expansion` (when two terms
are equal), `certificates` (when a term is not negative), `proofs`, `rules` and `distributions` (what a step may do),
and `facts`. A reader sees a statement through `language.printing`, `contents` and `writeup`. `second_opinion` and
`legibility` can only reject.
"""
