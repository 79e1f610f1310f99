"""Small smooth problems whose β is certified, and the exact gain of a few steps on them. No torch."""
