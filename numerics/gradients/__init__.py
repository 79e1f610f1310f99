"""Each example's own gradient, in the factors that backpropagation gives it."""
