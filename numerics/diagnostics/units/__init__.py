"""The state of hidden units: dead, dormant or active."""
