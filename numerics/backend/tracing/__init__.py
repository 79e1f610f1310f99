"""A forward pass as a graph of operations, and the hidden layers that the graph shows.

`recorder.trace` makes the graph. `hidden_layers` reads it, for the diagnostics and for whatever changes units.
"""
