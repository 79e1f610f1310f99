"""Recognising a torch model that the engine can run, and deciding whether that pays."""
