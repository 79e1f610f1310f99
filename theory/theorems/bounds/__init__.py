"""Bounds on the gain of SGD on a smooth loss, and the forecast's error."""
