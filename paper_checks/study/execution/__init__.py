"""Doing the work that a folder lacks: jobs, workers, the time left, and users' metrics."""
