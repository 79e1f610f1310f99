"""The search for proofs and counterexamples. None of it can pass a false proof: the checker has the last word.

`prove` runs two searches in turn.

- For a proof, `derivation` arranges the steps. `certificates` finds each as a weighted sum of `generators`, which are
  polynomials in `variables`, and `semidefinite` finds the weights.
- For an object that meets the assumptions or refutes the conclusion, `objects` says what a line asks of its numbers,
  and `counterexamples` looks for those numbers, with z3 in `z3_process` as a last resort.
"""
