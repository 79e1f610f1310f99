"""The linear or semidefinite `program` of a search, the `solver` of it in floats, and the `rounding` to fractions."""
