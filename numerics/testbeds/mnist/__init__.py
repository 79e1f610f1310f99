"""MNIST and data sets stored like it: from a folder, by download, or the small bundled sample."""
