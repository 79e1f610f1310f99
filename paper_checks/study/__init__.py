"""The paper's study: train continually, measure gains and diagnostics, and score the rankings.

`bench` and `own_study` each turn their arguments into `settings` and a `setup`. `run` gives the jobs that the `store`
lacks to the `workers`. `scores` ranks what they measured, and `results` writes it out, with `tables`, `figures` and
`claims`.
"""
