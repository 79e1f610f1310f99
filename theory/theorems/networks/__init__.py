"""Lemmas on networks with a zero head, and on the ranks of their matrices."""
