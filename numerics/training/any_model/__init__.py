"""Continual training of any torch model: by our loop, by the user's function, or already done and saved."""
