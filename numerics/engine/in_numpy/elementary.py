"""Goes once the audit calls `activation_derivative`."""

from ...activations import _ON_ARRAYS

globals().update(vars(_ON_ARRAYS))
