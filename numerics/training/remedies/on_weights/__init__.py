"""Remedies that keep the weights small, or near a fresh network's."""
