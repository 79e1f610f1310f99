"""The search for proofs and counterexamples. None of it is trusted: the checker and the evaluator have the last word.

`answers.prove` runs it. `derivation` arranges a proof's steps, from the facts that `consequences` applies and the
certificates that `certificates` finds. `objects` looks for counterexamples, and for objects that meet the assumptions.
"""
