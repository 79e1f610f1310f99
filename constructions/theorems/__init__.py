"""What is proved of the families: that they are stuck, and how each misleads a diagnostic."""
