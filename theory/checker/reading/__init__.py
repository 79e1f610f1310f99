"""A theorem as a reader meets it: its `contents`, its `writeup`, and the `legibility` that it must have."""
