"""Remedies that replace hidden units."""
