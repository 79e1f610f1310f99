"""Each example's own gradient, kept in factored form, and the inner products of those gradients."""
