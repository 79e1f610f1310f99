"""Real objects, in exact numbers, that meet a statement's assumptions or refute it.

`family` says which objects are tried, and `conditions` what a line asks of one. `expressions` holds those conditions
with the numbers left open, for `searching` and for z3, which runs in `z3_process`. Whatever they find is evaluated
again in exact arithmetic.
"""
