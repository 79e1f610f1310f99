"""Copying a model and whatever refers to it, so that the originals are only ever read."""
