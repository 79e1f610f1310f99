"""The real objects that the theorems are evaluated on."""
