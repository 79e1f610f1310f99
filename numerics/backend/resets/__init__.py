"""Resetting hidden units: which entries of which weights belong to a unit, read from a traced graph, and the reset."""
