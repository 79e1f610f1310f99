"""What a study does: its setup, its record, and the tuning, training and measuring that a folder lacks."""
