"""Streams of tasks, which know no learner: Slowly-Changing Regression, Permuted MNIST, and the table of them."""
