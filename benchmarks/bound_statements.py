"""The statement that check_bound.py times."""

from trainability.theory.theorems.bounds.preconditioned import ANY_STEP as preconditioned

__all__ = ["preconditioned"]
