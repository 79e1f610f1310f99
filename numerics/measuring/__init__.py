"""Gains and diagnostics of a run's checkpoints on a held-out task: all at once on the engine, or through torch."""
