"""Compiled training and SGD rollouts for multilayer perceptrons of any depth and width.

`jobs` has the entry points, and `from_torch` brings a user's model to them. Networks of few weights run eight side by
side (`narrow`), and larger ones one at a time (`wide`, `wide_rollouts`). `stepwise` trains on mini-batches and under
remedies that need tensors. All are written with `vectors`, `simd` and `formulas`, and have been run on x86-64 only.
Sizes are arguments, so a new shape needs no new compile. Another processor may round differently.
"""
