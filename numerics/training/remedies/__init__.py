"""Remedies for loss of plasticity, one to a file, and the table that names them. Importing them loads no torch."""
