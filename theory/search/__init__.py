"""The search for proofs and counterexamples. None of it can pass a false proof: the checker has the last word.

`prove` runs two searches in turn.

- For a proof, `prover` brings in the facts and `lemmas` that a goal calls for, and `derivation` arranges the steps.
  `certificates` finds each as a weighted sum of `generators`, which are polynomials in `variables`, and `semidefinite`
  finds the weights. Where there are `sequences`, or `losses` that are smooth and convex, `rates` chooses the goals.
- For an object that meets the assumptions or refutes the conclusion, `objects` says what a line asks of its numbers, as
  `expressions`, once its `recurrences` are explicit. `counterexamples` looks for those numbers, with z3 (`smtlib`) as
  a last resort. No checker stands behind this half: a counterexample rests on `objects` and the exact evaluator.
"""
