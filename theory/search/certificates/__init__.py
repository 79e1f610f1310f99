"""Finding the certificate of one line, as a sum of known lines times squares.

`variables` turns terms into `laurent` polynomials. `generators` lists the `forms` and equations at hand, with the
vectors that `words` finds. `blocks` chooses their multipliers, `solver` and `rounding` find exact weights for that
`program`, and `writing` makes a term of them. `finding` runs all this.
"""
