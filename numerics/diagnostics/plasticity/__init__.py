"""Plasticity as the field measures it: how well copies of a model go on to learn, beside a reference."""
