"""The page of `verify --report`, and its pictures."""
