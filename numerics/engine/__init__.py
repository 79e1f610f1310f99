"""Compiled training and SGD rollouts for multilayer perceptrons of any depth and width.

`jobs` has the entry points, and `from_torch` brings a user's model to them. Networks of few weights run eight side by
side (`narrow`), and larger ones one at a time (`wide`, `wide_rollouts`). All the kernels are written with
`vectors`, `simd` and `formulas`.
"""
