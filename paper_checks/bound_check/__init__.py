"""Trying to refute a bound on the gain, given as a function or as a statement, where β and the gain are certain."""
