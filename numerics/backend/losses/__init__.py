"""The named losses, a user's own, and the checks of their labels."""
