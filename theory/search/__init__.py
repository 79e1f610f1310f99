"""The search for proofs and counterexamples. None of it is trusted: the checker and the evaluator have the last word.

`answers.prove` runs it, in the order that `inquiry` gives. `derivation` arranges a proof's steps, from the facts that
`consequences` applies, the `instances` of assumptions, and what `certificates` finds. `checking` hands them to the
checker. `objects` looks for counterexamples, and for objects that meet the assumptions.
"""
