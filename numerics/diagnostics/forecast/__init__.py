"""A forecast of the k-step gain, from a few rollouts that are arranged to have little noise."""
