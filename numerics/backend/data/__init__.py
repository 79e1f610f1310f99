"""A user's data, in whatever form, as numbered examples."""
