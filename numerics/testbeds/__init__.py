"""Streams of tasks, which know no learner: Slowly-Changing Regression and Permuted MNIST."""
