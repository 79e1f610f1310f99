"""Training: the optimisers, the one torch loop, and continual training on the engine or through torch."""
