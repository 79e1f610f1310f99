"""The results folder: its JSON records, its checksummed parts, its CSV files, and the older format."""
