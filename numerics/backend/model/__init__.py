"""A user's model as a function of its weights, and what can be told of its structure."""
