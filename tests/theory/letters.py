"""Letters for the checker's tests."""

from trainability.theory.checker.notation import matrix, scalars
from trainability.theory.checker.symbols import d, n
from trainability.theory.checker.terms import NO_AXIS, Symbol

a, b, c = scalars("a b c")
A, B = matrix("A", n, n), matrix("B", n, n)
M, u, w, v = matrix("M", n, d), matrix("u", n), matrix("w", n), matrix("v", d)
f, g = Symbol("f", 1), Symbol("g", 2)
column = Symbol("h", 1, (n, NO_AXIS))
