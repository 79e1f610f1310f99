"""The named losses, a user's function, a model's own loss, and the checks of their labels."""
