"""A torch model and its optimiser as a learner, and the hooks through which a remedy acts on them."""
