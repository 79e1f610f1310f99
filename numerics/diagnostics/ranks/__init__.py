"""The representation and the empirical neural tangent kernel, whose ranks are diagnostics."""
