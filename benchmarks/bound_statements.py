"""The statement that check_bound.py times."""

from trainability.theory.theorems.bounds.preconditioned import PRECONDITIONED as preconditioned

__all__ = ["preconditioned"]
