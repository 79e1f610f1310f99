"""Finding the certificate of one line, as a sum of known lines times squares.

`variables` turns terms into `laurent` polynomials, in a fixed `ordering`. `generators` lists the `forms` and equations
at hand, with the vectors that `words` finds. `blocks` chooses their multipliers, `solving` finds exact weights, and
`writing` makes a term of those. `finding` runs all this, and `remainder` says what is left if it fails.
"""
