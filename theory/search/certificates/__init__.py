"""Finding the certificate of one line, as a sum of known lines times squares.

`variables` turns terms into `laurent` polynomials. `generators` lists what is known to have a sign, with the vectors
that `words` finds. `blocks` chooses their multipliers, `solver` and `rounding` find exact weights, and `finding` writes
the result as a term.
"""
