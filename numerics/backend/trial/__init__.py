"""What trying a model and its loss can show: whether examples add up, the sign of the loss, and the memory needed."""
