"""Continual training: checkpoints, the trainer that yields them, its optimisers and its remedies."""
