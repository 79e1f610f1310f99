"""Pairwise ranking accuracy, its intervals, and the paper's own figures to compare with."""
