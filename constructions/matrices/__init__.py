"""The families' matrices at every size at once: their properties, their ranks, and proofs that they exist."""
